"""Histories of several seeds as one curve with a band."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from frugalfed.core.types import Array, Metrics

History = Sequence[Metrics]


@dataclass(frozen=True)
class Band:
    """A curve over several seeds: at each x, their mean, their lowest and their highest."""

    x: Array
    mean: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, x: Sequence[float] | Array, runs: Sequence[Sequence[float]] | Array) -> "Band":
        """`runs` has a row for each seed."""
        values = np.array(runs, float)
        return cls(np.array(x, float), values.mean(axis=0), values.min(axis=0), values.max(axis=0))


def _value(record: Metrics, key: str) -> float | None:
    return record["bytes_up"] + record["bytes_down"] if key == "bytes" and "bytes_up" in record else record.get(key)


def band(histories: Sequence[History], metric: str, axis: str = "round") -> Band | None:
    """The curve as far as every seed got, or None if the histories lack it."""
    curves = []
    for history in histories:
        points = np.array([(_value(record, axis), _value(record, metric)) for record in history], float).reshape(-1, 2)
        points = points[np.isfinite(points).all(axis=1)]
        if len(points):
            curves.append(points.T)
    if not curves:
        return None
    x = min(curves, key=lambda curve: curve[0, -1])[0]
    return Band.of(x, [np.interp(x, *curve) for curve in curves])


def first_reaching(histories: Sequence[History], metric: str, target: float) -> int | None:
    """The first evaluated round at which the seeds' mean is at the target or above."""
    curve = band(histories, metric)
    reached = np.empty(0) if curve is None else curve.x[curve.mean >= target - 1e-12]
    return int(reached[0]) if len(reached) else None
