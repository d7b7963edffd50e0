"""Searching where draws matter, so that no single value may decide the answer."""

import itertools
import math

import numpy as np

from frugalfed.core.types import Array
from frugalfed.methods.search.evolution import Evolution, usual_population
from frugalfed.methods.search.trials import Stage, Trials

_FIRST_SPREAD = 0.2
# Noise counts as large above this share of the spread of a generation's values.
_LARGE = 0.4


def _noise_share(trials: Trials, points: Array, values: Array) -> Stage[float]:
    """How much another draw changes the difference between two of the points, over the spread of all the values."""
    finite = np.flatnonzero(np.isfinite(values))
    if len(finite) < 3:
        return 0.0
    pair = finite[-2:]
    again, _ = yield from trials.drawn(points[pair], trials.new_samples(1))
    change = abs(np.diff(again - values[pair])[0]) / 2
    if 0 < change < np.inf and np.ptp(values[finite]):
        return min(change / np.std(values[finite]), 2.0)
    return 0.0


def _steady_mean(means: list[Array], spread: Array) -> Array:
    """The average of the latest means. It takes as many as show no drift beyond a generation's spread."""
    count = (3 * len(means) + 3) // 4
    reach = np.linalg.inv(spread)
    while count > 1:
        older = np.mean(means[-count : -(count // 2)], axis=0)
        newer = np.mean(means[-(count // 2) :], axis=0)
        if np.linalg.norm(reach @ (newer - older)) < 0.6 * np.sqrt(len(spread)):
            break
        count = 2 * count // 3
    return np.mean(means[-count:], axis=0)


def search_with_noise(trials: Trials) -> Stage[None]:
    """CMA-ES, kept wide enough for its ranks to mean something.

    Each point gets its own draw, which the surrogate's regression averages out. Once noise has been large, the answer
    is an average of the latest means. From then on, a generation mostly shares one draw and does without the surrogate.
    """
    # Each generation's mean, from the time that noise was first large.
    means: list[Array] = []

    def evaluate(points: Array) -> Stage[Array]:
        values, lowest = yield from trials.drawn(points, trials.new_samples(len(points)))
        if not means:
            trials.best = min(trials.best, lowest, key=lambda trial: trial.value)
        return values

    _, again = yield from trials.drawn(trials.best.point[None], trials.sample)
    # An objective that takes all its noise from the draw gives the same value again.
    seeded = math.isclose(again.value, trials.best.value, rel_tol=1e-11)
    share = 0.0
    shape = _FIRST_SPREAD * np.eye(trials.size)
    evolution = Evolution(trials, trials.best.point, shape, int(1.5 * usual_population(trials.size)))
    for generation in itertools.count():
        if evolution.degenerate():
            evolution = Evolution(trials, trials.best.point, shape, min(2 * evolution.es.popsize, 1000))
        if means and (seeded or share > _LARGE / 2):
            values, _ = yield from trials.drawn(evolution.ask(), trials.new_samples(1)[0])
            evolution.tell(values)
        else:
            values = yield from evolution.generation(evaluate)
        if np.isnan(values).any():
            share *= 0.8
        elif generation % 2:
            latest_share = yield from _noise_share(trials, evolution.points, values)
            share = 0.6 * share + 0.4 * latest_share
        if share > _LARGE and np.linalg.norm(evolution.spread, axis=1).max() < _FIRST_SPREAD:
            evolution.es.sigma *= 1 + 2 / (trials.size + 10)
        if means or share > _LARGE:
            means.append(evolution.mean)
        if len(means) % 2:
            _, answer = yield from trials.drawn(_steady_mean(means, evolution.spread)[None], trials.new_samples(1))
            if np.isfinite(answer.value):
                trials.best = answer
