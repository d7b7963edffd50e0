"""The coordinates that a search works in."""

import numpy as np

from frugalfed.core.space import Space
from frugalfed.core.types import Array


class Region:
    """A bounded parameter has a width of 1 here, on a log scale if it asks for one.

    Attributes:
        start: The starting point.
        low: The lower bounds, which may be infinite.
        high: The upper bounds.
        typical: Each parameter's likely size, which under generous bounds is far below 1.
        grain: The least spacing of an integer parameter, or else 0.
    """

    def __init__(self, space: Space, x: Array) -> None:
        self._space, x0 = space, x * space.scale
        width = np.where(
            space.log,
            np.log(np.where(space.log, space.high / np.where(space.log, space.low, 1), 1)),
            space.high - space.low,
        )
        unit = np.where(space.log | (space.scale == width), width, space.scale)
        self._unit = np.where(
            np.isfinite(width),
            np.where(unit > 0, unit, 1),
            np.maximum(space.scale, np.maximum(abs(x0), 5 * space.integer)),
        )
        self.start, self.low, self.high = (self.of(side / space.scale) for side in (x0, space.low, space.high))
        self.typical = np.where(space.log, 0.1, np.minimum(np.maximum(abs(x0), 1) / self._unit, 0.1))
        self.grain = space.integer / (self._unit * np.where(space.log, space.high, 1))

    def of(self, x: Array) -> Array:
        """From a method's x."""
        point = x * self._space.scale
        return np.where(self._space.log, np.log(np.where(self._space.log, point, 1)), point) / self._unit

    def x(self, points: Array, steps: Array | int = 0) -> Array:
        """As a method's x, with each integer rounded and then moved by its `steps`."""
        space, values = self._space, points * self._unit
        values = np.where(space.log, np.exp(values * space.log), values)
        return np.clip(np.where(space.integer, np.rint(values) + steps, values), space.low, space.high) / space.scale

    def clip(self, points: Array) -> Array:
        return np.minimum(np.maximum(points, self.low), self.high)

    def anywhere(self, rng: np.random.Generator, near: Array) -> Array:
        """A random point, a little way inside the bounds; where there are none, within about a unit of `near`."""
        low, high = np.maximum(self.low, near - 1), np.minimum(self.high, near + 1)
        return low + rng.uniform(0.05, 0.95, len(near)) * (high - low)
