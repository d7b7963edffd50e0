import json
import os
import subprocess
import sys

import numpy as np
import pytest
from support import blobs, cli_json, sha, shared, threefry

import frugalfed as ff
from frugalfed.kernels.replay import replay
from frugalfed.runtime.backends.local import LocalBackend


def signs(key, number, size):
    """Direction `number`, as docs/directions.md gives it."""
    stream = key
    for counter in ((0, 1), (number, 0)):
        low, high = threefry(stream, *counter)
        stream = low | high << 32
    words = [int(word) for block in range(size // 64 + 1) for word in threefry(stream, block, 0)]
    return np.array([1 - 2 * (words[index // 32] >> index % 32 & 1) for index in range(size)])


class Watched(LocalBackend):
    def __init__(self, meddle=lambda backend, request: None):
        super().__init__(1)
        self.meddle, self.requests = meddle, []

    def _serve(self, indices, requests):
        self.requests += requests
        self.meddle(self, requests[0])
        return super()._serve(indices, requests)


def test_two_rounds_worked_out():
    targets, start = np.array([[1.0, -2, 3], [0, 4, 1]]), np.zeros(3)
    problem = ff.BlackBox([lambda x, rng, t=t: np.sum((x - t) ** 2) for t in targets], start)
    backend = Watched()
    result = ff.run(
        problem, ff.FedRZOScalar(step_size=0.05, radius=0.1, local_steps=2, directions=2), 2, backend=backend
    )
    key, x = backend.requests[0].extras["n.key"], start
    for round in range(2):
        ends = []
        for target in targets:
            own = x
            for step in range(2):
                directions = [0.1 / np.sqrt(3) * signs(key, 4 * round + 2 * step + j, 3) for j in range(2)]
                rises = [np.sum((own + v - target) ** 2) - np.sum((own - target) ** 2) for v in directions]
                own = own - 0.05 * 3 / 0.1**2 * np.mean(
                    [rise * v for rise, v in zip(rises, directions, strict=True)], 0
                )
            ends.append(own)
        x = np.mean(ends, axis=0)
    assert result.x == pytest.approx(x, rel=1e-5)
    assert result.summary["function_calls"] == 2 * 2 * 2 * 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_replay_is_one_rounded_addition_a_direction(dtype):
    rng = np.random.default_rng(0)
    x, amounts = (
        rng.normal(size=150).astype(dtype),
        (rng.normal(size=30) * 10.0 ** rng.integers(-8, 3, 30)).astype("f4"),
    )
    wanted = x.copy()
    for number, amount in enumerate(amounts):
        wanted += (amount * signs(77, 5 + number, 150)).astype(dtype)
    assert replay(x, 77, 5, amounts).tobytes() == wanted.tobytes()


@pytest.mark.slow
def test_replay_has_the_same_bits_when_compiled_for_a_plain_processor(tmp_path):
    code = """
import numpy as np
from frugalfed.kernels.compiled import replay, replay_rank_one
x, amounts = np.arange(999, dtype='f4') / 7, 1 / np.arange(1, 99, dtype='f4')
rank_one = replay_rank_one(x, np.array([(9, 110, 1)]), 3, 0, 0, amounts.reshape(7, 14))
found = [replay(x, 3, 0, amounts).tolist(), rank_one.tolist()]
"""
    env = os.environ | {"NUMBA_CPU_NAME": "generic", "FRUGALFED_CACHE": str(tmp_path)}
    printed = subprocess.run([sys.executable, "-c", code + "print(found)"], env=env, capture_output=True, check=True)
    here = {}
    exec(code, here)
    assert json.loads(printed.stdout) == here["found"]


def test_bytes_do_not_grow_with_the_model_even_with_a_selector_that_reads_it():
    summaries = [
        ff.run(ff.Learning(blobs(), ff.MLP(hidden=[width]), stream=ff.Stream(period=9)), ff.FedRZOScalar(), 40).summary
        for width in (20, 2000)
    ]
    for summary in summaries:
        assert max(summary["bytes_up"], summary["bytes_down"]) / (3 * summary["exchanges"]) < 400
        assert summary["gradient_calls"] == 0 and summary["accuracy"] > 0.7


def test_the_log_is_bounded_and_a_client_far_behind_gets_a_snapshot():
    problem, backend = ff.Learning(blobs(rows=600, clients=30), ff.MLP(hidden=[30])), Watched()
    result = ff.run(problem, ff.FedRZOScalar(step_size=0.01, participation=0.1), 80, backend=backend)
    logs = [request.extras["n.log"].size for request in backend.requests if "n.log" in request.extras]
    assert 50 < max(logs) <= problem.network.size and len(logs) < len(backend.requests)
    # No client's copy failed its checksum, which would have cost another exchange.
    assert result.summary["exchanges"] == 80


def test_a_lost_or_damaged_copy_is_mended_within_the_round():
    def meddle(backend, request):
        if request.round == 3 and "n.x" not in request.extras:
            backend.clients.forget()
        if request.round == 6 and "n.x" not in request.extras:
            backend.clients.working(1).method["x"][0] += 1

    problem, method = ff.Learning(blobs(), ff.MLP(hidden=[30])), ff.FedRZOScalar(step_size=0.01)
    mended = ff.run(problem, method, 9, backend=Watched(meddle))
    assert sha(mended) == sha(ff.run(problem, method, 9)) and mended.summary["exchanges"] == 11


def test_bounds_hold_and_private_sets_are_refused():
    seen = []
    objectives = [lambda x, rng: seen.append(x) or np.abs(x - [5, 0.5]).sum()]
    result = ff.run(ff.BlackBox(objectives, [0.0, 0.0], bounds=(0, 1)), ff.FedRZOScalar(), 200)
    assert result.x == pytest.approx([1, 0.5], abs=0.03) and 0 <= np.min(seen) <= np.max(seen) <= 1
    with pytest.raises(ff.InputError, match="private constraint"):
        ff.run(ff.BlackBox(objectives, [0.0, 0.0], [ff.Box(0, 1)]), ff.FedRZOScalar())


@pytest.mark.slow
def test_the_activity_stream_with_no_gradient_five_slots_and_under_400_bytes():
    options = "--label activity --client user --time window --method fedrzo-scalar --model mlp:32 --participation 0.2"
    options += " --buffer 5 --period 50 --rounds 1500 --eval-every 1500"
    files = [shared("activity/train.csv.gz"), "--test", shared("activity/test.csv.gz")]
    summaries = [cli_json("train", *files, *options.split(), "--seed", seed) for seed in range(3)]
    assert np.mean([summary["accuracy"] for summary in summaries]) >= 0.88
    for summary in summaries:
        assert (summary["gradient_calls"], summary["max_stored_samples"]) == (0, 5)
        assert summary["bytes_up"] / (1500 * 5) < 400
