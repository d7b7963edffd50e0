"""One row's pass through a network at many points at once. Each matrix here has a column for each point.

The columns are padded to whole vectors, so nothing is masked or summed across lanes.
"""

import math
from collections.abc import Callable
from typing import Any

from numba.core import cgutils

from frugalfed.kernels.simd import FLOAT, INDEX, LANES, Matrix, Register, Span, Vector, written
from frugalfed.kernels.vectors import exp_of, log_of


def _each_vector(builder: Any, width: Any, body: Callable[[Span], None]) -> None:
    with cgutils.for_range_slice(builder, INDEX(0), width, INDEX(LANES)) as (start, _):
        body(Span(builder, start))


@written()
def move_outputs(builder: Any, out: Matrix, unmoved: Matrix, shifts: Matrix, reach: Matrix) -> None:
    """out[unit, point] = unmoved[unit] + shifts[unit, point] × reach[point]"""

    def body(span: Span) -> None:
        factor = span.load(reach.data)
        with cgutils.for_range(builder, out.rows) as unit:
            value = Vector.spread(builder, builder.load(builder.gep(unmoved.data, [unit.index])), LANES)
            span.store(out.row(unit.index), value + span.load(shifts.row(unit.index)) * factor)

    _each_vector(builder, out.width, body)


@written()
def find_reach(builder: Any, reach: Matrix, signs: Matrix, inputs: Matrix) -> None:
    """reach[point] = Σ signs[i, point] × inputs[i, point]. A further row of `signs` is the bias's, whose input is 1."""

    def body(span: Span) -> None:
        total = Register(Vector.spread(builder, FLOAT(0), LANES))
        with cgutils.for_range(builder, inputs.rows) as i:
            total.set(total.get() + span.load(signs.row(i.index)) * span.load(inputs.row(i.index)))
        with builder.if_then(builder.icmp_signed(">", signs.rows, inputs.rows)):
            total.set(total.get() + span.load(signs.row(inputs.rows)))
        span.store(reach.data, total.get())

    _each_vector(builder, inputs.width, body)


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
