"""What every contender shares: the cases, the data, and the way time and memory are taken."""

import json
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

STEP = 1e-5
RADIUS = 0.01
L2 = 0.01
FEDAVG_STEP = 0.02
SCALAR_STEP = 0.005
SLOTS = 10
PERIOD = 100
# A peer is timed for so long.
SECONDS = 2.0


class Case(NamedTuple):
    """One job for every contender.

    Attributes:
        method: The method, or for a stream the selector under FedAvg.
        width: The hidden units. With 0 the model is linear.
        cohort: The clients in a round.
        rounds: How many rounds `frugalfed train` runs.
        must_reach: The target, as a multiple of the fastest peer's speed.
    """

    method: str
    data: str
    clients: int
    cohort: int
    width: int
    batch: int
    steps: int
    rounds: int
    must_reach: float
    directions: int = 1


CASES = {
    "small": Case("fedrzo", "mnist", 5, 5, width=4, batch=1, steps=20, rounds=10_000, must_reach=12),
    "many": Case("fedrzo", "mnist", 100, 100, width=4, batch=8, steps=20, rounds=500, must_reach=8),
    "wide": Case("fedrzo", "mnist", 100, 100, width=100, batch=32, steps=5, rounds=100, must_reach=5),
    "fedavg": Case("fedavg", "fashion-mnist", 100, 10, width=64, batch=32, steps=10, rounds=500, must_reach=6),
    "scalar": Case("fedrzo-scalar", "random", 20, 20, 0, batch=32, steps=5, rounds=500, must_reach=3, directions=20),
    "scalar-mlp": Case(
        "fedrzo-scalar", "mnist", 20, 20, 64, batch=32, steps=5, rounds=500, must_reach=3, directions=10
    ),
    "ode": Case("ode", "fashion-mnist", 50, 5, width=32, batch=32, steps=5, rounds=1000, must_reach=5),
    "values": Case("values", "", 1, 1, width=100, batch=16, steps=1, rounds=0, must_reach=25),
}


def arguments():
    """The case, its arrays (features and labels by client, and the first model), and a variant's name."""
    _, case, folder, variant = sys.argv[:4]
    names = ("features", "labels", "start")
    return CASES[case], *(np.load(f"{folder}/{case}-{name}.npy") for name in names), variant


def report(startup_end, first, each, loss, whole=None):
    """Seconds to start, for the first round and for a later one. Ours adds a round's share of the `whole` run."""
    startup = startup_end - float(sys.argv[4])
    print(json.dumps({"startup": startup, "first": first, "each": each, "whole": whole or each, "loss": loss}))


def measure(one_round, final_loss, units=1):
    """The first round apart, since it compiles; then the median round of a steady stretch."""
    ready = time.time()
    began = time.perf_counter()
    one_round()
    first = time.perf_counter() - began
    times = []
    while sum(times) < SECONDS or len(times) < 3:
        began = time.perf_counter()
        one_round()
        times.append(time.perf_counter() - began)
    report(ready, first, float(np.median(times)) / units, float(final_loss()))


def relu_loss(x, features, labels, width):
    """The paper's objective on one client's rows, as a check that a peer is really learning."""
    outputs = np.maximum(features @ x[:-width].reshape(width, -1).T, 0) @ x[-width:]
    return np.mean((outputs - (2 * (labels % 2) - 1)) ** 2) / 2 + L2 / 2 * (x @ x)


def peak_mib(pid="self"):
    """Linux only. `getrusage` would give the parent's peak, if that was higher."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
