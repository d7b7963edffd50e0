"""A user's formula behind the `Network` protocol."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from frugalfed.core.errors import SettingError
from frugalfed.core.notices import some_of
from frugalfed.core.seeds import generator
from frugalfed.core.types import Array
from frugalfed.core.user_functions import check_rows_apart, digest_of_values, one_number_a_row
from frugalfed.data.raw_columns import RawColumns
from frugalfed.data.schema import Number, Schema
from frugalfed.data.units import precision
from frugalfed.models.values_only import ValuesOnlyNetwork
from frugalfed.tasks.regression import Regression
from frugalfed.tasks.usual import usual_task

_REFERENCE_ROWS = 256
_TRIED_ROWS = 4096
# Directions are shaped only for so many parameters, since that takes two calls for each.
_MOST_SHAPED = 100
# For a loss of 1. As in Levenberg–Marquardt, it keeps steps short while the fit is poor.
_DAMPING = 2.0
_LEAST_DAMPING = 1e-4
_NUDGE = 1e-4


class Bound(NamedTuple):
    """One parameter's name and limits, and whether it matters by its ratios."""

    name: str
    low: float
    high: float
    log: bool


class FormulaNetwork(ValuesOnlyNetwork):
    """Predicts a number by a function of named parameters and columns.

    A parameter goes from its low to its high bound as w goes from −1 to 1. Beyond those it turns back, so a method
    need not know of the bounds.
    """

    def __init__(self, function: Callable[..., Any], bounds: Sequence[Bound], schema: Schema) -> None:
        self.head = usual_task(schema)
        if type(self.head) is not Regression:
            raise SettingError(
                "model",
                f"is a formula, which predicts a number. Read the label {schema.label.name!r} with task='regress'.",
            )
        self._function = function
        self._bounds = bounds
        self._schema = schema
        self._log = np.array([bound.log for bound in bounds])
        self._limits = np.array([(bound.low, bound.high) for bound in bounds]).T
        self._ends = np.where(self._log, np.log(np.where(self._log, self._limits, 1)), self._limits)
        self.size = len(bounds)
        self.buffers = {}
        # The middle may be a special point, at which some parameters do not matter.
        self._trial_point = generator("trial of a formula").uniform(-0.2, 0.2, self.size)
        rows = self._reference_rows
        check_rows_apart("model", lambda picked: self.outputs(self._trial_point, rows[picked])[:, 0], len(rows))

    def initial(self, seed: int) -> Array:
        return np.zeros(self.size, np.float32)

    def named_parameters(self, w: Array) -> dict[str, float]:
        low, high = self._ends
        values = low + (high - low) * abs((w.astype(np.float64) + 3) % 4 - 2) / 2
        values = np.where(self._log, np.exp(values * self._log), values).clip(*self._limits)
        # NumPy's numbers give infinity or NaN where Python's would raise an error.
        return {bound.name: value for bound, value in zip(self._bounds, values, strict=True)}

    def outputs_at(self, points: Sequence[Array] | Array, features: Array) -> Iterator[Array]:
        """The outputs at each of several points. The columns are decoded once."""
        columns = RawColumns(self._schema, features)
        return (self._outputs(w, columns, len(features)) for w in points)

    def _outputs(self, w: Array, columns: RawColumns, rows: int) -> Array:
        predicted = one_number_a_row("model", self._function, rows, self.named_parameters(w), columns)
        return ((predicted - self._schema.label.mean) / self._schema.label.scale)[:, None]

    def outputs(self, w: Array, features: Array) -> Array:
        return next(self.outputs_at([w], features))

    @cached_property
    def _reference_rows(self) -> Array:
        """Made-up rows that follow from the schema alone, so that every party has the same and none shows a row."""
        rng = generator("reference rows")
        rows = np.zeros((_REFERENCE_ROWS, self._schema.width), np.float32)
        for column, block in self._schema.blocks():
            if isinstance(column, Number):
                # A skewed column, such as an age, may end within one deviation of its mean.
                reach = min(1.5, abs(column.mean) / column.scale) if abs(column.mean) > column.scale / 4 else 1.5
                rows[:, block.start] = rng.uniform(-reach, reach, len(rows))
            elif column.width:
                rows[np.arange(len(rows)), rng.integers(block.start, block.stop, len(rows))] = 1
        return rows

    def whitening(self, w: Array, loss: float) -> Array | None:
        """A matrix that makes all directions change the predictions by about as much, near w.

        It is the inverse root of the damped Gauss–Newton matrix on the reference rows, if the schema can give those.
        """
        if self.size > _MOST_SHAPED or not self._schema.encoded:
            return None
        nudges = _NUDGE * np.eye(self.size)
        outputs = np.hstack(list(self.outputs_at(np.vstack([w + nudges, w - nudges]), self._reference_rows)))
        slopes = (outputs[:, : self.size] - outputs[:, self.size :]) / (2 * _NUDGE)
        slopes = slopes[(abs(slopes) < 1e100).all(axis=1)]
        if not len(slopes):
            return None
        curvatures, axes = np.linalg.eigh(slopes.T @ slopes / len(slopes))
        return axes / np.sqrt(np.maximum(curvatures, 0) + max(_DAMPING * loss, _LEAST_DAMPING)) @ axes.T

    def doubts(self, features: Array) -> Iterator[str]:
        columns = RawColumns(self._schema, features)
        if not np.isfinite(self._outputs(self.initial(0), columns, len(features))).all():
            yield "The formula has no value for some rows in the middle of its bounds, where the fit starts."
        first, *nudged = self.outputs_at(
            self._trial_point + 0.3 * np.eye(self.size + 1, self.size, -1),
            features[:: len(features) // _TRIED_ROWS + 1],
        )
        free = [
            (bound.name, outputs) for bound, outputs in zip(self._bounds, nudged, strict=True) if bound.low < bound.high
        ]
        if idle := [name for name, outputs in free if np.array_equal(outputs, first)]:
            yield f"In a trial, the parameter {some_of(idle)} changed no prediction, so its fit may mean nothing."
        for column, block in columns.used:
            if not isinstance(column, Number):
                continue
            inputs = features[:, block]
            if inputs[:, 1:].any():
                yield f"Column {column.name!r} has blanks, for which the formula gets the mean. That can bias the fit."
            sizes = abs(columns[column.name])
            if np.mean((sizes > 0) & (sizes < 1e3 * precision(inputs[:, 0], column))) > 0.01:
                yield f"Column {column.name!r} spans so much that its small values are rounded. Use encode=False."

    def digest(self) -> str:
        values = self.outputs(self._trial_point, self._reference_rows)[:, 0]
        return hashlib.sha256(f"{self._bounds} {digest_of_values(values)}".encode()).hexdigest()
