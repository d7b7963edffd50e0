"""Loops over one vector of floats, at the full width of the processor's registers."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import kernel
from frugalfed.kernels.simd import (
    FLOAT,
    INDEX,
    LANES,
    WORD,
    Matrix,
    Register,
    Span,
    Vector,
    each_span,
    folded,
    smaller,
    written,
)

CACHE_LINE = 64
# Adding this to a float rounds it to a whole number, which its last bits then hold.
_ROUNDER = 1.5 * 2**23
# The bits of √½ as a float32.
ROOT_HALF = 0x3F3504F3


@written()
def prefetch(builder: Any, addresses: Matrix, part: Any, each: Any) -> None:
    """Prefetch one part of the addresses, with `each` to a part. Asking for a few at a time does not stall a loop."""
    pointer = ir.IntType(8).as_pointer()
    start = builder.mul(part, each)
    shape = ir.FunctionType(ir.VoidType(), [pointer, WORD, WORD, WORD])
    function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
    stop = smaller(builder, builder.add(start, each), addresses.size)
    with cgutils.for_range_slice(builder, start, stop, INDEX(1)) as (i, _):
        address = builder.inttoptr(builder.load(builder.gep(addresses.data, [i])), pointer)
        # For reading, into the second-level cache, as data.
        builder.call(function, [address, WORD(0), WORD(2), WORD(1)])


@written(types.float32)
def dot(builder: Any, a: Matrix, b: Matrix) -> Any:
    """The dot product, over the length of `a`."""
    total = Register(Vector.spread(builder, FLOAT(0), 4 * LANES))
    each_span(builder, a.size, lambda span: total.set(total.get() + span.load(a.data) * span.load(b.data)), 4 * LANES)
    return folded([total.get()])[0]


@written()
def add_scaled(builder: Any, out: Matrix, base: Matrix, scale: Any, change: Matrix) -> None:
    """out = base + scale × change, over the length of `base`."""
    factor = Vector.spread(builder, scale, LANES)
    each_span(
        builder, base.size, lambda span: span.store(out.data, span.load(base.data) + factor * span.load(change.data))
    )


@written()
def clear(builder: Any, out: Matrix) -> None:
    """Set every entry to zero."""
    zeros = Vector.spread(builder, FLOAT(0), LANES)
    each_span(builder, out.size, lambda span: span.store(out.data, zeros))


@written()
def copy_row(builder: Any, target: Matrix, row: Any, source: Matrix, source_row: Any) -> None:
    """Copy a row of `source` into a row of `target`. A vector counts as one row."""
    each_span(builder, source.width, lambda span: span.store(target.row(row), span.load(source.row(source_row))))


@written()
def copy_range(builder: Any, target: Matrix, start: Any, source: Matrix, source_start: Any, length: Any) -> None:
    """Copy `length` floats of `source` from `source_start` on, into `target` from `start` on."""
    to = builder.gep(target.data, [start])
    origin = builder.gep(source.data, [source_start])
    each_span(builder, length, lambda span: span.store(to, span.load(origin)))


@written()
def rectify(builder: Any, values: Matrix) -> None:
    """Replace each negative entry by zero."""
    zeros = Vector.spread(builder, FLOAT(0), LANES)
    # Without the addition LLVM makes this a masked store, which some processors do slowly.
    each_span(builder, values.size, lambda span: span.store(values.data, span.load(values.data).larger(zeros) + 0.0))


def exp_of(x: Vector) -> Vector:
    """eˣ for x ≤ 0, to a float's precision. It stops at e⁻⁶⁰, since products with less would be slow subnormals."""
    x = x.larger(Vector.spread(x.builder, FLOAT(-60), LANES))
    rounded = x * (1 / math.log(2)) + _ROUNDER
    whole = rounded - _ROUNDER
    rest = x - whole * 0.693359375 - whole * (math.log(2) - 0.693359375)
    return rest.polynomial(*(1 / math.factorial(k) for k in range(8))) * (rounded.bits() + 127 << 23).bits()


def log_of(x: Vector) -> Vector:
    """log x for x ≥ 1, to a float's precision. A NaN stays."""
    # x is 2^exponent times a mantissa m in [√½, √2), and log m = 2 atanh((m − 1) / (m + 1)).
    shifted = x.bits() - ROOT_HALF
    mantissa = ((shifted & 0x7FFFFF) + ROOT_HALF).bits()
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    rest = ratio * (ratio * ratio).polynomial(*(2 / k for k in range(1, 10, 2)))
    return rest + (shifted >> 23).number() * math.log(2) + x * 0.0


@written(types.UniTuple(types.float32, 2))
def exponentiate(builder: Any, matrix: Matrix, row: Any) -> tuple[Any, Any]:
    """Replace a row by exp(row − its largest). Returns that largest, and the new row's sum."""
    data = matrix.row(row)
    largest = Register(Vector.spread(builder, FLOAT(-math.inf), LANES))
    each_span(builder, matrix.width, lambda span: largest.set(largest.get().larger(span.load(data, -math.inf))))
    (top,) = folded([largest.get()], Vector.larger)
    total = Register(Vector.spread(builder, FLOAT(0), LANES))

    def body(span: Span) -> None:
        shares = exp_of(span.load(data, -math.inf) - Vector.spread(builder, top, LANES))
        span.store(data, shares)
        total.set(total.get() + shares)

    each_span(builder, matrix.width, body)
    return top, folded([total.get()])[0]


@kernel
def aligned(size: int) -> Array:
    """An empty float32 array that starts on a cache line. Vector loads that straddle two lines cost double."""
    room = np.empty(size + 16, np.float32)
    skip = (-np.int64(room.ctypes.data) % CACHE_LINE) // 4
    return room[skip : skip + size]
