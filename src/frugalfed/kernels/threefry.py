"""Threefry-2x32 (Salmon et al. 2011), and normals and signs made from its words, a block at a time."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from frugalfed.kernels.simd import WORD, Vector

# Counters in a block. Each gives two words, and so four normals or 64 signs.
BLOCK = 32
# The usual rounds, and for normals the fewest in which the generator's authors know of no statistical flaw.
ROUNDS, NORMAL_ROUNDS = 20, 13
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_SIGN, _ONE, _ROOT_HALF = 0x80000000, 0x3F800000, 0x3F3504F3


def _threefry(builder: Any, key: Any, first: Vector, second: Vector, rounds: int) -> tuple[Vector, Vector]:
    """The key's low word comes first."""
    halves = key, builder.lshr(key, key.type(32))
    low, high = (Vector.spread(builder, builder.trunc(half, WORD), first.value.type.count) for half in halves)
    keys = low, high, low ^ high ^ 0x1BD11BDA
    a, b = first + low, second + high
    for done in range(1, rounds + 1):
        rotation = _ROTATIONS[(done - 1) % 8]
        a = a + b
        b = (b << rotation | b >> 32 - rotation) ^ a
        if done % 4 == 0:
            a, b = a + keys[done // 4 % 3], b + (keys[(done // 4 + 1) % 3] + done // 4)
    return a, b


def _block(builder: Any, key: Any, number: Any, rounds: int) -> tuple[Vector, Vector]:
    counters = (Vector.spread(builder, builder.trunc(number, WORD), BLOCK) * BLOCK).counting()
    return _threefry(builder, key, counters, counters & 0, rounds)


def _normal_pair(word: Vector) -> tuple[Vector, Vector]:
    """Box-Muller on a word's two halves, with polynomials that are good to 2e-4 in place of log, sin and cos."""
    # The low half plus ½ is 2^(exponent − 1) times a mantissa in [√½, √2).
    shifted = (word << 1 & 0x1FFFE | 1).number().bits() + (2**32 - _ROOT_HALF)
    exponent, rest = (shifted >> 23).number(), ((shifted & 0x7FFFFF) + _ROOT_HALF).bits() + -1.0
    square = rest * rest.polynomial(-1.9999342, 0.99888249, -0.67264895, 0.54220634, -0.35442572)
    length = (square + (exponent + -17.0) * (-2 * math.log(2))).sqrt()
    # The top 15 bits give an angle within half a turn, and the next one mirrors it.
    angle = (word & 0xFFFE0000 | 0x10000).number() * 2.0**-31
    cosine = (angle * angle).polynomial(0.99999324, -1.2334836, 0.25257798, -0.019094246)
    sine = angle * (angle * angle).polynomial(1.5706585, -0.64346713, 0.072944123)
    return ((length * cosine).bits() ^ word << 15 & _SIGN).bits(), length * sine


def _data(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return context.make_array(signature.args[-1])(context, builder, arguments[-1]).data


def _index(builder: Any, number: Any, stride: int, offset: int) -> Any:
    return builder.add(builder.mul(number, number.type(stride)), number.type(offset))


@intrinsic  # type: ignore[untyped-decorator]
def word_pair(typing: Any, key: Any, first: Any, second: Any) -> Any:
    """The two words for the counter (first, second), joined low word first."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = (Vector.spread(builder, builder.trunc(part, WORD), 1) for part in arguments[1:])
        words = _threefry(builder, arguments[0], next(counter), next(counter), ROUNDS)
        low, high = (builder.zext(word.lane(0), ir.IntType(64)) for word in words)
        return builder.or_(low, builder.shl(high, high.type(32)))

    return types.int64(types.int64, types.int64, types.int64), generate


def _word_blocks(rounds: int) -> Any:
    def typer(typing: Any, key: Any, number: Any, start: Any, out: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            for half, words in enumerate(_block(builder, arguments[0], arguments[1], rounds)):
                words.store(
                    _data(context, builder, signature, arguments), _index(builder, arguments[2], 1, half * BLOCK)
                )

        return types.void(types.int64, types.int64, types.int64, out), generate

    return intrinsic(typer)


# (key, number, start, out): write a block's first words and then its second, from out[start] on.
words_for_signs, words_for_normals = _word_blocks(ROUNDS), _word_blocks(NORMAL_ROUNDS)


@intrinsic  # type: ignore[untyped-decorator]
def words_to_normals(typing: Any, start: Any, out: Any) -> Any:
    """Replace the BLOCK words from out[start] on with cosine parts, and write their sine parts 2 BLOCK further."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = _data(context, builder, signature, arguments)
        words = Vector.spread(builder, WORD(0), BLOCK).loaded(data, arguments[0])
        for half, normals in enumerate(_normal_pair(words)):
            normals.store(data, _index(builder, arguments[0], 1, 2 * half * BLOCK))

    return types.void(types.int64, out), generate


@intrinsic  # type: ignore[untyped-decorator]
def word_to_signs(typing: Any, place: Any, start: Any, out: Any) -> Any:
    """From out[start] on, write −1 for each set bit of the word at out[place], and +1 for each other."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = _data(context, builder, signature, arguments)
        word = Vector.spread(builder, builder.bitcast(builder.load(builder.gep(data, [arguments[0]])), WORD), 32)
        (word >> (word & 0).counting() << 31 | _ONE).store(data, arguments[1])

    return types.void(types.int64, types.int64, out), generate
