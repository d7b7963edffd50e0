"""Each selector's time a sample and memory on a live device, for a 900-100-5 MLP and 5 slots."""

import time
import tracemalloc

import numpy as np
from threadpoolctl import threadpool_limits

import frugalfed as ff
from frugalfed.config.registry import SELECTORS

SAMPLES = 2048
rng = np.random.default_rng(0)
features, labels = rng.normal(size=(SAMPLES, 900)).astype(np.float32), rng.integers(5, size=SAMPLES).tolist()


def stream_through(selector):
    """Seconds for the stream, and the buffer, after one exchange with a server of one client."""
    buffer = ff.Buffer(selector, slots=5, features=900, classes=5, model=ff.MLP(hidden=[100]))
    for row, label in zip(features[:32], labels, strict=False):
        buffer.offer(row, label)
    upload = buffer.take_part(0)
    buffer.take_part(1, download=selector.broadcast(selector.collect({}, {0: upload}, 1), 0))
    buffer.head_start(0.001)
    began = time.perf_counter()
    for row, label in zip(features, labels, strict=True):
        buffer.offer(row, label)
    return time.perf_counter() - began, buffer, upload


def kilobytes(arrays):
    return sum(np.asarray(value).nbytes for value in arrays.values()) / 1000


threadpool_limits(1)
print(f"\n{'Selector':16}{'µs a sample':>12}{'state kB':>10}{'peak kB':>10}{'upload kB':>11}")
for name, selector in SELECTORS.items():
    if not selector.needs.simulation:
        seconds = np.median([stream_through(selector)[0] for _ in range(5)])
        tracemalloc.start()
        _, buffer, upload = stream_through(selector)
        peak = tracemalloc.get_traced_memory()[1] / 1000
        tracemalloc.stop()
        print(
            f"{name:16}{1e6 * seconds / SAMPLES:12.1f}{kilobytes(buffer.state()):10.0f}"
            f"{peak:10.0f}{kilobytes(upload):11.2f}"
        )
