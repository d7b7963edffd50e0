"""The least that a round could take here: its directions and its arithmetic at the BLAS peak, spread over the cores."""

import os
import time

import numba
import numpy as np
from common import CASES, PERIOD, SLOTS
from threadpoolctl import threadpool_limits

from frugalfed.kernels.random import fill_normals
from frugalfed.kernels.vectors import aligned

ROWS = 60_000
PIXELS = 784
CLASSES = 10
CORES = len(os.sched_getaffinity(0))


def least_seconds(work, repeats):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


threadpool_limits(1)
square, normals = np.ones((1024, 1024), np.float32), aligned(102_400)
peak = 2 * 1024**3 / least_seconds(lambda: square @ square, 30)
fill = numba.njit(lambda *arguments: fill_normals(*arguments))
normal = least_seconds(lambda: fill(1, normals, np.empty(0, np.int64)), 3000) / normals.size
print(f"\nEach of {CORES} cores: {peak / 1e9:.0f} GFLOP/s in float32, and {1e9 * normal:.2f} ns a normal")
print(f"{'':12}{'directions ms':>14}{'arithmetic ms':>14}{'limit ms':>10}")


def work_of_a_step(case):
    """The normals that a client draws for one local step, and its floating-point operations."""
    if case.method == "fedrzo":
        # Two forward passes, then the direction's length and the update.
        drawn = (PIXELS + 1) * case.width
        return drawn, 2 * drawn * (2 * case.batch + 2)
    if case.method == "fedrzo-scalar":
        # The first layer's product, each direction's reach and update, and any later layer at every point.
        inputs, units = (PIXELS, case.width) if case.width else (384, 77)
        first = inputs * (case.batch * (units + case.directions) + units * case.directions)
        return 0, 2 * (first + case.batch * (case.directions + 1) * case.width * CLASSES)
    if case.method == "ode":
        # The stored rows are trained on and valued again. An arrival takes a forward pass, a value and a gradient.
        arrivals = ROWS / PERIOD / case.cohort
        return 0, 2 * case.width * PIXELS * (2 * SLOTS + (2 * SLOTS + 3 * arrivals) / case.steps)
    # A forward pass and the weights' gradients, and the second layer's slopes.
    return 0, 2 * case.batch * case.width * (2 * PIXELS + 3 * CLASSES)


for name, case in CASES.items():
    if case.data:
        drawn, flops = work_of_a_step(case)
        steps = 1e3 * case.cohort * case.steps / CORES
        parts = steps * drawn * normal, steps * flops / peak
        print(f"{name:12}{parts[0]:14.2f}{parts[1]:14.2f}{sum(parts):10.2f}")
