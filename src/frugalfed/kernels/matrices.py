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
_UNITS = 4
_TALL = 4 if LANES == 16 else 3


def _write_dots(tall: int, builder: Any, rows: Matrix, row: Any, weights: Matrix, unit: Any, out: Matrix) -> None:
    """Write one tile of `product`: `tall` rows from `row` on, by `_UNITS` units from `unit` on."""
    numbers = rows.numbers(row, tall)
    units = weights.numbers(unit, _UNITS)
    sums = {(r, u): Register(Vector.spread(builder, FLOAT(0), LANES)) for r in range(tall) for u in range(_UNITS)}
    lefts = list(map(rows.row, numbers))
    rights = list(map(weights.row, units))

    def body(span: Span) -> None:
        left = list(map(span.load, lefts))
        right = list(map(span.load, rights))
        for u in range(_UNITS):
            for r in range(tall):
                sums[r, u].set(sums[r, u].get() + left[r] * right[u])

    each_span(builder, rows.width, body)
    totals = folded([register.get() for register in sums.values()])
    for (r, u), total in zip(sums, totals, strict=True):
        builder.store(total, builder.gep(out.row(numbers[r]), [units[u]]))


def _write_sums(
    wide: int, builder: Any, target: Matrix, row: Any, column: Any, left: Matrix, down: Any, along: Any, right: Matrix
) -> None:
    """Write one tile of `add_product`. Entry (i, k) of the left factor is at i × `down` + k × `along`."""
    numbers = target.numbers(row, _UNITS)
    end = target.width if wide == 1 else None
    spans = [Span(builder, builder.add(column, INDEX(k * LANES)), end) for k in range(wide)]
    sums = [[Register(span.load(target.row(number))) for span in spans] for number in numbers]
    with cgutils.for_range(builder, right.rows) as loop:
        values = [span.load(right.row(loop.index)) for span in spans]
        for number, row_sums in zip(numbers, sums, strict=True):
            place = builder.add(builder.mul(number, down), builder.mul(loop.index, along))
            factor = Vector.spread(builder, builder.load(builder.gep(left.data, [place])), LANES)
            for total, value in zip(row_sums, values, strict=True):
                total.set(total.get() + factor * value)
    for number, row_sums in zip(numbers, sums, strict=True):
        for span, total in zip(spans, row_sums, strict=True):
            span.store(target.row(number), total.get())


_tall_dots = written()(partial(_write_dots, _TALL))
_row_dots = written()(partial(_write_dots, 1))
_wide_sums = written()(partial(_write_sums, _TALL))
_narrow_sums = written()(partial(_write_sums, 1))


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
    down = 1 if transposed else left.shape[1]
    along = count if transposed else 1
    whole = width - width % (_TALL * LANES)
    tile = 0
    each = ahead.size // (whole // (_TALL * LANES) * (count // _UNITS) + 1) + 1
    for column in range(0, whole, _TALL * LANES):
        for row in range(0, count, _UNITS):
            prefetch(ahead, tile, each)
            _wide_sums(target, row, column, left, down, along, right)
            tile += 1
    for column in range(whole, width, LANES):
        for row in range(0, count, _UNITS):
            _narrow_sums(target, row, column, left, down, along, right)
