"""Record what a device of this release and its server say. Run it once for each release, and never edit its output.

PYTHONPATH=tests python tests/promises/conversations.py
"""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
from fleets import PATIENCE, InMemory, site, started, until

import frugalfed as ff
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
    with patch("secrets.token_hex", lambda size: "ab" * size), patch("secrets.randbelow", lambda _: 6):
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


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    recorded = {name: record(name) for name in RUNS}
    (FOLDER / f"{ff.__version__}.json").write_text(json.dumps(recorded, indent=0) + "\n")
