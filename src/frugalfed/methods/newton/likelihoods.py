"""The four likelihoods that FedNewton fits. In each, a row's score is linear in its inputs and a last input of 1."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from frugalfed.core.types import Array
from frugalfed.tasks.base import Task
from frugalfed.tasks.classification import Classification
from frugalfed.tasks.counts import Counts
from frugalfed.tasks.regression import Regression
from frugalfed.tasks.risk_sets import RiskSets
from frugalfed.tasks.survival import Survival


class Derivatives(NamedTuple):
    """Some rows' total loss at some coefficients, with a gradient for each row and the total's Hessian.

    `misfit` is the sum of the squared errors, each over the variance that the model gives it.
    """

    loss: float
    row_gradients: Array
    hessian: Array
    misfit: float = 0.0


class Likelihood(ABC):
    """Its loss is its task's, so that `l2` means what it does under any other method."""

    # What e to a coefficient is, or None where a coefficient is a plain difference.
    ratio: ClassVar[str | None] = None
    has_intercept: ClassVar[bool] = True
    # The squared length of the model's parameters, for coefficients of length 1.
    squared_length: ClassVar[float] = 1.0

    def __init__(self, task: Any) -> None:
        self.task = task

    @abstractmethod
    def derivatives(self, coefficients: Array, inputs: Array, labels: Array) -> Derivatives: ...

    def events(self, labels: Array) -> Array | None:
        """Each row's number of events, where the label has those."""
        return None

    def scarcest(self, events: Any, rows: Any) -> Any:
        """Among so many rows with so many events, the number of outcomes that limits what can be learnt."""
        return events

    def dispersion(self, loss: float, freedom: float) -> float:
        """The factor that turns the Hessian's inverse into the coefficients' covariance."""
        return 1.0

    def parameters(self, coefficients: Array) -> Array:
        """The linear model that has these coefficients."""
        return coefficients.astype(np.float32)

    def in_units(self) -> tuple[float, float]:
        """The factor and the shift that bring a score into the user's units."""
        return 1.0, 0.0


def _of_rows(inputs: Array, losses: Array, slopes: Array, curvatures: Array) -> Derivatives:
    return Derivatives(float(losses.sum()), slopes[:, None] * inputs, inputs.T @ (curvatures[:, None] * inputs))


class Normal(Likelihood):
    """Least squares."""

    def derivatives(self, coefficients: Array, inputs: Array, labels: Array) -> Derivatives:
        errors = inputs @ coefficients - labels
        return _of_rows(inputs, errors**2 / 2, errors, np.ones(len(labels)))

    def dispersion(self, loss: float, freedom: float) -> float:
        return 2 * loss / max(freedom, 1)

    def in_units(self) -> tuple[float, float]:
        label = self.task.schema.label
        return label.scale, label.mean


class Logistic(Likelihood):
    """The score is the second class's log-odds. The model gives that class half of it, and the first minus half."""

    ratio = "odds ratio"
    squared_length = 0.5

    def derivatives(self, coefficients: Array, inputs: Array, labels: Array) -> Derivatives:
        signs = 2.0 * labels - 1
        margins = signs * (inputs @ coefficients)
        wrong = np.exp(-np.logaddexp(0, margins))
        return _of_rows(inputs, np.logaddexp(0, -margins), -signs * wrong, wrong * (1 - wrong))

    def events(self, labels: Array) -> Array:
        return labels.astype(np.float64)

    def scarcest(self, events: Any, rows: Any) -> Any:
        return np.minimum(events, rows - events)

    def parameters(self, coefficients: Array) -> Array:
        weights = coefficients[:-1] / 2
        bias = coefficients[-1:] / 2
        return np.concatenate([-weights, weights, -bias, bias]).astype(np.float32)


class Poisson(Likelihood):
    """Counts, whose loss the task has divided by their mean."""

    ratio = "rate ratio"

    def derivatives(self, coefficients: Array, inputs: Array, labels: Array) -> Derivatives:
        task = self.task
        outputs = (inputs @ coefficients)[:, None]
        expected = task.predictions(outputs)
        slopes = task.slopes(outputs, labels)[:, 0]
        derivatives = _of_rows(inputs, task.losses(outputs, labels), slopes, expected / task.mean_count)
        errors = task.counts(labels) - expected
        # One row that the model thinks impossible must not overflow a masked sum.
        return derivatives._replace(misfit=float(np.minimum(errors**2 / np.maximum(expected, 1e-30), 1e3).sum()))

    def events(self, labels: Array) -> Array:
        return self.task.counts(labels)

    def dispersion(self, loss: float, freedom: float) -> float:
        return 1 / self.task.mean_count

    def in_units(self) -> tuple[float, float]:
        return 1.0, math.log(self.task.mean_count)


class Cox(Likelihood):
    """Each site has its own baseline hazard, which takes the intercept's place."""

    ratio = "hazard ratio"
    has_intercept = False

    def derivatives(self, coefficients: Array, inputs: Array, labels: Array) -> Derivatives:
        # A shift of the inputs changes nothing, and this one keeps a constant column's sums exactly zero.
        inputs = inputs - np.median(inputs, axis=0)
        sets = RiskSets(inputs @ coefficients, labels)
        return Derivatives(float(sets.losses().sum()), sets.row_gradients(inputs), sets.hessian(inputs))

    def events(self, labels: Array) -> Array:
        return (labels > 0).astype(np.float64)


_LIKELIHOODS: dict[type, type[Likelihood]] = {
    Regression: Normal,
    Classification: Logistic,
    Counts: Poisson,
    Survival: Cox,
}


def has_likelihood(task: Task) -> bool:
    return type(task) in _LIKELIHOODS


def likelihood_of(task: Any) -> Likelihood:
    return _LIKELIHOODS[type(task)](task)
