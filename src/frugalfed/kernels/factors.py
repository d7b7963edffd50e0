"""Rank-one directions, held as their factors. `docs/directions.md` defines them.

A group of directions is one flat array. For each block of the model it has every direction's signs for the units, then
every direction's signs for the inputs, and then every direction's sign for the bias.
"""

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import inner, kernel, spliced
from frugalfed.kernels.layouts import BIAS, DIRECTION, UNITS, WIDTH
from frugalfed.kernels.matrices import add_product
from frugalfed.kernels.random import fill_signs, padded, subkey
from frugalfed.kernels.vectors import add_scaled, aligned, clear, copy_range

# A replay draws about so many signs at once, which stay in the cache.
_SIGNS_AT_ONCE = 2**16


@inner
def sign_count(blocks: Array, before: int) -> int:
    """How many signs one direction has in the blocks before number `before`."""
    total = 0
    for index in range(before):
        total += blocks[index, UNITS] + blocks[index, WIDTH] + blocks[index, BIAS]
    return total


@spliced
def factors_of(factors: Array, blocks: Array, count: int, index: int) -> tuple[Array, Array, Array]:
    """One block's signs for the units, the inputs and the bias, with a row for each of `count` directions."""
    start = count * sign_count(blocks, index)
    middle = start + count * blocks[index, UNITS]
    end = middle + count * blocks[index, WIDTH]
    return (
        factors[start:middle].reshape(count, blocks[index, UNITS]),
        factors[middle:end].reshape(count, blocks[index, WIDTH]),
        factors[end : end + count * blocks[index, BIAS]],
    )


@inner
def draw_factors(key: int, round: int, first: int, count: int, blocks: Array, signs: Array, factors: Array) -> None:
    """Draw `count` directions from number `first` on. `signs` is `padded` room for one of them."""
    for j in range(count):
        fill_signs(subkey(key, round, DIRECTION, first + j), signs)
        start = 0
        for index in range(len(blocks)):
            for part in range(3):
                length = blocks[index, part]
                copy_range(factors, count * start + j * length, signs, start, length)
                start += length


@inner
def add_factors(x: Array, blocks: Array, factors: Array, amounts: Array, spare: Array, ahead: Array) -> None:
    """x += Σ amounts[j] · direction j. `spare` has room for a block's signs for the units.

    A product with ±1 is exact, and the sum goes in order. So an entry gets one rounded addition a direction on any CPU.
    The addresses `ahead` are fetched meanwhile.
    """
    start = 0
    for index in range(len(blocks)):
        by_unit, by_input, by_bias = factors_of(factors, blocks, amounts.size, index)
        units = by_unit.shape[1]
        end = start + units * by_input.shape[1]
        biases = x[end : end + units * blocks[index, BIAS]]
        scaled = spare[: by_unit.size].reshape(by_unit.shape)
        for j in range(amounts.size):
            for unit in range(units):
                scaled[j, unit] = amounts[j] * by_unit[j, unit]
        if biases.size:
            add_product(biases.reshape(1, units), by_bias.reshape(1, amounts.size), False, scaled, ahead[:0])
        lines = ahead.size if index == 0 else 0
        add_product(x[start:end].reshape(units, by_input.shape[1]), scaled, True, by_input, ahead[:lines])
        start = end + biases.size


@kernel
def _add_steps(x: Array, blocks: Array, key: int, round: int, first: int, amounts: Array) -> None:
    steps, directions = amounts.shape
    each = sign_count(blocks, len(blocks))
    at_once = max(min(_SIGNS_AT_ONCE // each, directions), 1)
    signs = aligned(padded(each))
    factors = aligned(at_once * each)
    spare = aligned(factors.size)
    change = aligned(x.size)
    nothing_ahead = np.empty(0, np.int64)
    for step in range(steps):
        clear(change)
        for done in range(0, directions, at_once):
            group = amounts[step, done : done + at_once]
            draw_factors(key, round, first + step * directions + done, group.size, blocks, signs, factors)
            add_factors(change, blocks, factors, group, spare, nothing_ahead)
        add_scaled(x, x, 1.0, change)


def replay_rank_one(start: Array, blocks: Array, key: int, round: int, first: int, amounts: Array) -> Array:
    """A copy of `start`, moved by each amount along its direction. The directions are numbered from `first`.

    `amounts` has a row for each step. A step's moves are summed before they are added to the model.
    """
    x = start.astype(np.float32)
    _add_steps(x, blocks, key, round, first, amounts.astype(np.float32))
    return x
