"""Figures with their 95% intervals."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from frugalfed.core.types import Metrics

Z = 1.959964


class Figure(NamedTuple):
    """One figure, with its 95% interval and what a constant answer scores."""

    name: str
    value: float
    interval: list[float] | None
    constant: float


def student(freedom: float) -> float:
    """What stands for `Z` where a variance was measured with so many degrees of freedom."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))


def wilson(share: float, rows: float) -> list[float]:
    """The interval of a share of so many rows."""
    pull = Z**2 / rows
    half = math.sqrt(pull * max(share * (1 - share), 0) + pull**2 / 4)
    return [max((share + pull / 2 - half) / (1 + pull), 0.0), min((share + pull / 2 + half) / (1 + pull), 1.0)]


def mean_interval(rows: float, total: float, squares: float, design_effect: float) -> list[float]:
    """The interval of a mean that cannot be negative. It is symmetric in the logarithm, since errors are skewed."""
    mean = total / rows
    error = math.sqrt(design_effect * max(squares / rows - mean**2, 0) / max(rows - 1, 1))
    factor = math.exp(Z * min(error / mean, 1)) if mean > 0 else 1.0
    return [mean / factor, mean * factor]


def as_metrics(measured: Iterable[Figure]) -> Metrics:
    """Each figure under its name, and beside them their `intervals` and the `constant` answer's figures."""
    figures = list(measured)
    return {figure.name: figure.value for figure in figures} | {
        "intervals": {figure.name: figure.interval for figure in figures if figure.interval},
        "constant": {figure.name: figure.constant for figure in figures if not math.isnan(figure.constant)},
    }
