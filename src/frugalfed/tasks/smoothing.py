"""Smooth stand-ins for a loss that is known only by its values.

The loss is sampled on a fixed lattice of outputs, and a row's stand-in is a weighted mean of the samples near its own
output. The weights are smooth in that output, so the stand-in has an exact slope, whatever steps the loss has.
"""

import itertools
import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from frugalfed.core.seeds import generator
from frugalfed.core.types import Array

# From a batch's predictions and labels to each row's loss.
RowLosses = Callable[[Array, Array], Array]

# A window takes so many lattice points on each side of an output.
_REACH = 12
_WINDOW = np.arange(1 - _REACH, _REACH + 1)
# The lattice of a number's errors: each point is this share further from the label than the last.
_ERROR_GROWTH = 0.125
# The same for a rough stand-in, which sees a step from a hundred times as far away.
ROUGH_GROWTH = 0.5
# Below this error, in the label's standard deviations, the points are evenly spaced.
_SMALL_ERROR = 0.01
# A loss must change within errors of so many standard deviations.
_FAR = 5
# The lattice of two classes' log-odds.
_ODDS_SPACING = 0.2
_LAST_ODDS_POINT = 80
# The lattice of more classes' probabilities.
_MOST_DRAWS = 9
_MOST_POINTS = 300
_JITTERS = 24


class StandIn(Protocol):
    """A smooth loss of a model's outputs, which is about 0 for a right answer.

    `scale` is the factor by which its slopes exceed the usual loss's.
    """

    scale: float

    def __call__(self, outputs: Array, labels: Array) -> tuple[Array, Array]:
        """Each row's loss, and its slopes in the shape of the outputs."""


def _window_around(places: Array) -> Array:
    """For each place on a line, the whole numbers near it."""
    return np.floor(places)[:, None] + _WINDOW


def _window_mean(places: Array, points: Array, samples: Array) -> tuple[Array, Array]:
    """The weighted mean of the samples at the `points` around each place, and its derivative in the place."""
    distances = (points - places[:, None]) / _REACH
    nearness = 1 - distances * distances
    cubes = nearness * nearness * nearness
    weights = cubes * nearness
    totals = weights.sum(axis=1)
    means = (weights * samples).sum(axis=1) / totals
    slopes = (cubes * distances * (samples - means[:, None])).sum(axis=1) * 8 / (_REACH * totals)
    return means, slopes


class OverErrors(StandIn):
    """For a number. The window is in proportion to the row's error, so no size of error has to be known.

    That only multiplies a loss such as a quantile's by a constant, and so leaves its minimum where it is.
    """

    def __init__(self, losses: RowLosses, growth: float = _ERROR_GROWTH) -> None:
        self._losses = losses
        self._growth = growth
        self.scale = self._scale()

    def _scale(self) -> float:
        """It is measured on made-up labels, with errors of up to one standard deviation to each side."""
        sides, labels, sizes = np.meshgrid([-1, 1], np.linspace(-1, 1, 9), np.linspace(0.01, 1, 100), indexing="ij")
        steepness = abs(self((labels + sides * sizes).reshape(-1, 1), labels.ravel())[1]).reshape(labels.shape)
        far_losses = self((labels + _FAR * sides * sizes).reshape(-1, 1), labels.ravel())[0].reshape(labels.shape)
        last = steepness[..., -1]
        by_kind = [
            # A smooth bowl, such as the usual loss.
            2 * (last - steepness[..., 49]),
            # Straight sides, as a quantile's, which allow a longer step.
            steepness.mean(axis=-1) / 3,
            # The edge of a narrow tolerance, where most rows may end up.
            (steepness.max(axis=-1) - last) * _ERROR_GROWTH / self._growth,
            # A wide tolerance, which has no slope near the label.
            np.ptp(far_losses, axis=-1) / _FAR**2,
        ]
        scales = np.max(by_kind, axis=(0, 1))
        # A relative error is huge near a label of zero, and some losses are flat for most labels.
        return float(np.median(scales[scales > 1e-9 * scales.max()])) if scales.any() else 0.0

    def __call__(self, outputs: Array, labels: Array) -> tuple[Array, Array]:
        errors = outputs[:, 0].astype(np.float64) - labels
        places = np.arcsinh(errors / _SMALL_ERROR) / self._growth
        # No point is at the label itself, where a loss may jump.
        points = _window_around(places - 0.5) + 0.5
        tried_errors = np.hstack([np.zeros((len(labels), 1)), _SMALL_ERROR * np.sinh(self._growth * points)])
        samples = self._losses(labels[:, None] + tried_errors, labels)
        usable = np.isfinite(samples)
        if not usable.all():
            # Where the loss has no value, as a logarithm below zero, it counts as the window's worst.
            worst = np.where(usable, samples, -np.inf).max(axis=1, keepdims=True)
            samples = np.where(usable, samples, np.where(np.isfinite(worst), worst, 0))
        means, slopes = _window_mean(places, points, samples[:, 1:] - samples[:, :1])
        return means, (slopes / (self._growth * np.hypot(errors, _SMALL_ERROR)))[:, None]


