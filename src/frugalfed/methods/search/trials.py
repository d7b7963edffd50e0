"""What every stage of a search shares: the region, the random numbers, and the best point so far."""

from collections.abc import Generator
from typing import NamedTuple, TypeVar

import numpy as np

from frugalfed.core.types import Array
from frugalfed.methods.search.region import Region

Outcome = TypeVar("Outcome")
# After so many points in a row that were tried before, there are taken to be no others.
_MOST_REPEATS = 2000


class Batch(NamedTuple):
    """The points that a stage wants evaluated, one a row. `samples` numbers each one's draw, the objective's `rng`."""

    points: Array
    samples: Array


class Evaluated(NamedTuple):
    """The answer to a `Batch`.

    The points may have been moved into the clients' sets. A value is the clients' mean, or infinity if one failed.
    """

    points: Array
    values: Array


Stage = Generator[Batch, Evaluated, Outcome]


class Noisy(Exception):
    """The signal that single values cannot be trusted, since a new draw changed the difference between two points."""


class Exhausted(Exception):
    """The signal that the search proposes only points that it has already tried."""


class Trial(NamedTuple):
    """One evaluated point, in the region's coordinates, with its value and its row in the log."""

    point: Array
    value: float
    row: int


class Trials:
    """The evaluations of one search. All points share one random draw, for as long as draws do not matter.

    Attributes:
        best: The answer so far.
        count: The number of points evaluated.
        sample: The number of the common draw.
        follows_cma: Whether the `cma` library's own changes of coordinates are followed. Release 0.2 missed them, and
            its searches can be replayed only if they still do.
    """

    def __init__(self, region: Region, rng: np.random.Generator, *, follows_cma: bool = True) -> None:
        self.follows_cma = follows_cma
        self.region = region
        self.rng = rng
        self.size = region.start.size
        self.best = Trial(region.start, np.inf, -1)
        self.count = 0
        self.sample = 0
        self._last_sample = 0
        # The next check for noise compares the best point with this earlier one.
        self._reference = self.best
        self._checked_at = 0
        # The scale of the penalty for a point outside a client's set.
        self._slope = 0.0
        # Rounding to integers makes points recur, so their values are kept.
        self._cache: dict[bytes, float] = {}
        self._repeats = 0

    def new_samples(self, count: int) -> Array:
        self._last_sample += count
        return np.arange(self._last_sample - count, self._last_sample) + 1

    def drawn(self, points: Array, samples: Array | int) -> Stage[tuple[Array, Trial]]:
        """The values under these draws, and the lowest as a trial.

        A point outside a client's set is evaluated inside it. A penalty for the distance keeps stages near the set.
        """
        asked = self.region.x(points)
        moved, values = yield Batch(asked, np.broadcast_to(samples, len(points)))
        place = int(values.argmin())
        first = self.count
        self.count += len(points)
        if np.array_equal(moved, asked):
            return values, Trial(points[place], float(values[place]), first + place)
        moved = self.region.of(moved)
        distances = np.linalg.norm(moved - self.best.point, axis=1)
        usable = np.isfinite(values - self.best.value) & (distances > 0)
        if not self._slope and usable.any():
            self._slope = float((abs(values - self.best.value)[usable] / distances[usable]).max())
        penalties = self._slope * np.square(moved - self.region.of(asked)).sum(axis=1)
        return values + penalties, Trial(moved[place], float(values[place]), first + place)

    def values(self, points: Array) -> Stage[Array]:
        """The values under the common draw. Raises `Noisy` if draws turn out to matter."""
        if not self.region.grain.any():
            return (yield from self._new_values(points))
        keys = [x.tobytes() for x in self.region.x(points)]
        new = {key: place for place, key in enumerate(keys) if key not in self._cache}
        self._repeats = 0 if new else self._repeats + len(points)
        if self._repeats > _MOST_REPEATS:
            raise Exhausted
        if new:
            values = yield from self._new_values(points[list(new.values())])
            self._cache.update(zip(new, values, strict=True))
        return np.array([self._cache[key] for key in keys])

    def _new_values(self, points: Array) -> Stage[Array]:
        values, lowest = yield from self.drawn(points, self.sample)
        self.best = min(self.best, lowest, key=lambda trial: trial.value)
        if not np.isfinite(self._reference.value):
            self._reference = self.best
        if self.count > 3 * self._checked_at and self.best.value < self._reference.value:
            yield from self._check_for_noise()
        return values

    def _check_for_noise(self) -> Stage[None]:
        """Evaluate two points under a new draw. If it shifts both values alike, the noise is harmless."""
        pair = (self.best, self._reference)
        self._checked_at = self.count
        again, _ = yield from self.drawn(np.array([trial.point for trial in pair]), self.new_samples(1))
        shifts = again - [trial.value for trial in pair]
        rounding = 1e-11 * (abs(again).sum() + abs(shifts[0]) + self._slope)
        if np.isfinite(again).all() and abs(shifts[0] - shifts[1]) > rounding:
            raise Noisy
        self._reference = self.best
