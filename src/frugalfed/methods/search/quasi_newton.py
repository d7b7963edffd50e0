"""BFGS within bounds, on forward differences. A gradient costs n points, so each line is searched with some care."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from frugalfed.core.types import Array
from frugalfed.methods.search.trials import Stage, Trials

_DIFFERENCE = 5e-9
_FIRST_STEP = 0.05
_MOST_TRIES = 12
_MOST_STEPS = 150
# BFGS soon corrects a curvature that is too low, at the cost of a longer line search, but a high one only slowly.
_FIRST_CURVATURE = 1e-5


class Descent(NamedTuple):
    """The end of a descent. It has a Hessian only if it took enough steps to learn one."""

    point: Array
    value: float
    hessian: Array | None


def _differences(trials: Trials, point: Array) -> Array:
    """Each parameter's step, away from a bound; or 0 for one that is an integer or has no room."""
    region = trials.region
    steps = _DIFFERENCE * np.maximum(abs(point), region.typical)
    steps[point + steps > region.high] *= -1
    return ((point + steps) - point) * ((region.grain == 0) & (point + steps >= region.low))


def _gradient(trials: Trials, point: Array, value: float) -> Stage[Array]:
    """The gradient by forward differences, with zero where a difference failed."""
    steps = _differences(trials, point)
    gradient = np.zeros(point.size)
    free = steps != 0
    if free.any():
        values = yield from trials.values((point + np.diag(steps))[free])
        gradient[free] = (values - value) / steps[free]
    return np.where(np.isfinite(gradient), gradient, 0)


def _newton_step(hessian: Array, gradient: Array, low: Array, high: Array) -> Array:
    """The minimum of the quadratic model with low ≤ step ≤ high."""
    from scipy.optimize import lsq_linear

    root = cholesky(hessian / hessian.max())
    target = -solve_triangular(root, gradient / hessian.max(), trans="T")
    step = solve_triangular(root, target)
    if ((low <= step) & (step <= high)).all():
        return step
    return lsq_linear(root, target, (low, np.maximum(high, np.nextafter(low, np.inf))), "bvls", tol=1e-14).x


def _line_search(trials: Trials, point: Array, value: float, step: Array, slope: float) -> Stage[tuple[Array, float]]:
    """Try the minimum of the parabola through the last value, until that would gain little."""
    best = point
    lowest = value
    length = min(1.0, 2 * max(abs(point).max(), 1) / abs(step).max())
    for _ in range(_MOST_TRIES):
        tried = trials.region.clip(point + length * step)
        if np.array_equal(tried, best):
            break
        (tried_value,) = yield from trials.values(tried[None])
        if tried_value < lowest:
            best = tried
            lowest = tried_value
        elif best is not point:
            break
        bend = tried_value - value - slope * length
        factor = -slope * length / (2 * bend) if bend > 0 else np.inf
        if best is tried and abs(np.log(factor)) < 1.5 / np.sqrt(point.size):
            break
        length *= min(max(factor, 0.1), 5)
    return best, lowest


def _updated(hessian: Array, moved: Array, change: Array) -> Array:
    """BFGS's update, with Powell's damping to keep it positive where the function bends down."""
    expected = hessian @ moved
    bend = moved @ expected
    if moved @ change < 0.2 * bend:
        change = expected + 0.8 * bend / (bend - moved @ change) * (change - expected)
    return hessian + np.outer(change, change) / (moved @ change) - np.outer(expected, expected) / bend


def descend(trials: Trials, point: Array, value: float) -> Stage[Descent]:
    """Go down from `point` until progress stalls, or is too slow to catch up with the best point so far."""
    region = trials.region
    history = [value]
    repairs = 0
    identity = np.eye(point.size)
    gradient = np.zeros(point.size)
    if np.isfinite(value):
        gradient = yield from _gradient(trials, point, value)
    hessian = identity * np.linalg.norm(gradient) / _FIRST_STEP
    while gradient.any() and len(history) < _MOST_STEPS:
        # A forward difference is the slope half a step further on.
        centred = gradient - np.diag(hessian) * _differences(trials, point) / 2
        try:
            step = _newton_step(hessian, centred, region.low - point, region.high - point)
        except (LinAlgError, ValueError):
            return Descent(point, value, None)
        slope = float(centred @ step)
        if not slope < 0:
            break
        following, value = yield from _line_search(trials, point, value, step, slope)
        if following is point:
            repairs += 1
            if repairs > 2 or len(history) == 1:
                break
            hessian = hessian + 1e-4 * np.trace(hessian) * identity
            continue
        moved = following - point
        point = following
        history.append(value)
        if len(history) > 3 and history[-4] - value < max(1e-10 * abs(value), (value - trials.best.value) / 3):
            break
        last_gradient = gradient
        gradient = yield from _gradient(trials, point, value)
        change = gradient - last_gradient
        if len(history) == 2 and moved @ change > 0:
            hessian = identity * _FIRST_CURVATURE * (moved @ change) / (moved @ moved)
        hessian = _updated(hessian, moved, change)
    learnt = len(history) > point.size and np.isfinite(hessian).all()
    return Descent(point, value, hessian if learnt else None)
