"""Random streams from Threefry-2x32-20 (Salmon et al. 2011), written so that they vectorise.

A key names one stream, and `subkey` derives the stream of one (round, purpose, number).
"""

import hashlib
import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import inlined, kernel

DIRECTION, BATCH, NOISE, PRIORITY = 1, 2, 3, 4

u32, i32, f32 = np.uint32, np.int32, np.float32


def key_of(*parts: object) -> int:
    """A 64-bit key for a seed and the names that go with it."""
    text = "\x1f".join([str(part) for part in parts]).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little", signed=True)


def generator(*parts: object) -> np.random.Generator:
    """A Philox generator, for the draws that no hot loop makes."""
    return np.random.Generator(np.random.Philox(key_of(*parts) % 2**64))


def _reinterpreter(source: Any, target: Any) -> Any:
    def typer(context: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate

    return intrinsic(typer)


_bits_of = _reinterpreter(types.float32, types.uint32)
_float_of = _reinterpreter(types.uint32, types.float32)


# Numba widens integers to 64 bits; each cast back lets LLVM use 32-bit lanes.
@inlined
def _mix(a: Any, b: Any, turn: int) -> tuple[Any, Any]:
    a = u32(a + b)
    return a, u32(u32(u32(b << u32(turn)) | u32(b >> u32(32 - turn))) ^ a)


@inlined
def _four_rounds(a: Any, b: Any, turns: tuple[int, int, int, int], k0: Any, k1: Any, count: int) -> tuple[Any, Any]:
    a, b = _mix(a, b, turns[0])
    a, b = _mix(a, b, turns[1])
    a, b = _mix(a, b, turns[2])
    a, b = _mix(a, b, turns[3])
    return u32(a + k0), u32(b + u32(k1 + u32(count)))


@inlined
def threefry(key: int, first: Any, second: Any) -> tuple[Any, Any]:
    """Two random words for the counter (first, second). The key's low word comes first."""
    k0, k1 = u32(key), u32(key >> 32)
    k2 = u32(k0 ^ k1 ^ u32(0x1BD11BDA))
    a, b = u32(u32(first) + k0), u32(u32(second) + k1)
    a, b = _four_rounds(a, b, (13, 15, 26, 6), k1, k2, 1)
    a, b = _four_rounds(a, b, (17, 29, 16, 24), k2, k0, 2)
    a, b = _four_rounds(a, b, (13, 15, 26, 6), k0, k1, 3)
    a, b = _four_rounds(a, b, (17, 29, 16, 24), k1, k2, 4)
    return _four_rounds(a, b, (13, 15, 26, 6), k2, k0, 5)


@inlined
def _joined(low: Any, high: Any) -> Any:
    return np.int64(low) | (np.int64(high) << 32)


@kernel
def subkey(key: int, round: int, purpose: int, number: int) -> int:
    low, high = threefry(key, round, purpose)
    low, high = threefry(_joined(low, high), number, number >> 32)
    return _joined(low, high)


@inlined
def _normal_pair(a: Any, b: Any) -> tuple[Any, Any]:
    """Box-Muller, with series in place of the calls to log, sin and cos that would stop vectorising."""
    bits = _bits_of(f32(i32(u32(a >> u32(1)) | u32(1))))
    # Split the uniform into 2^exponent times a mantissa in [√½, √2).
    shifted = u32(bits - u32(0x3F3504F3))
    exponent = f32(i32(u32(shifted >> u32(23)))) - f32(31)
    mantissa = _float_of(u32(u32(shifted & u32(0x7FFFFF)) + u32(0x3F3504F3)))
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    s2 = s * s
    log_mantissa = s * (f32(2) + s2 * (f32(2 / 3) + s2 * (f32(2 / 5) + s2 * f32(2 / 7))))
    length = np.sqrt(abs(f32(-2) * (exponent * f32(math.log(2)) + log_mantissa)))

    # Half a turn from the high bits; the lowest bit mirrors it.
    t = f32(i32(b)) * f32(math.pi / 2**32)
    t2 = t * t
    sine = f32(1 / 362880) - t2 * f32(1 / 39916800)
    sine = t * (f32(1) + t2 * (f32(-1 / 6) + t2 * (f32(1 / 120) + t2 * (f32(-1 / 5040) + t2 * sine))))
    cosine = f32(1 / 40320) - t2 * f32(1 / 3628800)
    cosine = f32(1) + t2 * (f32(-1 / 2) + t2 * (f32(1 / 24) + t2 * (f32(-1 / 720) + t2 * cosine)))
    return _float_of(u32(_bits_of(length * cosine) ^ u32(b << u32(31)))), length * sine


@inlined
def padded(size: int) -> int:
    """Room for a direction: whole vectors, so that no slow scalar loop mops up a remainder."""
    return (size + 63) // 64 * 64


@kernel
def fill_normals(key: int, out: Array) -> None:
    half = out.size // 2
    first, second = out[:half], out[half:]
    # Two short loops overlap their iterations better than one long one, and take half its time.
    for i in range(half):
        a, b = threefry(key, i, 0)
        first[i], second[i] = _float_of(a), _float_of(b)
    for i in range(half):
        first[i], second[i] = _normal_pair(_bits_of(first[i]), _bits_of(second[i]))


@kernel
def fill_signs(key: int, out: Array) -> None:
    for i in range(out.size // 64):
        a, b = threefry(key, i, 0)
        block = out[64 * i : 64 * i + 64]
        for bit in range(32):
            block[bit] = f32(1) - f32(2) * f32(i32(u32(a >> u32(bit)) & u32(1)))
            block[32 + bit] = f32(1) - f32(2) * f32(i32(u32(b >> u32(bit)) & u32(1)))


@kernel
def fill_direction(key: int, round: int, number: int, signs: bool, out: Array) -> None:
    """Normals or signs, not yet scaled, into a `padded` float32 array."""
    stream = subkey(key, round, DIRECTION, number)
    if signs:
        fill_signs(stream, out)
    else:
        fill_normals(stream, out)


@kernel
def direction(key: int, round: int, number: int, signs: bool, size: int, radius: float) -> Array:
    raw = np.empty(padded(size), f32)
    fill_direction(key, round, number, signs, raw)
    out = np.empty(size)
    squares = 0.0
    for i in range(size):
        # A normal is exactly zero once in 2^31 draws, which in one dimension leaves no direction.
        out[i] = raw[i] if raw[i] != 0 else 1e-30
        squares += out[i] * out[i]
    scale = radius / math.sqrt(squares)
    for i in range(size):
        out[i] *= scale
    return out


@kernel
def fill_batch(key: int, round: int, number: int, held: int, out: Array) -> None:
    """Positions among `held` rows: all of them if `out` has room, or else drawn with replacement."""
    stream = subkey(key, round, BATCH, number)
    for i in range(out.size):
        word, _ = threefry(stream, i, 0)
        out[i] = i if held <= out.size else (np.int64(word) * held) >> 32


@kernel
def uniforms(key: int, numbers: Array) -> Array:
    """One uniform in (0, 1) for each number, whichever others come with it."""
    stream = subkey(key, 0, PRIORITY, 0)
    out = np.empty(numbers.size)
    for i in range(numbers.size):
        word, _ = threefry(stream, numbers[i], numbers[i] >> 32)
        out[i] = (word + 0.5) / 2.0**32
    return out
