"""The streams of the ODE paper's experiments, and our stand-ins for the two that cannot be had."""

from dataclasses import dataclass, replace

import numpy as np

import frugalfed as ff
from frugalfed.experiments.lab import Lab

# These give the label away.
_LEAKS = (
    *("IT_B_Label", "IT_M_Label", "NST_B_Label", "rAddress", "sMACs", "rMACs", "sIPs", "rIPs"),
    *("startDate", "endDate", "end", "startOffset", "endOffset"),
)


@dataclass(frozen=True)
class Task:
    """One stream to learn from, with its method, its rounds, the step sizes to try, and its set-up in words."""

    problem: ff.Learning
    # At the paper's step size and decay.
    method: ff.FedAvg
    rounds: int
    steps: tuple[float, ...]
    setup: str


def _method(step: float, participation: float, local_steps: int = 5, batch_size: int = 128) -> ff.FedAvg:
    # A buffer is smaller than the batch, so it takes full-batch steps; the batch limits only full data.
    return ff.FedAvg(
        step_size=step, participation=participation, local_steps=local_steps, batch_size=batch_size, decay=0.95
    )


def _stand_in() -> ff.Dataset:
    return replace(ff.load_dataset("digits", clients=10, partition="labels:5"), timed=True)


def activity_data(lab: Lab) -> ff.Dataset:
    if lab.quick:
        return _stand_in()
    train, test = (lab.file("activity", f"{part}.csv.gz") for part in ("train", "test"))
    return ff.read_table(train, label="activity", client="user", time="window", test=test)


def synthetic(lab: Lab, name: str, steps: tuple[float, ...]) -> Task:
    data = ff.load_dataset(name, clients=20 if lab.quick else 200, rows=20_000 if lab.quick else 1_250_000)
    return Task(
        ff.Learning(data, ff.Linear(), stream=ff.Stream(slots=10, period=500, chunk=64)),
        _method(1e-4, 0.05),
        1000,
        steps,
        "As in the paper: 1.0 M training rows with no scaling, a linear model, 200 clients, 5% a round, 10 slots, "
        "1,000 rounds, a pass in 500 rounds, and a step that falls by 0.95 every 100 rounds. Ours: "
        "log-normal client sizes, and chunks of 64.",
    )


def fashion(lab: Lab) -> Task:
    if lab.quick:
        small = ff.load_dataset("digits")
        pixels = np.kron(np.vstack([small.features, small.test_features]).reshape(-1, 8, 8), np.ones((2, 2)))
        data = ff.read_table((pixels, np.append(small.labels, small.test_labels)), clients=10, partition="labels:5")
    else:
        data = lab.images("fashion-mnist", clients=50, partition="labels:5")
    return Task(
        ff.Learning(data, ff.LeNet(), stream=ff.Stream(slots=5, period=500, chunk=32)),
        _method(1e-3, 0.1, local_steps=2, batch_size=64),
        2000,
        (0.08, 0.16, 0.32, 0.64),
        "As in the paper: Fashion-MNIST, LeNet, 50 clients with 5 labels each, 10% a round, 5 slots, 2 local steps, "
        "2,000 rounds, a pass in 500 rounds. Ours: standardised pixels, and chunks of 32.",
    )


def activity(lab: Lab) -> Task:
    return Task(
        ff.Learning(activity_data(lab), ff.MLP(hidden=[100]), stream=ff.Stream(slots=5, period=50)),
        _method(1e-3, 0.2),
        1000,
        (3e-3, 1e-2, 3e-2, 1e-1, 3e-1),
        "UCI HAPT's phone motion stands in for the paper's HARBOX, which cannot be had, so only the order of the "
        "methods compares. As in the paper: 100 hidden units, 5 slots, 5 local steps, 1,000 rounds. Ours: 24 "
        "clients, 20% a round, recorded order with a pass in 50 rounds, and 6 other people as the test.",
    )


def traffic(lab: Lab) -> Task:
    if lab.quick:
        data = _stand_in()
    else:
        data = ff.read_table(
            lab.file("traffic", "flows.csv.gz"),
            label="NST_M_Label",
            client="sAddress",
            time="start",
            split="random",
            drop=_LEAKS,
        )
    return Task(
        ff.Learning(data, ff.MLP(hidden=[32]), stream=ff.Stream(slots=10, period=500)),
        _method(5e-3, 0.2),
        1000,
        (1e-2, 3e-2, 1e-1),
        "The Westermo flows stand in for the paper's private traffic set, so only the order of the methods compares. "
        "As in the paper: 20% a round, 10 slots, 5 local steps. Ours: 48 senders as clients, 32 hidden units in "
        "place of a CNN, 1,000 rounds in place of 10,000, time order with a pass in 500 rounds, and no column that "
        "gives the label away.",
    )
