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
    """Points to evaluate, as rows of x, and for each the number of the draw that objectives get as `rng`."""

    points: Array
    samples: Array


class Found(NamedTuple):
    """The points after any move into the clients' sets, and each one's mean value, or infinity if a client failed."""

    points: Array
    values: Array


Stage = Generator[Batch, Found, Outcome]


class Noisy(Exception):
    """Another draw has changed the difference between two points, so single values cannot be trusted."""


class Exhausted(Exception):
    """Only points that were tried before come up."""


class Trial(NamedTuple):
    """A point that was evaluated, in the region's coordinates; its value; and its place in the log."""

    point: Array
    value: float
    row: int


class Trials:
    """Evaluates points, on one common draw for as long as draws do not matter. `best` is the answer so far."""

    def __init__(self, region: Region, rng: np.random.Generator) -> None:
        self.region, self.rng, self.size = region, rng, region.start.size
        self.best = self._reference = Trial(region.start, np.inf, -1)
        self.count = self.sample = self._last_sample = self._checked_at = self._repeats = 0
        self._slope, self._known = 0.0, dict[bytes, float]()

    def new_samples(self, count: int) -> Array:
        self._last_sample += count
        return np.arange(self._last_sample - count, self._last_sample) + 1

    def drawn(self, points: Array, samples: Array | int) -> Stage[tuple[Array, Trial]]:
        """The values under these draws, and the lowest as a trial.

        A point outside a client's set is evaluated inside it, and pays for the distance, so that stages stay near.
        """
        asked = self.region.x(points)
        moved, values = yield Batch(asked, np.broadcast_to(samples, len(points)))
        place, first, self.count = int(values.argmin()), self.count, self.count + len(points)
        if np.array_equal(moved, asked):
            return values, Trial(points[place], float(values[place]), first + place)
        moved = self.region.of(moved)
        distances, known = np.linalg.norm(moved - self.best.point, axis=1), np.isfinite(values - self.best.value)
        if not self._slope and (known := known & (distances > 0)).any():
            self._slope = float((abs(values - self.best.value)[known] / distances[known]).max())
        penalties = self._slope * np.square(moved - self.region.of(asked)).sum(axis=1)
        return values + penalties, Trial(moved[place], float(values[place]), first + place)

    def values(self, points: Array) -> Stage[Array]:
        """The values under the common draw. Raises `Noisy` if draws turn out to matter."""
        if not self.region.grain.any():
            return (yield from self._new_values(points))
        keys = [x.tobytes() for x in self.region.x(points)]
        new = {key: place for place, key in enumerate(keys) if key not in self._known}
        self._repeats = 0 if new else self._repeats + len(points)
        if self._repeats > _MOST_REPEATS:
            raise Exhausted
        if new:
            self._known.update(zip(new, (yield from self._new_values(points[list(new.values())])), strict=True))
        return np.array([self._known[key] for key in keys])

    def _new_values(self, points: Array) -> Stage[Array]:
        values, lowest = yield from self.drawn(points, self.sample)
        self.best = min(self.best, lowest, key=lambda trial: trial.value)
        if not np.isfinite(self._reference.value):
            self._reference = self.best
        if self.count > 3 * self._checked_at and self.best.value < self._reference.value:
            yield from self._check_for_noise()
        return values

    def _check_for_noise(self) -> Stage[None]:
        """Noise that adds the same to every point of a draw is harmless."""
        pair, self._checked_at = (self.best, self._reference), self.count
        again, _ = yield from self.drawn(np.array([trial.point for trial in pair]), self.new_samples(1))
        shifts = again - [trial.value for trial in pair]
        rounding = 1e-11 * (abs(again).sum() + abs(shifts[0]) + self._slope)
        if np.isfinite(again).all() and abs(shifts[0] - shifts[1]) > rounding:
            raise Noisy
        self._reference = self.best
