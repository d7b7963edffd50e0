"""Apply a log of scalars to a model, with the same bits on every CPU."""

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import kernel
from frugalfed.kernels.random import DIRECTION, fill_signs, padded, subkey
from frugalfed.kernels.vectors import add_scaled, aligned, copy_row


@kernel
def replay(start: Array, key: int, first: int, amounts: Array) -> Array:
    """start + Σ amounts[j] · (the signs of direction first + j), one direction after another.

    A product with ±1 is exact, so each entry gets one rounded addition a direction, fused or not.
    """
    x, signs = aligned(start.size), aligned(padded(start.size))
    copy_row(x, 0, start, 0)
    for j in range(amounts.size):
        fill_signs(subkey(key, 0, DIRECTION, first + j), signs)
        add_scaled(x, x, amounts[j], signs)
    return x
