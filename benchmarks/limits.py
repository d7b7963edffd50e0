"""The least that a round could take here: its directions and its arithmetic at the BLAS peak, spread over the cores."""

import os
import time

import numba
import numpy as np
from common import CASES
from threadpoolctl import threadpool_limits

from frugalfed.kernels.random import fill_normals
from frugalfed.kernels.vectors import aligned

PIXELS, CLASSES, CORES = 784, 10, len(os.sched_getaffinity(0))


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
print(f"{'':56}{'directions ms':>14}{'arithmetic ms':>14}{'limit ms':>10}")
for case in (CASES[name] for name in ("small", "many", "wide", "fedavg", "scalar")):
    if case.data == "mnist":
        # Two forward passes, then the direction's length and the update.
        drawn = (PIXELS + 1) * case.width
        flops = 2 * drawn * (2 * case.batch + 2)
    elif case.data == "random":
        # The directions are shared, so only their products and the update count.
        drawn, flops = 0, 2 * 385 * case.width * (case.batch * (case.directions + 1) + case.directions)
    else:
        # A forward pass and the weights' gradients, and the second layer's slopes.
        drawn, flops = 0, 2 * case.batch * case.width * (2 * PIXELS + 3 * CLASSES)
    steps = 1e3 * case.cohort * case.steps / CORES
    parts = steps * drawn * normal, steps * flops / peak
    print(f"{case.title:56}{parts[0]:14.2f}{parts[1]:14.2f}{sum(parts):10.2f}")
