"""Small vector loops."""

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import kernel

f32 = np.float32


@kernel
def dot(a: Array, b: Array) -> float:
    total = f32(0)
    for i in range(a.size):
        total += a[i] * b[i]
    return total  # type: ignore[return-value]


@kernel
def add_scaled(target: Array, scale: float, source: Array) -> None:
    factor = f32(scale)
    for i in range(target.size):
        target[i] += factor * source[i]


@kernel
def copy_into(target: Array, source: Array) -> None:
    # Slice assignment checks for overlap and does not vectorise.
    for i in range(target.size):
        target[i] = source[i]


@kernel
def add_deviation(total: Array, weight: float, values: Array, base: Array) -> None:
    for i in range(total.size):
        total[i] += weight * (np.float64(values[i]) - np.float64(base[i]))


@kernel
def aligned(size: int) -> Array:
    # Vector loads that straddle cache lines cost double.
    room = np.empty(size + 16, f32)
    skip = (-np.int64(room.ctypes.data) % 64) // 4
    return room[skip : skip + size]
