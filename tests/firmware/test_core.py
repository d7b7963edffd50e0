"""The core's arithmetic is the library's, and its state outlasts a power cut."""

import zlib

import numpy as np
import pytest
from host_board import BAD_LABEL, BAD_ROW, BUSY, DAMAGED, DIVERGED, EMPTY, OK, OLDER, HostBoard, built
from pilots import COMPILER, pilot, pumps, raw_rows
from support import needs

import frugalfed as ff
from frugalfed.fleet.boards import frames
from frugalfed.fleet.boards.frames import Frame, Kind
from frugalfed.kernels import plain

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
KEY = 2**62 + 12345
RADIUS = 0.1


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    needs(COMPILER)
    model = pilot(model=ff.MLP(hidden=[40, 4]), rounds=30).model
    return model, built(model, tmp_path_factory.mktemp("core"))


def asked(board, kind, body):
    return frames.decoded(board.receive(Frame(kind, 7, body).encoded()))


def set_up(board, directions, l2=0.0):
    asked(board, Kind.SETUP, frames.SETUP.pack(KEY, directions, RADIUS, l2, 0.3, 0.7, 1.5))


@pytest.mark.parametrize("directions", [1, 10, 16])
def test_a_replay_has_the_servers_bits(network, directions):
    model, core = network
    board = HostBoard(core)
    set_up(board, directions)
    x = model.parameters
    for round in range(3):
        scalars = np.random.default_rng(round).normal(0, 10.0**-round, (3, directions)).astype(np.float32)
        x = plain.replay_rank_one(x, model.network.blocks, KEY, 0, round * scalars.size, scalars)
        head = frames.CHECK.pack(round * scalars.size, zlib.crc32(x.tobytes()))
        assert asked(board, Kind.CHECK, head + scalars.tobytes()).kind == Kind.SCORES
    assert np.array_equal(board.parameters, x)


def worked_out(model, samples, labels, step, l2):
    """Two steps of four directions, in float64 and on whole copies of the model."""
    x = model.parameters.astype(float)
    epsilon = RADIUS / np.sqrt(x.size)
    scalars = []

    def loss(point):
        return np.mean(model.task.losses(model.network.outputs(point, samples), labels)) + l2 / 2 * point @ point

    for first in (0, 4):
        signs = [plain._rank_one_signs(model.network.blocks, KEY, 0, first + j).astype(float) for j in range(4)]
        amounts = [-step * (loss(x + epsilon * direction) - loss(x)) / (4 * epsilon) for direction in signs]
        x = x + np.dot(amounts, signs)
        scalars += amounts
    return np.array(scalars)


@pytest.mark.parametrize(
    ("label", "kind", "l2", "own_forward"),
    [
        ("state", ff.MLP(hidden=[6, 4]), 0, False),
        ("life", ff.MLP(hidden=[5], softplus=2), 0.02, False),
        ("state", ff.Linear(), 0, False),
        ("state", ff.MLP(hidden=[3]), 0, True),
    ],
)
def test_a_rounds_scalars_are_those_of_whole_steps(label, kind, l2, own_forward, tmp_path):
    needs(COMPILER)
    model = pilot(label, kind).model
    samples = np.random.default_rng(0).normal(size=(5, model.schema.width)).astype(np.float32)
    labels = np.array([0, 1, 2, 2, 1], np.float32)
    calls = []

    def forward(_, parameters, sample, outputs):
        calls.append(1)
        found = model.network.outputs(
            np.array(parameters[: model.network.size]), np.array([sample[: samples.shape[1]]])
        )
        for place, value in enumerate(found[0]):
            outputs[place] = value

    board = HostBoard(
        built(model, tmp_path, 5, f"-DFF_OWN_FORWARD={own_forward:d}"), 1, forward if own_forward else None
    )
    for sample, target in zip(samples, labels, strict=True):
        assert (
            board.offer(
                sample, target if model.classes else target * model.schema.label.scale + model.schema.label.mean
            )
            == OK
        )
    set_up(board, 4, l2)
    reply = asked(board, Kind.TRAIN, frames.TRAIN.pack(0, board.checksum(), 0.05, 2))
    expected = worked_out(model, samples, labels, 0.05, l2)
    found = np.frombuffer(reply.body, "<f4", offset=frames.SCALARS.size)
    assert found == pytest.approx(expected, abs=0.03 * abs(expected).max() if l2 else 2e-3 * abs(expected).max())
    assert np.array_equal(board.parameters, model.parameters) and bool(calls) == own_forward


