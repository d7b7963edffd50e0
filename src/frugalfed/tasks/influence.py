"""How much a figure owes to chance where rows come in groups, and where two models are scored on the same rows.

Both follow from each row's influence on the figure. A figure's error is about the mean of its rows' influences.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from frugalfed.core.types import Array
from frugalfed.tasks.intervals import Z, student

# Fewer rows than this, or fewer of a class, cannot show how much a figure varies.
FEWEST_ROWS = 5


class Influenced(NamedTuple):
    """A figure's value on some rows, and each row's influence on it."""

    value: float
    influences: Array


def of_mean(marks: Array, counted: Array | None = None) -> Influenced:
    """The mean of the marks, or of those that `counted` picks."""
    counted = np.ones(len(marks), bool) if counted is None else counted
    mean = float(marks[counted].mean())
    return Influenced(mean, np.where(counted, marks - mean, 0) / counted.mean())


def of_root_mean(squares: Array) -> Influenced:
    mean, influences = of_mean(squares)
    return Influenced(math.sqrt(mean), influences / (2 * math.sqrt(mean) or 1))


def of_auc(scores: Array, positive: Array) -> Influenced:
    """A row's influence comes from the share of the other class that it is ranked rightly against (DeLong 1988)."""

    def share_below(others: Array) -> Array:
        ordered = np.sort(others)
        return (np.searchsorted(ordered, scores) + np.searchsorted(ordered, scores, "right")) / (2 * len(ordered))

    auc, of_positives = of_mean(share_below(scores[~positive]), positive)
    return Influenced(auc, of_positives + of_mean(1 - share_below(scores[positive]), ~positive).influences)


def group_totals(values: Array, groups: Array | None) -> Array:
    return values if groups is None else np.bincount(np.unique(groups, return_inverse=True)[1], values)


def grouping_sums(figures: Mapping[str, Influenced], names: Sequence[str], groups: Array) -> Array:
    """Pairs that sites can add up, from which `design_effects` follow.

    The first is the number of groups, and of rows. The second is the rows, and those times their group's size. Then,
    for each name, come the rows, and those times the factor by which groups raise the figure's variance.
    """
    sizes = group_totals(np.ones(len(groups)), groups)
    sums = np.zeros((2 + len(names), 2))
    sums[:2] = (len(sizes), len(groups)), (len(groups), sizes @ sizes)
    for place, name in enumerate(names, 2):
        if name in figures and len(sizes) >= FEWEST_ROWS:
            influences = figures[name].influences
            totals = group_totals(influences, groups)
            if (apart := influences @ influences) > 1e-12:
                sums[place] = len(groups), len(groups) * (totals @ totals) / apart * len(sizes) / (len(sizes) - 1)
    return sums


def design_effects(sums: Array | None, names: Sequence[str]) -> dict[str, float]:
    """For each figure, how many rows are worth one independent row. If it cannot be seen, a group counts as one row."""
    if sums is None or not sums[:2].all():
        return dict.fromkeys(names, 1.0)
    group_size = sums[1, 1] / sums[1, 0]
    # An effect that was measured on few groups is itself unsure.
    caution = (student(max(sums[0, 0] - 1, 1)) / Z) ** 2
    return {
        name: float(max(total / rows * caution if rows else group_size, 1))
        for name, (rows, total) in zip(names, sums[2:], strict=True)
    }


def paired_interval(first: Sequence[Influenced], second: Sequence[Influenced], groups: Array | None) -> Array | None:
    """The first model's figure less the second's, and the half-width of its 95% interval. None if rows are too few.

    Each model has an entry for each seed, all on the same rows.
    """
    gap = np.mean([one.value - other.value for one, other in zip(first, second, strict=True)])
    influences = np.mean([one.influences - other.influences for one, other in zip(first, second, strict=True)], axis=0)
    totals = group_totals(influences, groups)
    count = len(totals)
    if count < 2 * FEWEST_ROWS:
        return None
    return np.array([gap, student(count - 1) * math.sqrt(totals @ totals * count / (count - 1)) / len(influences)])
