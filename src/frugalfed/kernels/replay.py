"""Apply a log of scalars to a model, with the same bits on every CPU."""

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import kernel
from frugalfed.kernels.layouts import DIRECTION
from frugalfed.kernels.random import SIGNS_AT_ONCE, fill_sign_block, subkey
from frugalfed.kernels.vectors import add_scaled, aligned


@kernel
def add_directions(x: Array, start: int, key: int, first: int, amounts: Array) -> None:
    """x += Σ amounts[j] · (the signs of direction first + j, from entry `start` on), one direction after another.

    A product with ±1 is exact, so each entry gets one rounded addition a direction, fused or not. Every direction
    passes over one block before the next is begun, so that a large model is read from memory once.
    """
    signs = aligned(SIGNS_AT_ONCE)
    for block in range(start // SIGNS_AT_ONCE, (start + x.size + SIGNS_AT_ONCE - 1) // SIGNS_AT_ONCE):
        offset = block * SIGNS_AT_ONCE - start
        part = x[max(offset, 0) : offset + SIGNS_AT_ONCE]
        part_signs = signs[max(-offset, 0) :]
        for j in range(amounts.size):
            if amounts[j] != 0:
                fill_sign_block(subkey(key, 0, DIRECTION, first + j), block, 0, signs)
                add_scaled(part, part, amounts[j], part_signs)


def replay(start: Array, key: int, first: int, amounts: Array) -> Array:
    """A copy of `start`, moved by each amount along its direction. The directions are numbered from `first`."""
    x = start.copy()
    if x.dtype != np.float32:
        for j, amount in enumerate(amounts):
            x += amount * replay(np.zeros(x.size, np.float32), key, first + j, np.ones(1, np.float32))
        return x
    add_directions(x, 0, key, first, amounts)
    return x
