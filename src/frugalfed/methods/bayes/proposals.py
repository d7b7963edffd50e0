"""Points that are worth a call, given a belief."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import erfcx, ndtr

from frugalfed.core.types import Array
from frugalfed.methods.bayes.belief import Belief
from frugalfed.methods.bayes.terrain import Terrain

_CANDIDATES = 200
_POLISHED = 3
_POLISHING_STEPS = 12
_DIFFERENCE = 1e-5
# The chance of being allowed counts with this power, since a point that breaks a limit is no answer at all.
_CAUTION = 3
# The points of one round differ by at least this share of the radius, where they can.
_APART = 0.3
_MOST_POINTS = 30


def log_improvement(margins: Array) -> Array:
    """The logarithm of the expected improvement of a standard normal that is better by `margins` on average."""
    behind = np.clip(margins, -1e4, 0)
    ahead = np.clip(margins, 0, 1e6)
    peak = 1 / np.sqrt(2 * np.pi)
    if_behind = -(behind**2) / 2 + np.log(peak + behind * erfcx(-behind / np.sqrt(2)) / 2)
    return np.where(margins < 0, if_behind, np.log(peak * np.exp(-(ahead**2) / 2) + ahead * ndtr(ahead)))


class Proposals:
    """Finds points within a radius of a centre.

    `is_new` says of each of some points whether it may still be asked about.
    """

    def __init__(
        self,
        belief: Belief,
        terrain: Terrain,
        centre: Array,
        radius: float,
        is_new: Callable[[Array], Array],
        rng: np.random.Generator,
    ) -> None:
        self._belief = belief
        self._terrain = terrain
        self._radius = radius
        self._is_new = is_new
        self._rng = rng
        self._box = terrain.box(centre, radius)
        self._candidates = self._around(centre, _CANDIDATES, 0.03)
        if not len(self._candidates):
            # Whole numbers can run out nearby.
            self._box = terrain.box(centre, max(1.0, 2 * radius))
            anywhere = self._new(terrain.within(self._box, rng.random((25 * _CANDIDATES, len(centre)))))
            self._candidates = anywhere[:_CANDIDATES]

    @property
    def exhausted(self) -> bool:
        return not len(self._candidates)

    def _new(self, points: Array) -> Array:
        points = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
        return points[self._is_new(points)]

    def _around(self, centre: Array, count: int, nearest: float) -> Array:
        spreads = 0.7 * self._radius * nearest ** self._rng.random(count)
        return self._new(self._terrain.around(centre, self._box, spreads, self._rng))

    def promising(self, to_beat: float, daring: float) -> Array:
        """Points in the order of their expected improvement. The belief's doubt is multiplied by `daring`."""

        def promise(points: Array) -> Array:
            mean, spread = self._belief.cost(points)
            improvement = log_improvement((to_beat - mean) / (daring * spread)) + np.log(spread)
            return improvement + _CAUTION * self._belief.log_chance(points)

        starts = self._candidates[np.argsort(-promise(self._candidates), kind="stable")[:_POLISHED]]
        points = self._new(np.vstack([self._polished(promise, starts), starts]))
        return points[np.argsort(-promise(points), kind="stable")]

    def _polished(self, promise: Callable[[Array], Array], starts: Array) -> Array:
        """Climb from all the starts at once, in units of the radius. Choices stay as they are."""
        choice = self._terrain.choice
        nudges = _DIFFERENCE * np.eye(len(choice) + 1, len(choice), -1)

        def loss(flat: Array) -> tuple[float, Array]:
            points = (flat.reshape(starts.shape)[:, None] + nudges) * self._radius
            losses = -promise(points.reshape(-1, len(choice))).reshape(len(starts), -1)
            return losses[:, 0].sum(), (losses[:, 1:] - losses[:, :1]).ravel() / _DIFFERENCE

        bounds = np.column_stack([np.where(choice, starts, side).ravel() for side in self._box]) / self._radius
        options = {"maxfun": _POLISHING_STEPS}
        found = minimize(
            loss, starts.ravel() / self._radius, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        ends = found.x.reshape(starts.shape) * self._radius
        return self._terrain.rounded(np.where(np.isfinite(ends), ends, starts))

    def possible_bests(self, promising: Array, count: int) -> Array:
        """Points that are each the best in one draw from the belief, which is Thompson sampling."""
        nearby = self._around(promising[0], 3 * _CANDIDATES // 4, 0.5)
        points = self._new(np.vstack([promising, self._candidates[: _CANDIDATES // 2], nearby]))
        draws = min(count, _MOST_POINTS)
        costs = self._belief.drawn_costs(points, draws, self._rng)
        log_chance = self._belief.log_chance(points)
        crowding = np.zeros(len(points))
        chosen = []
        for drawn, luck in zip(costs.T, np.log(self._rng.random(draws)), strict=True):
            allowed = log_chance >= luck
            place = np.lexsort([np.where(allowed, drawn, -log_chance), crowding, ~allowed])[0]
            crowding += abs(points - points[place]).max(axis=1) <= _APART * self._radius
            crowding[place] += draws
            chosen.append(place)
        return points[self._rng.permutation(np.resize(chosen, count))]
