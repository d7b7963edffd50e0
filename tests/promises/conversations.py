"""Record what a device of this release and its server say. Run it once for each release, and never edit its output.

PYTHONPATH=tests:benchmarks python tests/promises/conversations.py
"""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from fleets import PATIENCE, InMemory, site, started, until
from host_board import HostBoard, built
from pilots import pilot, pumps, raw_rows

import frugalfed as ff
from frugalfed.fleet.server import presence
from frugalfed.fleet.transport import Party

FOLDER = Path(__file__).with_name("conversations")
ROWS = ff.RemoteLearning(label="ill", labels=["no", "yes"], drop=["note"])
STREAM = ff.RemoteLearning(label="ill", drop=["note"], model=ff.MLP(hidden=[2]), stream=ff.Stream(slots=3, period=2))
# For each conversation, the arguments of `serve`.
RUNS = {
    "fedavg": {"problem": ROWS, "method": ff.FedAvg(step_size=0.1)},
    "fedrzo": {"problem": ROWS, "method": ff.FedRZO(step_size=0.01)},
    "scalar-stream": {"problem": STREAM, "method": ff.FedRZOScalar(step_size=0.01, local_steps=1, directions=2)},
    "private": {"problem": ROWS, "method": ff.FedAvg(), "privacy": ff.Privacy(8, unit="row")},
    "gathering": {"problem": ROWS, "method": ff.FedRZOScalar(local_steps=1, directions=2), "gather": 1},
    "black-box": {"problem": ff.BlackBox({"a": lambda x, rng: 0.0}, np.ones(2)), "method": ff.FedRZO(step_size=0.1)},
}


@contextmanager
def serving(name, broker):
    """A server whose names for its run and its session are always the same."""
    session = SimpleNamespace(randbelow=lambda _: 6)
    with patch("secrets.token_hex", lambda size: "ab" * size), patch.object(presence, "secrets", session):
        yield started(ff.serve, rounds=2, broker=broker.address, clients=1, eval_every=1, **RUNS[name])


def record(name):
    broker = InMemory(None)
    said = []
    tap = Party("tap", ["#"], lambda topic, data: said.append([topic.split("/")[2], data.hex()]))
    source = (lambda x, rng: x @ x) if name == "black-box" else site(0)
    with tempfile.TemporaryDirectory() as out, broker.address.link(tap).opened(), serving(name, broker) as server:
        # The server answers from its second roll call on.
        until(lambda: len(said) == 2)
        while not server.done():
            result = ff.join(source, name="a", broker=broker.address, out=out, once=name == "gathering")
            if result and result.summary["status"] == "finished":
                server.result(PATIENCE)
    return {"said": said, "x": server.result().x.tolist()}


@contextmanager
def serving_a_board(pilot, broker):
    problem = ff.RemoteLearning(stream=ff.Stream(slots=5))
    method = ff.FedRZOScalar(step_size=0.01, local_steps=2, directions=3)
    yield started(ff.serve, problem, method, 3, broker=broker.address, clients=1, eval_every=2, start_from=pilot)


def record_a_board(folder):
    """It has learnt alone, so it gets the model in pieces first."""
    run = pilot(model=ff.MLP(hidden=[6]), out=folder)
    broker = InMemory(None)
    said = []
    tap = Party("tap", ["#"], lambda topic, data: said.append([topic.split("/")[2], data.hex()]))
    with tempfile.TemporaryDirectory() as project, broker.address.link(tap).opened():
        board = HostBoard(built(run.model, Path(project, "c")))
        for row, label in zip(*raw_rows(run.model, pumps(60)), strict=True):
            board.offer(row, label)
        board.learn_alone()
        (folder / "board-state").write_bytes(board.save())
        with serving_a_board(folder, broker) as server:
            until(lambda: len(said) == 2)
            with board.linked(broker.address, "a", greet_after=PATIENCE):
                server.result(PATIENCE)
    (folder / "frames.json").write_text(json.dumps([entry for entry in said if entry[0] != "all"], indent=0) + "\n")
    for path in [*folder.glob("checkpoint-*"), folder / ".lock"]:
        path.unlink(missing_ok=True)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    recorded = {name: record(name) for name in RUNS}
    (FOLDER / f"{ff.__version__}.json").write_text(json.dumps(recorded, indent=0) + "\n")
    record_a_board(FOLDER / f"{ff.__version__}-board")