def _table(losses: RowLosses, probabilities: Array) -> Array:
    """For each label, how far each of these rows of probabilities is above the least loss."""
    count, classes = probabilities.shape
    table = np.array([losses(probabilities, np.full(count, label)) for label in range(classes)])
    return table - table.min(axis=1, keepdims=True)


class OverOdds(StandIn):
    """For two classes. The window is over their log-odds."""

    def __init__(self, losses: RowLosses) -> None:
        log_odds = _ODDS_SPACING * (np.arange(-_LAST_ODDS_POINT, _LAST_ODDS_POINT) + 0.5)
        self._table = _table(losses, 1 / (1 + np.exp(np.column_stack([log_odds, -log_odds]))))
        steepest = [abs(self(np.outer(log_odds, [0, 1]), np.full(len(log_odds), label))[1]).max() for label in (0, 1)]
        self.scale = float(np.mean(steepest))

    def __call__(self, outputs: Array, labels: Array) -> tuple[Array, Array]:
        places = (outputs[:, 1].astype(np.float64) - outputs[:, 0]) / _ODDS_SPACING + _LAST_ODDS_POINT - 0.5
        points = _window_around(places)
        entries = np.fmin(np.fmax(points, 0), 2 * _LAST_ODDS_POINT - 1).astype(np.int64)
        means, slopes = _window_mean(places, points, self._table[labels.astype(np.int64)[:, None], entries])
        return means, np.outer(slopes / _ODDS_SPACING, [-1, 1])


class OverDraws(StandIn):
    """For more classes. A few classes are drawn by the probabilities, and the loss is that of their shares.

    The mean over all such draws is a Bernstein polynomial. With one draw it is the expected cost.
    """

    def __init__(self, losses: RowLosses, classes: int) -> None:
        # An even number of draws would often end in a tie.
        odd = range(1, _MOST_DRAWS + 1, 2)
        self._draws = max(draws for draws in odd if draws == 1 or math.comb(draws + classes - 1, draws) <= _MOST_POINTS)
        outcomes = itertools.combinations_with_replacement(range(classes), self._draws)
        self._counts = np.array([np.bincount(outcome, minlength=classes) for outcome in outcomes], np.float64)
        self._log_ways = math.lgamma(self._draws + 1) - np.vectorize(math.lgamma)(self._counts + 1).sum(axis=1)
        # A little jitter breaks the other ties evenly, and keeps every probability above zero.
        jitters = generator("ties").uniform(0.01, 0.2, (_JITTERS, *self._counts.shape)) / classes
        shares = [counts / counts.sum(axis=1, keepdims=True) for counts in self._counts + jitters]
        self._table = np.mean([_table(losses, probabilities) for probabilities in shares], axis=0)
        self.scale = float(np.ptp(self._table, axis=1).mean()) * math.sqrt(self._draws) / 4

    def __call__(self, outputs: Array, labels: Array) -> tuple[Array, Array]:
        shifted = outputs.astype(np.float64) - outputs.max(axis=1, keepdims=True)
        log_probabilities = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        chances = np.exp(log_probabilities @ self._counts.T + self._log_ways)
        terms = chances * self._table[labels.astype(np.int64)]
        means = terms.sum(axis=1)
        return means, terms @ self._counts - self._draws * means[:, None] * np.exp(log_probabilities)
