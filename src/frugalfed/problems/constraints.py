"""Closed convex sets, each known by its projection.

`project(x, scale)` is the nearest point when coordinate j is measured in units of scale[j].
Steps are taken in those units, and a projection in any others would bend the answer.
"""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from frugalfed.core import checks
from frugalfed.core.errors import RunFailed, SettingError
from frugalfed.core.types import Array
from frugalfed.problems.simulator import without_exit

_ADVICE = (
    "A projection returns the nearest allowed point. For an inequality g(x) <= 0, have the objective return "
    "ff.Evaluation(cost, limits=[g(x)])."
)


@runtime_checkable
class Constraint(Protocol):
    """A closed convex set, onto which a point can be projected."""

    def project(self, x: Array, scale: Array | None = None) -> Array: ...


class Box:
    """The set low ≤ x ≤ high.

    Args:
        low: The lower limit: a number or a vector, which may be infinite.
        high: The upper limit: a number or a vector, which may be infinite.
    """

    def __init__(self, low: ArrayLike = -np.inf, high: ArrayLike = np.inf) -> None:
        self.low = checks.vector("low", low, finite=False)
        self.high = checks.vector("high", high, self.low.size if self.low.size > 1 else None, finite=False)
        if (self.low > self.high).any():
            raise SettingError("low", "must not be above high anywhere: the box would be empty.")

    def project(self, x: Array, scale: Array | None = None) -> Array:
        return np.minimum(np.maximum(x, self.low), self.high)


class Ball:
    """The set ‖x − center‖ ≤ radius.

    Args:
        center: A number or a vector.
        radius: Above 0.
    """

    def __init__(self, center: ArrayLike = 0.0, radius: float = 1.0) -> None:
        checks.positive("radius", radius)
        self.center = checks.vector("center", center)
        self.radius = float(radius)

    def project(self, x: Array, scale: Array | None = None) -> Array:
        offset = x - self.center
        length = np.linalg.norm(offset)
        if length <= self.radius:
            return x
        if scale is not None:
            # Newton's method on 1/length, which is nearly linear in the multiplier.
            multiplier = 0.0
            squares = scale**2
            original = offset
            for _ in range(100):
                slope = (offset**2 * squares / (1 + multiplier * squares)).sum()
                multiplier += (length / self.radius - 1) * length**2 / slope
                offset = original / (1 + multiplier * squares)
                length = np.linalg.norm(offset)
                if length <= self.radius * (1 + 1e-12):
                    break
        return self.center + offset * (self.radius / length)


class HalfSpace:
    """The set normal · x ≤ offset.

    Args:
        normal: A vector that is not all zeros.
        offset: A number.
    """

    def __init__(self, normal: ArrayLike, offset: float = 0.0) -> None:
        self.normal = checks.vector("normal", normal)
        self.offset = float(checks.vector("offset", offset, 1)[0])
        if not self.normal.any():
            raise SettingError("normal", "must not be all zeros.")

    def project(self, x: Array, scale: Array | None = None) -> Array:
        excess = self.normal @ x - self.offset
        along = self.normal if scale is None else self.normal * scale**2
        return x if excess <= 0 else x - excess / (self.normal @ along) * along


class Simplex:
    """The set x ≥ 0 whose entries have a given sum.

    Args:
        total: That sum.
    """

    def __init__(self, total: float = 1.0) -> None:
        checks.positive("total", total)
        self.total = float(total)

    def project(self, x: Array, scale: Array | None = None) -> Array:
        squares = np.ones(x.size) if scale is None else scale**2
        order = np.argsort(-x / squares)
        # The threshold is the largest of those that would make the first k entries add up.
        threshold = ((np.cumsum(x[order]) - self.total) / np.cumsum(squares[order])).max()
        return np.maximum(x - threshold * squares, 0)


class _OwnProjection:
    """A user's function from a point to the nearest point of a convex set."""

    def __init__(self, function: Callable[[Array], Any], name: str) -> None:
        self._function = function
        self._name = name
        self._checks_left = 5

    def _nearest(self, x: Array) -> Array:
        try:
            given = without_exit(self._function, x.copy())
            point = np.array(given, dtype=np.float64, ndmin=1)
        except Exception as error:
            raise RunFailed(f"The projection in {self._name} failed: {type(error).__name__}: {error}") from error
        if point.shape != x.shape or (np.isfinite(x).all() and not np.isfinite(point).all()):
            raise RunFailed(
                f"The projection in {self._name} must return {x.size} finite numbers, not {given!r}. {_ADVICE}"
            )
        return point

    def _check_is_projection(self, x: Array, point: Array) -> None:
        """A projection leaves its own result in place, up to the tolerance of a solver. An inequality does not."""
        if self._checks_left:
            self._checks_left -= 1
            moved_again = np.linalg.norm(self._nearest(point) - point)
            if moved_again > 0.1 * np.linalg.norm(point - x) + 1e-4 * (1 + np.linalg.norm(point)):
                raise RunFailed(f"The function in {self._name} is no projection: it moves its own result. {_ADVICE}")

    def project(self, x: Array, scale: Array | None = None) -> Array:
        point = self._nearest(x)
        if np.array_equal(point, x):
            return point
        self._check_is_projection(x, point)
        if scale is None:
            return point
        # Accelerated projected gradient turns the plain projection into the scaled one.
        rates = (scale.min() / scale) ** 2
        ratio = scale.min() / scale.max()
        previous = point
        for _ in range(min(int(20 / ratio), 200)):
            ahead = point + (1 - ratio) / (1 + ratio) * (point - previous)
            previous = point
            point = self._nearest(ahead - rates * (ahead - x))
        return point


def as_constraint(name: str, given: Any, x0: Array) -> Constraint | None:
    """Accept a set, a projection function or None, and check that it fits the parameters."""
    if given is None:
        return None
    if not isinstance(given, Box | Ball | HalfSpace | Simplex):
        function = getattr(given, "project", given)
        if not callable(function) or isinstance(given, type):
            raise SettingError(
                name,
                f"takes Box(...), Ball(...), HalfSpace(...), Simplex(), a projection or None, "
                f"not {given!r:.200}. {_ADVICE}",
            )
        return _OwnProjection(function, name)
    for part, value in vars(given).items():
        if isinstance(value, np.ndarray) and value.size != x0.size and (value.size > 1 or part == "normal"):
            raise SettingError(
                name,
                f"has a {type(given).__name__} whose {part} has {value.size} entries, but there are {x0.size} "
                "parameters.",
            )
    return given
