"""The coordinates that a search works in."""

import numpy as np

from frugalfed.core.space import Space
from frugalfed.core.types import Array


class Region:
    """A black box's parameters, in the coordinates that a search works in.

    A bounded parameter has a width of 1 here, on a log scale if it asks for one.

    Attributes:
        start: The starting point.
        low: The lower bounds, which may be infinite.
        high: The upper bounds.
        typical: Each parameter's likely size, which under generous bounds is far below 1.
        grain: The least spacing of an integer parameter, or else 0.
    """

    def __init__(self, space: Space, x: Array) -> None:
        self._space = space
        x0 = x * space.scale
        ratio = np.where(space.log, space.high / np.where(space.log, space.low, 1), 1)
        width = np.where(space.log, np.log(ratio), space.high - space.low)
        bounded_unit = np.where(space.log | (space.scale == width), width, space.scale)
        unbounded_unit = np.maximum(space.scale, np.maximum(abs(x0), 5 * space.integer))
        self._unit = np.where(np.isfinite(width), np.where(bounded_unit > 0, bounded_unit, 1), unbounded_unit)
        self.start = self.of(x0 / space.scale)
        self.low = self.of(space.low / space.scale)
        self.high = self.of(space.high / space.scale)
        self.typical = np.where(space.log, 0.1, np.minimum(np.maximum(abs(x0), 1) / self._unit, 0.1))
        self.grain = space.integer / (self._unit * np.where(space.log, space.high, 1))

    def of(self, x: Array) -> Array:
        """Convert a method's x to the region's coordinates."""
        point = x * self._space.scale
        return np.where(self._space.log, np.log(np.where(self._space.log, point, 1)), point) / self._unit

    def x(self, points: Array, steps: Array | int = 0) -> Array:
        """Convert points to a method's x. Each integer is rounded, and then moved by its `steps`."""
        space = self._space
        values = points * self._unit
        # Masking the exponent keeps the other parameters from overflowing it.
        values = np.where(space.log, np.exp(values * space.log), values)
        return np.clip(np.where(space.integer, np.rint(values) + steps, values), space.low, space.high) / space.scale

    def clip(self, points: Array) -> Array:
        return np.minimum(np.maximum(points, self.low), self.high)

    def anywhere(self, rng: np.random.Generator, near: Array) -> Array:
        """A random point, a little way inside the bounds; where there are none, within about a unit of `near`."""
        low = np.maximum(self.low, near - 1)
        high = np.minimum(self.high, near + 1)
        return low + rng.uniform(0.05, 0.95, len(near)) * (high - low)
