"""Boards take part in a run beside Python devices, over links that lose, repeat and garble their frames."""

import random
import time
import zlib
from contextlib import ExitStack

import numpy as np
import pytest
from fleets import PATIENCE, listening, started, until
from host_board import MAY_SLEEP, REFUSED, RUN_ENDED, HostBoard, built
from pilots import COMPILER, STREAM, pilot, pumps, raw_rows
from support import needs

import frugalfed as ff
from frugalfed.fleet.boards.frames import LARGEST, Kind

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
READING = {"drop": ["life"], "keep": ["stamp"], "missing": ["flow=-9"]}
REMOTE = ff.RemoteLearning(stream=STREAM, **READING)
METHOD = ff.FedRZOScalar()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    needs(COMPILER)
    folder = tmp_path_factory.mktemp("pilot")
    run = pilot(model=ff.MLP(hidden=[24]), rounds=1, out=folder / "run")
    return run, built(run.model, folder / "c")


class Sensing:
    """A way for frames, which offers the board a few new rows before each round."""

    def __init__(self, board, model, seed, trouble=0.0):
        self.board = board
        self.rows = iter(zip(*raw_rows(model, pumps(20_000, seed)), strict=True))
        self.rng = random.Random(seed)
        self.trouble = trouble

    def __call__(self, frame):
        assert len(frame) <= LARGEST
        for _ in range(3 * (frame[0] == Kind.TRAIN)):
            self.board.offer(*next(self.rows))
        if self.rng.random() >= self.trouble:
            return [frame]
        garbled = bytearray(frame)
        garbled[self.rng.randrange(len(frame))] ^= 1 << self.rng.randrange(8)
        return self.rng.choice([[], [frame, frame], [bytes(garbled)], [frame[:-3]]])


def checksum(result):
    return zlib.crc32(result.x.tobytes())


def accuracy(result):
    table = pumps(500, 9)
    return np.mean(result.model.predict(table) == table["state"])


def serve(broker, run, rounds, problem=REMOTE, method=METHOD, **options):
    return ff.serve(problem, method, rounds, broker=broker.address, start_from=run, **options)


def test_boards_alone_improve_the_pilot_with_under_250_bytes_up_a_round(exported, broker):
    run, core = exported
    boards = [HostBoard(core, seed) for seed in range(3)]
    with ExitStack() as links:
        for seed, board in enumerate(boards):
            links.enter_context(board.linked(broker.address, f"b{seed}", Sensing(board, run.model, seed), 0.5))
        result = serve(broker, run, 150, clients=3, eval_every=1)
    assert {(board.checksum(), board.news) for board in boards} == {(checksum(result), RUN_ENDED)}
    assert accuracy(result) > accuracy(run) + 0.1 and result.model.schema.columns == run.model.schema.columns
    summary = result.summary
    assert summary["arrivals"] == 3 * 3 * 150 and abs(summary["accuracy"] - accuracy(result)) < 0.15
    assert 215 <= summary["bytes_up"] / 450 <= sum(map(len, boards[0].sent)) / 150 < 250


def test_frames_that_are_lost_repeated_or_garbled_cost_only_time(exported, broker):
    run, core = exported
    board = HostBoard(core)
    saved = []

    def reset(record):
        saved.append(board.save())
        if record["round"] in (5, 25):
            board.reset()
        if record["round"] == 15:
            board.reset()
            board.restore(saved[-3] or saved[-2])

    python = started(ff.join, pumps(), name="python", broker=broker.address, keep=["stamp"])
    way = Sensing(board, run.model, 0, trouble=0.25)
    with listening(broker, "frugalfed/+/to/board") as heard, board.linked(broker.address, "board", way, 0.01):
        result = serve(broker, run, 30, clients=2, quorum="all", eval_every=1, callback=reset)
    assert board.checksum() == checksum(result) == checksum(python.result(PATIENCE))
    assert result.summary["function_calls"] > 55 * 55 and Kind.PIECE in {frame[0] for frame in heard}


def test_a_board_that_comes_late_or_has_learned_alone_gets_the_model_in_pieces(exported, broker):
    run, core = exported
    board = HostBoard(core)
    sensing = Sensing(board, run.model, 0)
    sensing(bytes([Kind.TRAIN]))
    board.learn_alone()
    started(ff.join, pumps(), name="python", broker=broker.address, keep=["stamp"])
    with ExitStack() as links:

        def watch(record):
            if record["round"] == 20:
                links.enter_context(board.linked(broker.address, "board", sensing))
            return record["round"] > 20 and any(frame[0] == Kind.SCALARS for frame in board.sent)

        result = serve(broker, run, 10**5, clients=1, eval_every=1, callback=watch)
    assert board.checksum() == checksum(result)


def test_a_board_with_a_long_life_counts_only_a_warm_up_of_its_earlier_rows(exported, broker):
    run, core = exported
    board = HostBoard(core)
    for row in zip(*raw_rows(run.model, pumps(1000)), strict=True):
        board.offer(*row)
    with board.linked(broker.address, "board", Sensing(board, run.model, 0), 0.5):
        assert serve(broker, run, 2, clients=1).summary["arrivals"] == 100 + 2 * 3


def test_boards_that_sleep_make_rounds_with_python_devices(exported, broker, tmp_path):
    run, core = exported
    boards = {name: HostBoard(core, seed) for seed, name in enumerate(["b0", "b1"])}
    ways = {name: Sensing(board, run.model, 0) for name, board in boards.items()}
    server = started(serve, broker, run, 12, gather=2, clients=3)
    python = None
    time.sleep(0.1)
    while not server.done():
        for name, board in boards.items():
            if board.news != RUN_ENDED:
                board.wake()
                with board.linked(broker.address, name, ways[name], 0.2):
                    until(lambda board=board: board.news in (MAY_SLEEP, RUN_ENDED))
                assert sum(frame[0] == Kind.SCALARS for frame in board.sent) <= 1
        if not (python and python.summary["status"] == "finished"):
            python = ff.join(pumps(), name="p", broker=broker.address, keep=["stamp"], once=True, out=tmp_path / "p")
    result = server.result()
    assert {board.checksum() for board in boards.values()} == {checksum(result)} == {checksum(python)}
    assert (result.summary["rounds"], result.summary["absent"]) == (12, [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"aggregator": ff.Masked(), "clients": 3}, "needs the aggregator Masked"),
        ({"privacy": ff.Privacy(3, unit="row"), "problem": ff.RemoteLearning()}, "needs differential privacy"),
        ({"method": ff.FedAvg()}, "whose method is `fedrzo-scalar`"),
        ({"method": ff.FedRZOScalar(direction="signs")}, "with rank-one directions"),
        ({"method": ff.FedRZOScalar(local_steps=6)}, "more than 54 scalars"),
        ({"problem": ff.RemoteLearning()}, "has no `buffer`"),
        ({"problem": ff.RemoteLearning(stream=ff.Stream(selector=ff.ODE()))}, "another selector than `fresh`"),
        ({"run": None}, "needs a server with `start_from`"),
        ({"run": "another"}, "its columns, classes or layers are not the run's"),
    ],
)
def test_a_run_that_needs_more_than_the_core_has_is_refused_by_name(options, words, exported, broker):
    run, core = exported
    options = {"run": run, "clients": 1, "rounds": 1} | options
    if options["run"] == "another":
        options["run"] = pilot(rounds=1)
    started(serve, broker, **options)
    with listening(broker, "frugalfed/+/to/b") as heard, HostBoard(core).linked(broker.address, "b") as board:
        until(lambda: board.news == REFUSED)
    assert words.encode() in heard[-1]
