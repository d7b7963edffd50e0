"""The two matrix products of a local step, in blocks of four by four.

A minibatch is too small to repay BLAS's packing of its inputs: on long rows these take about half its time.
"""

from typing import Any

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import inner, kernel
from frugalfed.kernels.vectors import add_scaled, dot, prefetch

f32 = np.float32

Four = tuple[Any, Any, Any, Any]
# Rows shorter than this spend their time in adding up the vector lanes, and BLAS wins.
_LONG_ROW = 128


@kernel
def blas_product(left: Array, right: Array, out: Array) -> None:
    np.dot(left, right, out)


@inner
def _four(matrix: Array, row: int, column: int) -> Four:
    return matrix[row, column], matrix[row + 1, column], matrix[row + 2, column], matrix[row + 3, column]


@inner
def _each_plus(sums: Four, factor: Any, values: Four) -> Four:
    a, b, c, d = sums
    return a + factor * values[0], b + factor * values[1], c + factor * values[2], d + factor * values[3]


@inner
def _plus_dot(total: Any, left: Four, right: Four) -> Any:
    return total + left[0] * right[0] + left[1] * right[1] + left[2] * right[2] + left[3] * right[3]


@inner
def product(rows: Array, weights: Array, out: Array) -> None:
    """out = rows @ weights.T"""
    (count, width), units = rows.shape, weights.shape[0]
    if width < _LONG_ROW and count * units >= 64:
        blas_product(rows, weights.T, out)
        return
    zeros = f32(0), f32(0), f32(0), f32(0)
    for unit in range(0, units - 3, 4):
        for row in range(0, count - 3, 4):
            a = b = c = d = zeros
            for i in range(width):
                x, w = _four(rows, row, i), _four(weights, unit, i)
                a, b, c, d = (
                    _each_plus(a, x[0], w),
                    _each_plus(b, x[1], w),
                    _each_plus(c, x[2], w),
                    _each_plus(d, x[3], w),
                )
            for k in range(4):
                out[row, unit + k], out[row + 1, unit + k] = a[k], b[k]
                out[row + 2, unit + k], out[row + 3, unit + k] = c[k], d[k]
        for row in range(count - count % 4, count):
            a = zeros
            for i in range(width):
                a = _each_plus(a, rows[row, i], _four(weights, unit, i))
            for k in range(4):
                out[row, unit + k] = a[k]
    for unit in range(units - units % 4, units):
        for row in range(count):
            out[row, unit] = dot(rows[row], weights[unit])


@inner
def add_outer(weights: Array, slopes: Array, rows: Array, ahead: Array) -> None:
    """weights += slopes.T @ rows. The addresses `ahead` are fetched meanwhile."""
    (count, width), units = rows.shape, weights.shape[0]
    each = ahead.size // max(units // 4 * (count // 4), 1) + 1
    for unit in range(0, units - 3, 4):
        for row in range(0, count - 3, 4):
            prefetch(ahead, unit // 4 * (count // 4) + row // 4, each)
            a, b = _four(slopes, row, unit), _four(slopes, row, unit + 1)
            c, d = _four(slopes, row, unit + 2), _four(slopes, row, unit + 3)
            for i in range(width):
                x, w = _four(rows, row, i), _four(weights, unit, i)
                weights[unit, i], weights[unit + 1, i] = _plus_dot(w[0], a, x), _plus_dot(w[1], b, x)
                weights[unit + 2, i], weights[unit + 3, i] = _plus_dot(w[2], c, x), _plus_dot(w[3], d, x)
    for unit in range(units):
        for row in range(count - count % 4 if unit < units - units % 4 else 0, count):
            add_scaled(weights[unit], slopes[row, unit], rows[row])
