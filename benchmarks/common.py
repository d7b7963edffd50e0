"""What every contender shares: the cases, the data, and the way time and memory are taken."""

import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

STEP, RADIUS, L2 = 1e-5, 0.01, 0.01
FEDAVG_STEP, SCALAR_STEP = 0.02, 0.005
SECONDS = 2.0


@dataclass(frozen=True)
class Case:
    title: str
    data: str
    clients: int
    width: int
    batch: int
    steps: int
    cohort: int
    must_reach: float
    directions: int = 1


CASES = {
    "small": Case("FedRZO, 5 clients, relu:4, batch 1, 20 steps", "mnist", 5, 4, 1, 20, 5, 15),
    "many": Case("FedRZO, 100 clients, relu:4, batch 8, 20 steps", "mnist", 100, 4, 8, 20, 100, 8),
    "wide": Case("FedRZO, 100 clients, relu:100, batch 32, 5 steps", "mnist", 100, 100, 32, 5, 100, 4),
    "fedavg": Case("FedAvg, 10 of 100 clients, mlp:64, batch 32, 10 steps", "fashion-mnist", 100, 64, 32, 10, 10, 6),
    "scalar": Case("fedrzo-scalar, 20 clients, 384 to 77, 20 directions", "random", 20, 77, 32, 5, 20, 5, 20),
    "values": Case("ODE, one sample's value and estimate, 900-100-5", "", 1, 100, 16, 1, 1, 25),
}


def arguments():
    """The case, its arrays (features and labels by client, and the first model), and a variant's name."""
    _, case, folder, variant = sys.argv[:4]
    names = ("features", "labels", "start")
    return CASES[case], *(np.load(f"{folder}/{case}-{name}.npy") for name in names), variant


def report(startup_end, first, each, loss):
    started = float(sys.argv[4])
    print(json.dumps({"startup": startup_end - started, "first": first, "each": each, "loss": loss}))


def measure(one_round, final_loss, units=1):
    """The first round apart, since it compiles; then the median round of a steady stretch."""
    ready, began = time.time(), time.perf_counter()
    one_round()
    first, times = time.perf_counter() - began, []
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
