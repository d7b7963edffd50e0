"""One row's pass through a network at many points at once. Each matrix here has a column for each point.

The columns are padded to whole vectors, so nothing is masked or summed across lanes.
"""

import math
from collections.abc import Callable
from typing import Any

from numba.core import cgutils

from frugalfed.kernels.simd import FLOAT, INDEX, LANES, Matrix, Register, Span, Vector, written
from frugalfed.kernels.vectors import exp_of, log_of

# So many sums stay in the registers.
_UNITS_AT_ONCE = 10


def _entry(builder: Any, data: Any, index: Any) -> Vector:
    """One float, in every lane."""
    return Vector.spread(builder, builder.load(builder.gep(data, [index])), LANES)


def _each_vector(builder: Any, width: Any, body: Callable[[Span], None]) -> None:
    with cgutils.for_range_slice(builder, INDEX(0), width, INDEX(LANES)) as (start, _):
        body(Span(builder, start))


@written()
def move_outputs(builder: Any, out: Matrix, unmoved: Matrix, shifts: Matrix, reach: Matrix) -> None:
    """out[unit, point] = unmoved[unit] + shifts[unit, point] × reach[point]"""

    def body(span: Span) -> None:
        factor = span.load(reach.data)
        with cgutils.for_range(builder, out.rows) as unit:
            value = _entry(builder, unmoved.data, unit.index)
            span.store(out.row(unit.index), value + span.load(shifts.row(unit.index)) * factor)

    _each_vector(builder, out.width, body)


@written()
def moved_layer(builder: Any, out: Matrix, weights: Matrix, biases: Matrix, signs: Matrix, inputs: Matrix) -> None:
    """out[unit, point] = biases[unit] + Σ weights[unit, i] × inputs[i, point] + signs[unit, point] × reach[point]

    After the units' rows, `signs` has one for each input, and the reach is the sum of those times the inputs. A further
    row is the bias's, whose input is 1.
    """
    bias_row = builder.add(out.rows, inputs.rows)

    def tile(span: Span, first: Any) -> None:
        units = out.numbers(first, _UNITS_AT_ONCE)
        sums = [Register(_entry(builder, biases.data, unit)) for unit in units]
        reach = Register(Vector.spread(builder, FLOAT(0), LANES))
        with builder.if_then(builder.icmp_signed(">", signs.rows, bias_row)):
            reach.set(span.load(signs.row(bias_row)))
        with cgutils.for_range(builder, inputs.rows) as i:
            value = span.load(inputs.row(i.index))
            reach.set(reach.get() + span.load(signs.row(builder.add(out.rows, i.index))) * value)
            for unit, total in zip(units, sums, strict=True):
                total.set(total.get() + _entry(builder, weights.row(unit), i.index) * value)
        for unit, total in zip(units, sums, strict=True):
            span.store(out.row(unit), total.get() + span.load(signs.row(unit)) * reach.get())

    def body(span: Span) -> None:
        with cgutils.for_range_slice(builder, INDEX(0), out.rows, INDEX(_UNITS_AT_ONCE)) as (first, _):
            tile(span, first)

    _each_vector(builder, out.width, body)


@written()
def cross_entropies(builder: Any, losses: Matrix, outputs: Matrix, label: Any) -> None:
    """Each point's softmax loss for this label."""

    def body(span: Span) -> None:
        largest = Register(Vector.spread(builder, FLOAT(-math.inf), LANES))
        with cgutils.for_range(builder, outputs.rows) as unit:
            largest.set(largest.get().larger(span.load(outputs.row(unit.index))))
        top = largest.get()
        mass = Register(Vector.spread(builder, FLOAT(0), LANES))
        with cgutils.for_range(builder, outputs.rows) as unit:
            mass.set(mass.get() + exp_of(span.load(outputs.row(unit.index)) - top))
        span.store(losses.data, log_of(mass.get()) + (top - span.load(outputs.row(label))))

    _each_vector(builder, outputs.width, body)
