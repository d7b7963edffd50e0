"""Random streams.

A key names one stream, and `subkey` derives the stream of one (round, purpose, number).
"""

import math

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import inner, kernel
from frugalfed.kernels.layouts import BATCH, DIRECTION, NOISE, PRIORITY
from frugalfed.kernels.threefry import (
    BLOCK,
    WORDS_AT_ONCE,
    word_pair,
    word_to_signs,
    words_for_normals,
    words_for_signs,
    words_to_normals,
)
from frugalfed.kernels.vectors import prefetch

SIGNS_AT_ONCE = 64 * BLOCK

f32 = np.float32
_LOW_WORD = 0xFFFFFFFF


@inner
def subkey(key: int, round: int, purpose: int, number: int) -> int:
    return word_pair(word_pair(key, round, purpose), number, number >> 32)


@inner
def padded(size: int) -> int:
    """Room for a direction, in whole blocks of normals."""
    return (size + 4 * BLOCK - 1) // (4 * BLOCK) * 4 * BLOCK


@inner
def fill_normals(key: int, out: Array, ahead: Array) -> None:
    blocks = out.size // (4 * BLOCK)
    parts = out.size // (2 * WORDS_AT_ONCE)
    each = ahead.size // (blocks + parts) + 1
    # Two loops, since one would run out of registers.
    for number in range(blocks):
        words_for_normals(key, number, 4 * BLOCK * number, out)
        prefetch(ahead, number, each)
    for part in range(parts):
        word = part * WORDS_AT_ONCE
        words_to_normals(2 * word - word % (2 * BLOCK), out)
        prefetch(ahead, blocks + part, each)


@inner
def fill_sign_block(key: int, number: int, start: int, out: Array) -> None:
    """Write block `number` of a stream's signs from out[start] on, as far as `out` has room."""
    words_for_signs(key, number, start, out)
    # Last first, so that no word is overwritten before it is read.
    for counter in range(min(BLOCK, (out.size - start) // 64) - 1, -1, -1):
        word_to_signs(start + BLOCK + counter, start + 64 * counter + 32, out)
        word_to_signs(start + counter, start + 64 * counter, out)


@inner
def fill_signs(key: int, out: Array) -> None:
    for start in range(0, out.size, SIGNS_AT_ONCE):
        fill_sign_block(key, start // SIGNS_AT_ONCE, start, out)


@inner
def fill_direction(key: int, round: int, number: int, signs: bool, out: Array, ahead: Array) -> None:
    """Normals or signs, not yet scaled, into a `padded` float32 array. The addresses `ahead` are fetched meanwhile."""
    stream = subkey(key, round, DIRECTION, number)
    if signs:
        prefetch(ahead, 0, ahead.size)
        fill_signs(stream, out)
    else:
        fill_normals(stream, out, ahead)


@kernel
def direction(key: int, round: int, number: int, signs: bool, size: int, radius: float) -> Array:
    raw = np.empty(padded(size), f32)
    fill_direction(key, round, number, signs, raw, np.empty(0, np.int64))
    out = np.empty(size)
    squares = 0.0
    for i in range(size):
        out[i] = raw[i]
        squares += out[i] * out[i]
    scale = radius / math.sqrt(squares)
    for i in range(size):
        out[i] *= scale
    return out


@inner
def fill_batch(key: int, round: int, number: int, held: int, out: Array) -> None:
    """Positions among `held` rows: all of them if `out` has room, or else drawn with replacement."""
    stream = subkey(key, round, BATCH, number)
    for i in range(out.size):
        out[i] = i if held <= out.size else ((word_pair(stream, i, 0) & _LOW_WORD) * held) >> 32


@kernel
def batch_picks(key: int, round: int, number: int, held: int, size: int) -> Array:
    picks = np.empty(min(size, held), np.int64)
    fill_batch(key, round, number, held, picks)
    return picks


@kernel
def noise_key(key: int, round: int, number: int) -> int:
    return subkey(key, round, NOISE, number)


@inner
def uniform(stream: int, number: int) -> float:
    return ((word_pair(stream, number, number >> 32) & _LOW_WORD) + 0.5) / 2.0**32


@kernel
def uniforms(key: int, numbers: Array) -> Array:
    """One uniform in (0, 1) for each number, whichever others come with it."""
    stream = subkey(key, 0, PRIORITY, 0)
    out = np.empty(numbers.size)
    for i in range(numbers.size):
        out[i] = uniform(stream, numbers[i])
    return out
