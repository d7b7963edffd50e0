"""What a live device of the scalar method needs, in NumPy, so that it need not hold a compiler in memory.

Each function gives the same bits as its twin in `compiled`. The exception is a direction on the sphere, which no other
party draws again.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from frugalfed.core.seeds import generator
from frugalfed.core.types import Array
from frugalfed.kernels.admission import survivors
from frugalfed.kernels.layouts import BATCH, DIRECTION, NOISE, PARITY_WORD, PRIORITY, ROTATIONS

_WORD = 0xFFFFFFFF
_DIRECTIONS_AT_ONCE = 64

__all__ = ["batch_picks", "direction", "noise_key", "replay", "replay_rank_one", "survivors", "uniforms"]


def _word_pair(key: Any, first: Any, second: Any) -> Any:
    """Threefry-2x32-20, on whole numbers or arrays of uint64."""
    keys = [key & _WORD, key >> 32 & _WORD]
    keys.append(keys[0] ^ keys[1] ^ PARITY_WORD)
    a = (first + keys[0]) & _WORD
    b = (second + keys[1]) & _WORD
    for done in range(1, 21):
        rotation = ROTATIONS[(done - 1) % 8]
        a = (a + b) & _WORD
        b = ((b << rotation | b >> 32 - rotation) ^ a) & _WORD
        if done % 4 == 0:
            a = (a + keys[done // 4 % 3]) & _WORD
            b = (b + keys[(done // 4 + 1) % 3] + done // 4) & _WORD
    return a | b << 32


def _subkey(key: int, round: int, purpose: int, number: Any) -> Any:
    return _word_pair(_word_pair(int(key), int(round), purpose), number, number >> 32)


@lru_cache(4)
def _sign_words(key: int, round: int, block: int, size: int) -> Array:
    numbers = np.arange(_DIRECTIONS_AT_ONCE, dtype=np.uint64)[:, None] + block * _DIRECTIONS_AT_ONCE
    return _word_pair(_subkey(key, round, DIRECTION, numbers), np.arange(-(-size // 64), dtype=np.uint64), 0)


def _signs(key: int, round: int, number: int, size: int) -> Array:
    block, place = divmod(int(number), _DIRECTIONS_AT_ONCE)
    bits = np.unpackbits(_sign_words(key, round, block, size)[place].view(np.uint8), count=size, bitorder="little")
    return 1 - 2 * bits.astype(np.float32)


def direction(key: int, round: int, number: int, signs: bool, size: int, radius: float) -> Array:
    if signs:
        raw = _signs(key, round, number, size).astype(np.float64)
    else:
        raw = generator(key, round, number).normal(size=size)
    return raw * (radius / math.sqrt(raw @ raw))


def replay(start: Array, key: int, first: int, amounts: Array) -> Array:
    x = start.copy()
    for j in np.flatnonzero(amounts).tolist():
        x += amounts[j] * _signs(key, 0, first + j, x.size)
    return x


def _rank_one_signs(blocks: Array, key: int, round: int, number: int) -> Array:
    """A rank-one direction, as ±1 for each parameter."""
    signs = _signs(key, round, number, int(blocks.sum()))
    parts = []
    for units, width, bias in blocks.tolist():
        by_unit = signs[:units]
        by_input = signs[units : units + width]
        by_bias = signs[units + width : units + width + bias]
        parts += [by_unit[:, None] * by_input, by_unit[:, None] * by_bias]
        signs = signs[units + width + bias :]
    return np.concatenate(parts, axis=None)


def replay_rank_one(start: Array, blocks: Array, key: int, round: int, first: int, amounts: Array) -> Array:
    """The definition of a replay, which `docs/directions.md` puts in words. `amounts` has a row for each step."""
    x = start.astype(np.float32)
    number = first
    for step in amounts.astype(np.float32):
        change = np.zeros(x.size, np.float32)
        for amount in step:
            change += amount * _rank_one_signs(blocks, key, round, number)
            number += 1
        x += change
    return x


def batch_picks(key: int, round: int, number: int, held: int, size: int) -> Array:
    if held <= size:
        return np.arange(held)
    words = _word_pair(_subkey(key, round, BATCH, number), np.arange(size, dtype=np.uint64), 0)
    return ((words & _WORD) * held >> 32).astype(np.int64)


def noise_key(key: int, round: int, number: int) -> int:
    return (_subkey(key, round, NOISE, number) + 2**63) % 2**64 - 2**63


def uniforms(key: int, numbers: Array) -> Array:
    stream = _subkey(key, 0, PRIORITY, 0)
    words = (_word_pair(stream, number, number >> 32) & _WORD for number in numbers.tolist())
    return np.array([(word + 0.5) / 2.0**32 for word in words])
