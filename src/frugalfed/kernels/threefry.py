"""Threefry-2x32 (Salmon et al. 2011), and normals and signs made from its words, a block at a time."""

import math
from functools import partial
from typing import Any

from numba import types

from frugalfed.kernels.layouts import PARITY_WORD, ROTATIONS
from frugalfed.kernels.simd import INDEX, LANES, WORD, Matrix, Vector, written
from frugalfed.kernels.vectors import ROOT_HALF

# Counters in a block. Each gives two words, and so four normals or 64 signs.
BLOCK = 32
# The words that become normals together: enough that the processor need not wait for one step's result.
WORDS_AT_ONCE = 4 * LANES
ROUNDS = 20
# Normals use the fewest rounds in which the generator's authors know of no statistical flaw.
NORMAL_ROUNDS = 13
# Bit patterns of a float32.
_SIGN = 0x80000000
_ONE = 0x3F800000


def _threefry(builder: Any, key: Any, first: Vector, second: Vector, rounds: int) -> tuple[Vector, Vector]:
    """The generator's two words for each lane's counter (first, second). The key's low word comes first."""
    halves = key, builder.lshr(key, key.type(32))
    low, high = (Vector.spread(builder, builder.trunc(half, WORD), first.value.type.count) for half in halves)
    keys = low, high, low ^ high ^ PARITY_WORD
    a = first + low
    b = second + high
    for done in range(1, rounds + 1):
        rotation = ROTATIONS[(done - 1) % 8]
        a = a + b
        b = (b << rotation | b >> 32 - rotation) ^ a
        if done % 4 == 0:
            a = a + keys[done // 4 % 3]
            b = b + (keys[(done // 4 + 1) % 3] + done // 4)
    return a, b


def _block(builder: Any, key: Any, number: Any, rounds: int) -> tuple[Vector, Vector]:
    counters = (Vector.spread(builder, builder.trunc(number, WORD), BLOCK) * BLOCK).counting()
    return _threefry(builder, key, counters, counters & 0, rounds)


def _normal_pair(word: Vector) -> tuple[Vector, Vector]:
    """Box-Muller on a word's two halves, with polynomials that are good to 2e-4 in place of log, sin and cos."""
    # The low half plus ½ is 2^(exponent − 1) times a mantissa in [√½, √2).
    shifted = (word << 1 & 0x1FFFE | 1).number().bits() + (2**32 - ROOT_HALF)
    exponent = (shifted >> 23).number()
    rest = ((shifted & 0x7FFFFF) + ROOT_HALF).bits() + -1.0
    square = rest * rest.polynomial(-1.9999342, 0.99888249, -0.67264895, 0.54220634, -0.35442572)
    length = (square + (exponent + -17.0) * (-2 * math.log(2))).sqrt()
    # The top 15 bits give an angle within half a turn, and the next one mirrors it.
    angle = (word & 0xFFFE0000 | 0x10000).number() * 2.0**-31
    cosine = (angle * angle).polynomial(0.99999324, -1.2334836, 0.25257798, -0.019094246)
    sine = angle * (angle * angle).polynomial(1.5706585, -0.64346713, 0.072944123)
    return ((length * cosine).bits() ^ word << 15 & _SIGN).bits(), length * sine


@written(types.int64)
def word_pair(builder: Any, key: Any, first: Any, second: Any) -> Any:
    """The two words for the counter (first, second), joined low word first."""
    counter = (Vector.spread(builder, builder.trunc(part, WORD), 1) for part in (first, second))
    words = _threefry(builder, key, next(counter), next(counter), ROUNDS)
    low, high = (builder.zext(word.lane(0), INDEX) for word in words)
    return builder.or_(low, builder.shl(high, INDEX(32)))


def _write_words(rounds: int, builder: Any, key: Any, number: Any, start: Any, out: Matrix) -> None:
    """A block's first words and then its second, from out[start] on."""
    for half, words in enumerate(_block(builder, key, number, rounds)):
        words.store(out.data, builder.add(start, INDEX(half * BLOCK)))


words_for_signs = written()(partial(_write_words, ROUNDS))
words_for_normals = written()(partial(_write_words, NORMAL_ROUNDS))


@written()
def words_to_normals(builder: Any, start: Any, out: Matrix) -> None:
    """Replace the words from out[start] on with cosine parts, and write their sine parts 2 BLOCK further."""
    words = Vector.spread(builder, WORD(0), WORDS_AT_ONCE).loaded(out.data, start)
    for half, normals in enumerate(_normal_pair(words)):
        normals.store(out.data, builder.add(start, INDEX(2 * half * BLOCK)))


@written()
def word_to_signs(builder: Any, place: Any, start: Any, out: Matrix) -> None:
    """From out[start] on, write −1 for each set bit of the word at out[place], and +1 for each other."""
    word = Vector.spread(builder, builder.bitcast(builder.load(builder.gep(out.data, [place])), WORD), 32)
    (word >> (word & 0).counting() << 31 | _ONE).store(out.data, start)
