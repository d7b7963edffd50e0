"""Predict a count."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from frugalfed.core.types import Array, Metrics, Payload
from frugalfed.data.schema import Schema
from frugalfed.tasks import influence
from frugalfed.tasks.base import LEAST_GAIN
from frugalfed.tasks.influence import Influenced
from frugalfed.tasks.intervals import Figure, mean_interval
from frugalfed.tasks.regression import Regression

# Beyond this, e to a model's output would soon overflow.
LARGEST_OUTPUT = 40.0
# Under privacy, a row's deviance counts up to this many times a constant answer's.
_WORST_DEVIANCE = 4.0


def _mean_count(schema: Schema) -> float:
    """Privacy's noise, or a site that withholds it, can make the label's mean 0 or less."""
    return schema.label.mean if schema.label.mean > 0 else 1.0


@dataclass(frozen=True)
class Counts(Regression):
    """The task of predicting a count, by Poisson regression.

    The model's output is the logarithm of the expected count over the training rows' mean. The loss is half the
    deviance over that mean, so that one step size suits small counts and large ones.
    """

    reads: ClassVar[str] = "count"
    metric: ClassVar[str] = "deviance"
    grouped_figures: ClassVar[tuple[str, ...]] = ("rmse", "mae", "deviance")
    is_exponential: ClassVar[bool] = True

    @property
    def mean_count(self) -> float:
        return _mean_count(self.schema)

    def counts(self, labels: Array) -> Array:
        """The whole numbers again, without the rounding error of standardised labels."""
        return np.rint(self.in_units(labels)).clip(0)

    def _deviances(self, logs: Array, labels: Array) -> Array:
        counts = self.counts(labels)
        logs = np.minimum(logs.astype(np.float64), LARGEST_OUTPUT) + math.log(self.mean_count)
        return np.maximum(2 * (counts * (np.log(np.maximum(counts, 1)) - logs) - counts + np.exp(logs)), 0)

    def losses(self, outputs: Array, labels: Array) -> Array:
        return self._deviances(outputs[:, 0], labels) / self.loss_unit

    def slopes(self, outputs: Array, labels: Array) -> Array:
        return ((self.predictions(outputs) - self.counts(labels)) / self.mean_count)[:, None].astype(outputs.dtype)

    @property
    def has_own_loss(self) -> bool:
        return False

    @property
    def loss_unit(self) -> float:
        return 2 * self.mean_count

    def predictions(self, outputs: Array) -> Array:
        return self.mean_count * np.exp(np.minimum(outputs[:, 0].astype(np.float64), LARGEST_OUTPUT))

    def answers(self, outputs: Array) -> Array:
        return self.standardised(self.predictions(outputs))

    def linear_scores(self, weights: Array, biases: Array) -> dict[str, tuple[Array, float]]:
        """The logarithm of the expected count."""
        return {self.schema.label.name: (weights[0], float(biases[0]) + math.log(self.mean_count))}

    def last_layer_from(self, weights: Array, biases: Array, earlier: Schema) -> tuple[Array, Array]:
        return weights, biases + math.log(_mean_count(earlier) / self.mean_count)

    def marked(self, outputs: Array, labels: Array) -> tuple[Array, Array]:
        """A row's mark is its deviance."""
        return np.zeros(len(labels), np.int64), self._deviances(outputs[:, 0], labels)

    def figure_of_mean(self, mean: float) -> float:
        return mean

    @property
    def _worst_deviance(self) -> float:
        """A constant answer's deviance is about the counts' variance over their mean."""
        return _WORST_DEVIANCE * max(self.schema.label.scale**2 / self.mean_count, 1)

    def marks_as_shares(self, marks: Array) -> Array:
        return np.minimum(marks / self._worst_deviance, 1)

    def figure_of_share(self, share: float) -> float:
        return share * self._worst_deviance

    def scores(self, sums: Payload) -> Metrics:
        scores = super().scores(sums)
        return scores | {"test_loss": scores["deviance"]}

    def judging_sums(self, outputs: Array, labels: Array, marked_sums: Payload, min_count: int | None) -> Payload:
        deviances = self._deviances(outputs[:, 0], labels) / self._worst_deviance
        constant = self._deviances(np.zeros(len(labels)), labels) / self._worst_deviance
        sums = {"deviances": np.array([len(labels), deviances.sum(), deviances @ deviances, constant.sum()])}
        return super().judging_sums(outputs, labels, marked_sums, min_count) | sums

    def influenced(self, outputs: Array, labels: Array, fewest: int) -> dict[str, Influenced]:
        deviance = influence.of_mean(self._deviances(outputs[:, 0], labels))
        return super().influenced(outputs, labels, fewest) | {"deviance": deviance, "test_loss": deviance}

    def sum_shapes(self) -> dict[str, tuple[int, ...]]:
        return super().sum_shapes() | {"deviances": (4,)}

    def _figures(self, sums: Payload, effects: Mapping[str, float]) -> Iterator[Figure]:
        if "deviances" in sums and sums["deviances"][0]:
            rows, total, squares, constant = sums["deviances"].tolist()
            unit = self._worst_deviance
            interval = [unit * end for end in mean_interval(rows, total, squares, effects["deviance"])]
            yield Figure("deviance", unit * total / rows, interval, unit * constant / rows)
        yield from super()._figures(sums, effects)

    def poor_scores(self, figures: Metrics) -> str | None:
        """Most of a small count's deviance is chance, so a useful model may remove little of it."""
        constant = figures["constant"]["deviance"]
        if figures["deviance"] > constant - LEAST_GAIN * min(constant, self.mean_count) / 2:
            return f"its test deviance is {figures['deviance']:.4g}, and the mean's {constant:.4g}"
        return None
