"""The matrix products of a local step, a tile at a time, with each tile's sums held in registers.

A minibatch is too small to repay BLAS's packing of its inputs.
"""

from functools import partial
from typing import Any

from numba.core import cgutils

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import inner
from frugalfed.kernels.simd import FLOAT, INDEX, LANES, Matrix, Register, Span, Vector, each_span, folded, written
from frugalfed.kernels.vectors import prefetch

# A tile is four units by as many rows, or vectors, as the registers have room for.
_UNITS, _TALL = 4, 4 if LANES == 16 else 3


def _write_dots(tall: int, builder: Any, rows: Matrix, row: Any, weights: Matrix, unit: Any, out: Matrix) -> None:
    numbers, units = rows.numbers(row, tall), weights.numbers(unit, _UNITS)
    sums = {(r, u): Register(Vector.spread(builder, FLOAT(0), LANES)) for r in range(tall) for u in range(_UNITS)}
    lefts, rights = list(map(rows.row, numbers)), list(map(weights.row, units))

    def body(span: Span) -> None:
        left, right = list(map(span.load, lefts)), list(map(span.load, rights))
        for u in range(_UNITS):
            for r in range(tall):
                sums[r, u].set(sums[r, u].get() + left[r] * right[u])

    each_span(builder, rows.width, body)
    for (r, u), total in zip(sums, folded([own.get() for own in sums.values()]), strict=True):
        builder.store(total, builder.gep(out.row(numbers[r]), [units[u]]))


def _write_sums(
    wide: int, builder: Any, target: Matrix, row: Any, column: Any, left: Matrix, down: Any, along: Any, right: Matrix
) -> None:
    """Entry (i, k) of the left factor is at i × `down` + k × `along`."""
    numbers, end = target.numbers(row, _UNITS), target.width if wide == 1 else None
    spans = [Span(builder, builder.add(column, INDEX(k * LANES)), end) for k in range(wide)]
    sums = [[Register(span.load(target.row(number))) for span in spans] for number in numbers]
    with cgutils.for_range(builder, right.rows) as loop:
        values = [span.load(right.row(loop.index)) for span in spans]
        for number, own in zip(numbers, sums, strict=True):
            place = builder.add(builder.mul(number, down), builder.mul(loop.index, along))
            factor = Vector.spread(builder, builder.load(builder.gep(left.data, [place])), LANES)
            for total, value in zip(own, values, strict=True):
                total.set(total.get() + factor * value)
    for number, own in zip(numbers, sums, strict=True):
        for span, total in zip(spans, own, strict=True):
            span.store(target.row(number), total.get())


_tall_dots, _row_dots = (written()(partial(_write_dots, tall)) for tall in (_TALL, 1))
_wide_sums, _narrow_sums = (written()(partial(_write_sums, wide)) for wide in (_TALL, 1))


@inner
def product(rows: Array, weights: Array, out: Array) -> None:
    """out = rows @ weights.T"""
    count = rows.shape[0]
    for unit in range(0, weights.shape[0], _UNITS):
        for row in range(0, count - 1, _TALL):
            _tall_dots(rows, row, weights, unit, out)
        if count % _TALL == 1:
            _row_dots(rows, count - 1, weights, unit, out)


@inner
def add_product(target: Array, left: Array, transposed: bool, right: Array, ahead: Array) -> None:
    """target += left @ right, or left.T @ right. The addresses `ahead` are fetched meanwhile."""
    count, width = target.shape
    down, along = (1, count) if transposed else (left.shape[1], 1)
    whole, tile = width - width % (_TALL * LANES), 0
    each = ahead.size // (whole // (_TALL * LANES) * (count // _UNITS) + 1) + 1
    for column in range(0, whole, _TALL * LANES):
        for row in range(0, count, _UNITS):
            prefetch(ahead, tile, each)
            _wide_sums(target, row, column, left, down, along, right)
            tile += 1
    for column in range(whole, width, LANES):
        for row in range(0, count, _UNITS):
            _narrow_sums(target, row, column, left, down, along, right)
