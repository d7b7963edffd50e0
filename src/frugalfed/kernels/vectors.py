"""Small vector and matrix loops."""

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import kernel

f32 = np.float32

# Below this many outputs, BLAS spends longer packing its inputs than multiplying them.
_BLAS_OUTPUTS = 512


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
def product(rows: Array, weights: Array, out: Array) -> None:
    """out = rows @ weights.T"""
    count, width = rows.shape
    units = weights.shape[0]
    if count * units >= _BLAS_OUTPUTS:
        np.dot(rows, weights.T, out)
        return
    blocked = units - units % 4
    for unit in range(0, blocked, 4):
        for row in range(0, count, 2):
            # An odd last row is its own partner.
            partner = min(row + 1, count - 1)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = f32(0)
            for i in range(width):
                a, b = rows[row, i], rows[partner, i]
                w0, w1, w2, w3 = (weights[unit, i], weights[unit + 1, i], weights[unit + 2, i], weights[unit + 3, i])
                a0, a1, a2, a3 = a0 + a * w0, a1 + a * w1, a2 + a * w2, a3 + a * w3
                b0, b1, b2, b3 = b0 + b * w0, b1 + b * w1, b2 + b * w2, b3 + b * w3
            out[row, unit], out[row, unit + 1], out[row, unit + 2], out[row, unit + 3] = a0, a1, a2, a3
            out[partner, unit], out[partner, unit + 1] = b0, b1
            out[partner, unit + 2], out[partner, unit + 3] = b2, b3
    for unit in range(blocked, units):
        for row in range(count):
            out[row, unit] = dot(rows[row], weights[unit])