def test_the_store_keeps_recent_rows_of_every_class(network):
    model, core = network
    board = HostBoard(core)
    rows, labels = raw_rows(model, pumps(400, 2))
    for place in np.argsort(labels, kind="stable")[::-1]:
        board.offer(rows[place], labels[place])
    assert set(board.labels) == {0, 1, 2}
    for place in np.flatnonzero(np.equal(labels, 2)):
        board.learn_alone(0)
        board.offer(rows[place], 2)
    assert set(board.labels) == {2}


def test_alone_a_device_learns_its_own_machine(network):
    model, core = network
    table = pumps(1500, 3)
    rows, labels = raw_rows(model, table | {"heat": table["heat"] + 10})
    board = HostBoard(core)
    assert board.learn_alone() == EMPTY
    shared = np.mean([board.predict(row).argmax() for row in rows] == np.array(labels))
    right = []
    for count, (row, label) in enumerate(zip(rows, labels, strict=True)):
        right.append(board.predict(row).argmax() == label)
        board.offer(row, label)
        if count % 5 == 4:
            assert board.learn_alone() == OK
    assert np.mean(right[-500:]) > shared + 0.15
    before = board.checksum()
    assert (board.learn_alone(np.inf), board.checksum()) == (DIVERGED, before)


def test_bad_rows_and_labels_are_refused(network):
    model, core = network
    board = HostBoard(core)
    (row, *_), _ = raw_rows(model, pumps(1))
    assert [board.offer(row, label) for label in (-1, 3, 0.5, np.nan, 2)] == [BAD_LABEL] * 4 + [OK]
    for column, value in [(0, np.inf), (0, 1e6), (4, 3), (4, -1), (4, 0.5)]:
        assert board.offer(np.where(np.arange(5) == column, value, row), 0) == BAD_ROW


def test_a_save_that_is_torn_at_any_byte_is_noticed_and_the_other_page_is_used(network):
    model, core = network
    board = HostBoard(core)
    rows, labels = raw_rows(model, pumps(10))
    pages = []
    for row, label in zip(rows, labels, strict=True):
        board.offer(row, label)
        board.learn_alone()
        pages.append(board.save())
    oldest, older, newest = pages[-3:]
    restarted = HostBoard(core, 2)
    for torn in range(len(newest)):
        for rest in (oldest, b"\xff" * len(newest)):
            page = newest[:torn] + rest[torn:]
            assert page in (oldest, newest) or restarted.restore(page) == DAMAGED
    assert [restarted.restore(page) for page in (newest[:-1], older, newest, older)] == [DAMAGED, OK, OK, OLDER]
    board.learn_alone()
    restarted.learn_alone()
    assert restarted.checksum() == board.checksum()


def test_a_model_in_pieces_is_neither_used_nor_saved(network):
    model, core = network
    board = HostBoard(core)
    (row, *_), _ = raw_rows(model, pumps(1))
    assert asked(board, Kind.PIECE, frames.PIECE.pack(50, 0) + bytes(40)).kind == Kind.TAKEN
    assert (board.predict(row), board.offer(row, 0), board.learn_alone(), board.save()) == (BUSY, BUSY, BUSY, None)
    assert asked(board, Kind.PIECE, frames.PIECE.pack(50, 20) + bytes(40)).kind == Kind.STATUS
