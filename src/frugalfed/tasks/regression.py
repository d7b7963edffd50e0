"""Predict a number."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from frugalfed.core.types import Array, Metrics, Payload
from frugalfed.data.schema import Schema
from frugalfed.kernels.layouts import SQUARED
from frugalfed.tasks import influence
from frugalfed.tasks.base import LEAST_GAIN, Task
from frugalfed.tasks.context import Context
from frugalfed.tasks.influence import Influenced
from frugalfed.tasks.intervals import Figure, as_metrics, mean_interval

# Under privacy, a row's squared error counts up to this many times the label's variance.
_WORST_ERROR = 4.0


@dataclass(frozen=True)
class Regression(Task):
    """The task of predicting a number, with half the squared error as its loss.

    Labels and answers are standardised. A subclass can go between those and the user's units with `in_units` and
    `standardised`. If its output is not the answer itself, it also defines `answers`.
    """

    reads: ClassVar[str] = "regress"
    metric: ClassVar[str] = "rmse"
    grouped_figures: ClassVar[tuple[str, ...]] = ("rmse", "mae")

    def in_units(self, labels: Array) -> Array:
        return labels.astype(np.float64) * self.schema.label.scale + self.schema.label.mean

    def standardised(self, values: Array) -> Array:
        return (values - self.schema.label.mean) / self.schema.label.scale

    @property
    def outputs(self) -> int:
        return 1

    @cached_property
    def code(self) -> int | None:
        return None if self._overrides(Regression, "losses", "slopes") else SQUARED

    def losses(self, outputs: Array, labels: Array) -> Array:
        return (outputs[:, 0].astype(np.float64) - labels) ** 2 / 2

    def slopes(self, outputs: Array, labels: Array) -> Array:
        return (outputs[:, 0].astype(np.float64) - labels)[:, None].astype(outputs.dtype)

    @property
    def loss_unit(self) -> float:
        return 1.0 if self.has_own_loss else 2 * self.schema.label.scale**2

    def targets(self, labels: Array) -> Array:
        return labels

    def answers(self, outputs: Array) -> Array:
        return outputs[:, 0]

    def predictions(self, outputs: Array) -> Array:
        return self.in_units(self.answers(outputs))

    @property
    def has_usual_answers(self) -> bool:
        return not self._overrides(Regression, "answers")

    def linear_scores(self, weights: Array, biases: Array) -> dict[str, tuple[Array, float]]:
        label = self.schema.label
        if not self.has_usual_answers:
            return {label.name: (weights[0], float(biases[0]))}
        return {label.name: (weights[0] * label.scale, float(biases[0]) * label.scale + label.mean)}

    def last_layer_from(self, weights: Array, biases: Array, earlier: Schema) -> tuple[Array, Array]:
        if not self.has_usual_answers:
            return weights, biases
        label = self.schema.label
        factor = earlier.label.scale / label.scale
        return weights * factor, biases * factor + (earlier.label.mean - label.mean) / label.scale

    def marked(self, outputs: Array, labels: Array) -> tuple[Array, Array]:
        """A row's mark is its squared error, in the user's units."""
        errors = (self.answers(outputs).astype(np.float64) - labels) * self.schema.label.scale
        return np.zeros(len(labels), np.int64), errors**2

    def figure_of_mean(self, mean: float) -> float:
        return mean**0.5

    def marks_as_shares(self, marks: Array) -> Array:
        return np.minimum(marks / self.schema.label.scale**2 / _WORST_ERROR, 1)

    def figure_of_share(self, share: float) -> float:
        return math.sqrt(share * _WORST_ERROR) * self.schema.label.scale

    def judging_sums(self, outputs: Array, labels: Array, marked_sums: Payload, min_count: int | None) -> Payload:
        labels = labels.astype(np.float64)
        errors = abs(self.answers(outputs) - labels)
        parts = (np.ones(len(labels)), errors, errors**2, errors**4, labels, abs(labels), labels**2)
        return {"errors": np.sum(parts, axis=1)}

    def influenced(self, outputs: Array, labels: Array, fewest: int) -> dict[str, Influenced]:
        errors = abs(self.answers(outputs).astype(np.float64) - labels) * self.schema.label.scale
        figures = {"rmse": influence.of_root_mean(errors**2), "mae": influence.of_mean(errors)}
        return super().influenced(outputs, labels, fewest) | figures

    def context_sums(self, outputs: Array, labels: Array, min_count: int, context: Context) -> Payload:
        sums = super().context_sums(outputs, labels, min_count, context)
        if context.previous is not None:
            changes = abs(context.previous.astype(np.float64) - labels)
            sums["changes"] = np.array([len(changes), changes.sum(), changes @ changes])
        return sums

    def sum_shapes(self) -> dict[str, tuple[int, ...]]:
        return super().sum_shapes() | {"errors": (7,), "changes": (3,)}

    def judged(self, sums: Payload) -> Metrics:
        if "errors" not in sums:
            return as_metrics(())
        figures = as_metrics(self._figures(sums, self.design_effects(sums)))
        if "changes" in sums and sums["changes"][0]:
            figures["last_time"] = self._last_time(sums["changes"], figures)
        return figures

    def _last_time(self, changes: Array, figures: Metrics) -> Metrics:
        """The figures of always answering with the label that came before."""
        rows, absolute, squares = changes.tolist()
        scale = self.schema.label.scale
        last_time = {"rmse": scale * math.sqrt(squares / rows), "mae": scale * absolute / rows}
        if "r2" in figures:
            variance = figures["constant"]["rmse"] ** 2 / (1 - figures["constant"]["r2"])
            last_time["r2"] = 1 - last_time["rmse"] ** 2 / variance
        return last_time

    def _figures(self, sums: Payload, effects: Mapping[str, float]) -> Iterator[Figure]:
        """The constant answer is the training rows' mean, which is 0 in these units."""
        scale = self.schema.label.scale
        rows, absolute, squares, fourth, labels, absolute_labels, label_squares = sums["errors"].tolist()
        low, high = mean_interval(rows, squares, fourth, effects["rmse"])
        rmse = scale * math.sqrt(squares / rows)
        constant = scale * math.sqrt(label_squares / rows)
        yield Figure("rmse", rmse, [scale * math.sqrt(low), scale * math.sqrt(high)], constant)
        interval = [scale * end for end in mean_interval(rows, absolute, squares, effects["mae"])]
        yield Figure("mae", scale * absolute / rows, interval, scale * absolute_labels / rows)
        spread = label_squares - labels**2 / rows
        if spread > 1e-12 * label_squares:
            interval = [1 - rows * end / spread for end in (high, low)]
            yield Figure("r2", 1 - squares / spread, interval, 1 - label_squares / spread)

    def poor_scores(self, figures: Metrics) -> str | None:
        constant = figures["constant"]["rmse"]
        if figures["rmse"] ** 2 > (1 - LEAST_GAIN) * constant**2:
            return f"its test RMSE is {figures['rmse']:.4g}, and the mean's {constant:.4g}"
        return None

    def other_doubt(self, figures: Metrics) -> str | None:
        if "last_time" in figures and figures["rmse"] ** 2 > (1 - LEAST_GAIN) * figures["last_time"]["rmse"] ** 2:
            return (
                "The model is little or no better than answering the same as last time: its test RMSE is "
                f"{figures['rmse']:.4g}, against {figures['last_time']['rmse']:.4g}. If the last value will be known "
                "when you predict, add it as a column."
            )
        return None
