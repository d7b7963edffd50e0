"""Apply a log of scalars to a model, with the same bits on every CPU."""

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import kernel
from frugalfed.kernels.random import DIRECTION, fill_signs, padded, subkey
from frugalfed.kernels.vectors import aligned


@kernel
def replay(start: Array, key: int, first: int, amounts: Array) -> Array:
    """start + Σ amounts[j] · (the signs of direction first + j), one direction after another.

    A product with ±1 is exact, so each entry gets one rounded addition a direction, fused or not.
    """
    x, signs = start.copy(), aligned(padded(start.size))
    for j in range(amounts.size):
        fill_signs(subkey(key, 0, DIRECTION, first + j), signs)
        amount = np.float32(amounts[j])
        for i in range(x.size):
            x[i] += amount * signs[i]
    return x
