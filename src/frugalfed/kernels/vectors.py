"""Small vector loops."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import inner, kernel

f32 = np.float32
CACHE_LINE = 64


def _prefetch_typer(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        # For reading, into the second-level cache, as data.
        builder.call(function, [builder.inttoptr(arguments[0], pointer), word(0), word(2), word(1)])

    return types.void(types.int64), generate


_prefetch = intrinsic(_prefetch_typer)


@inner
def prefetch(addresses: Array, part: int, each: int) -> None:
    """Ask for one part of the addresses. A loop that asks for a few at a time is not held up by them."""
    for i in range(part * each, min((part + 1) * each, addresses.size)):
        _prefetch(addresses[i])


@inner
def dot(a: Array, b: Array) -> float:
    total = f32(0)
    for i in range(a.size):
        total += a[i] * b[i]
    return total  # type: ignore[return-value]


@inner
def add_scaled(target: Array, scale: float, source: Array) -> None:
    factor = f32(scale)
    for i in range(target.size):
        target[i] += factor * source[i]


@inner
def copy_into(target: Array, source: Array) -> None:
    # Slice assignment checks for overlap and does not vectorise.
    for i in range(target.size):
        target[i] = source[i]


@inner
def add_deviation(total: Array, weight: float, values: Array, base: Array) -> None:
    for i in range(total.size):
        total[i] += weight * (np.float64(values[i]) - np.float64(base[i]))


@kernel
def aligned(size: int) -> Array:
    # Vector loads that straddle cache lines cost double.
    room = np.empty(size + 16, f32)
    skip = (-np.int64(room.ctypes.data) % CACHE_LINE) // 4
    return room[skip : skip + size]
