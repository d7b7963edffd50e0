"""The region of a search, with what a model of it needs: choices, distances and random points."""

import numpy as np

from frugalfed.core.space import Space
from frugalfed.core.types import Array
from frugalfed.methods.search.region import Region

# Two options of a choice count as about a third of a range apart.
_OPTION_FEATURE = 0.25
_SWITCHING_CHANCE = 0.3


class Terrain(Region):
    """A `Region` whose choices have no order.

    Attributes:
        choice: Which parameters are choices.
        owners: For each feature, its parameter.
    """

    def __init__(self, space: Space, x: Array) -> None:
        super().__init__(space, x)
        self.choice = space.choice
        self._options = np.where(self.choice, space.high, 0).astype(int) + 1
        self.owners = np.repeat(np.arange(x.size), self._options)
        self._places = np.concatenate([np.arange(count) for count in self._options])

    def features(self, points: Array) -> Array:
        """The points, with a column for each option of a choice."""
        columns = points[:, self.owners]
        chosen = abs(columns / np.where(self.choice, self.grain, 1)[self.owners] - self._places) < 0.5
        return np.where(self.choice[self.owners], _OPTION_FEATURE * chosen, columns)

    def rounded(self, points: Array) -> Array:
        return self.of(self.x(points))

    def with_rare_option(self, point: Array, tried: Array, rng: np.random.Generator) -> Array:
        """The point with one choice changed, to an option that the points `tried` have least often."""
        counts = self.features(tried).sum(axis=0) + _OPTION_FEATURE * rng.random(len(self.owners))
        others = self.choice[self.owners] & (self.features(point[None])[0] == 0)
        column = np.where(others, counts, np.inf).argmin()
        changed = others[column] & (np.arange(len(point)) == self.owners[column])
        return np.where(changed, self._places[column] * self.grain, point)

    def box(self, centre: Array, radius: float) -> tuple[Array, Array]:
        """The lows and highs within a radius of the centre. An integer can always take one step."""
        low = np.minimum(centre - radius, self.of(self.x(centre, -1)))
        high = np.maximum(centre + radius, self.of(self.x(centre, 1)))
        return self.clip(low), self.clip(high)

    def within(self, box: tuple[Array, Array], shares: Array) -> Array:
        """The points that lie these shares of the way across a box, or through a choice's options."""
        low, high = box
        options = np.floor(shares * self._options) * self.grain
        return self.rounded(np.where(self.choice, options, low + shares * (high - low)))

    def around(self, centre: Array, box: tuple[Array, Array], spreads: Array, rng: np.random.Generator) -> Array:
        """A random point in the box for each of `spreads`, about that far from the centre in each parameter."""
        shape = (len(spreads), len(centre))
        near = np.clip(centre + rng.normal(size=shape) * spreads[:, None], *box)
        switched = (self.grain > 0) & (rng.random(shape) < _SWITCHING_CHANCE)
        return np.where(
            switched, self.within(box, rng.random(shape)), self.rounded(np.where(self.choice, centre, near))
        )
