"""Rank-one directions, held to the code and the words of docs/directions.md."""

import re
import warnings
import zlib

import numpy as np
import pytest
from support import ROOT, blobs, client_of

import frugalfed as ff
from frugalfed.kernels import compiled, plain
from frugalfed.kernels.layouts import RANK_ONE
from frugalfed.methods import scalar
from frugalfed.methods.local import zeroth_order_steps
from frugalfed.runtime.backends.local import LocalBackend

PAGE = (ROOT / "docs" / "directions.md").read_text()
SHAPES = [[(1, 1, 0)], [(5, 70, 1), (3, 5, 1)], [(33, 2, 0), (1, 130, 0), (2, 33, 1)]]


def block_of(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture(scope="module")
def page():
    names = {}
    exec(block_of("python"), names)
    return names


def awkward_numbers(rng, count):
    """Numbers of very different sizes, whose sum depends on its order. Some are subnormal, and some are ±0."""
    scales = rng.choice([0, 1e-42, 1e-8, 1e-4, 1e-2, 1, 100], count)
    return (rng.normal(size=count) * scales).astype(np.float32)


def size_of(blocks):
    return sum(units * (inputs + bias) for units, inputs, bias in blocks)


def test_the_page_prints_what_it_shows(capsys):
    exec(block_of("python"), {})
    assert capsys.readouterr().out == block_of("text")


@pytest.mark.parametrize("routines", [plain, compiled], ids=["plain", "compiled"])
@pytest.mark.parametrize("blocks", SHAPES, ids=str)
@pytest.mark.parametrize(("key", "version", "directions"), [(0, 0, 1), (2**63 - 1, 2**32 - 6, 10), (77, 130, 13)])
def test_a_replay_has_the_page_s_bits(page, routines, blocks, key, version, directions):
    rng = np.random.default_rng(0)
    x = awkward_numbers(rng, size_of(blocks))
    scalars = awkward_numbers(rng, 3 * directions)
    found = routines.replay_rank_one(x, np.array(blocks), key, 0, version, scalars.reshape(3, directions))
    page["replay"](x, blocks, key, version, scalars, directions)
    assert found.tobytes() == x.tobytes()


def test_a_step_too_large_to_draw_at_once_keeps_its_order():
    rng = np.random.default_rng(0)
    blocks = np.array([(1, 20_000, 0), (3, 2, 1)])
    arguments = awkward_numbers(rng, size_of(blocks)), blocks, 5, 0, 0, awkward_numbers(rng, 20).reshape(2, 10)
    assert compiled.replay_rank_one(*arguments).tobytes() == plain.replay_rank_one(*arguments).tobytes()


@pytest.mark.parametrize("tabled", [0, 7, 10])
def test_a_table_of_sums_gives_the_same_bits(page, tabled):
    rng = np.random.default_rng(0)
    blocks = SHAPES[1]
    x = awkward_numbers(rng, size_of(blocks))
    step = awkward_numbers(rng, 10)
    masks = sum(np.array(page["bits_of"](9, j, np.sum(blocks))) << j for j in range(10))
    mixed = np.array([masks[left] ^ masks[right] for left, right in page["places_of"](blocks)])
    table = np.zeros(1, np.float32)
    for amount in step[:tabled]:
        table = np.concatenate([table + amount, table - amount])
    change = table[mixed % 2**tabled]
    for j in range(tabled, 10):
        change += np.where(mixed >> j & 1, -step[j], step[j])
    assert (x + change).tobytes() == compiled.replay_rank_one(x, np.array(blocks), 9, 0, 0, step[None]).tobytes()


def test_directions_have_the_identity_as_their_mean_square():
    blocks = np.array([(3, 2, 1), (2, 3, 1)])
    one = np.ones((1, 1))
    drawn = np.array([compiled.replay_rank_one(np.zeros(17), blocks, 1, 0, number, one) for number in range(4000)])
    assert set(drawn.ravel()) == {-1, 1}
    np.testing.assert_allclose(drawn.T @ drawn / 4000, np.eye(17), atol=0.06)


def test_the_page_follows_a_run_from_its_requests_alone(page):
    seen = []

    class Watched(LocalBackend):
        def _serve(self, indices, requests):
            seen.extend(request.extras for index, request in zip(indices, requests, strict=True) if index == 0)
            return super()._serve(indices, requests)

    problem = ff.Learning(blobs(), ff.MLP(hidden=[12]))
    method = ff.FedRZOScalar(step_size=0.01, local_steps=[1, 2], directions=3, participation=0.5)
    ff.run(problem, method, 12, backend=Watched(1))
    x = problem.start(0)["x"].copy()
    version = 0
    for extras in seen:
        page["replay"](x, problem.blocks.tolist(), extras["n.key"], version, extras["n.log"], 3)
        version = extras["n.version"]
        assert zlib.crc32(x.tobytes()) == extras["n.crc"]
    assert version > 30


def test_a_module_s_linear_layers_are_blocks_and_its_other_tensors_get_signs():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn = torch.nn
    module = nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.Linear(6, 5), nn.Linear(5, 3, bias=False))
    module[2].weight.requires_grad = False
    problem = ff.Learning(blobs(), ff.TorchModel(module))
    assert problem.blocks.tolist() == [[6, 4, 1], [1, 6, 0], [1, 6, 0], [1, 5, 0], [3, 5, 0]]
    x = problem.start(0)["x"]
    direction = client_of(problem).direction(x, 0, 0.5, RANK_ONE)
    assert np.linalg.norm(direction) == pytest.approx(0.5)
    assert np.linalg.matrix_rank(np.column_stack([direction[:24].reshape(6, 4), direction[24:30]])) == 1
    assert np.linalg.matrix_rank(direction[-15:].reshape(3, 5)) == 1
    assert ff.run(problem, ff.FedRZOScalar(step_size=0.1, directions=4), 15).summary["accuracy"] > 0.8


@pytest.mark.parametrize("private", [False, True])
def test_a_replay_moves_the_model_where_a_lone_client_s_steps_did(private, monkeypatch):
    """So a client and the server draw the same directions, behind the gate of privacy by row too."""
    ends = []

    def noting(*arguments):
        walk = zeroth_order_steps(*arguments)
        ends.append(walk.x)
        return walk

    monkeypatch.setattr(scalar, "zeroth_order_steps", noting)
    monkeypatch.setattr(ff.FedRZOScalar, "reads_last_iterate", True)
    problem = ff.Learning(blobs(clients=1), ff.MLP(hidden=[5]))
    privacy = ff.Privacy(8, unit="row") if private else None
    with warnings.catch_warnings(action="ignore", category=ff.RunWarning):
        result = ff.run(problem, ff.FedRZOScalar(step_size=0.02), 2, privacy=privacy)
    move = np.linalg.norm(result.x - problem.start(0)["x"])
    assert np.linalg.norm(result.x - ends[-1]) < 1e-3 * move
