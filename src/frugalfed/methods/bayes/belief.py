"""What the calls so far say about any point: its likely mean cost, and its chance of being allowed."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from frugalfed.core.types import Array, State
from frugalfed.methods.bayes.process import Inputs, Process, first_settings, fitted, log_likelihoods
from frugalfed.methods.bayes.terrain import Terrain

# Only the calls nearest to the best point are modelled, and fewer still decide the settings. That bounds the time.
_MOST_MODELLED = 350
_MOST_FITTED = 250
# How far below the lowest cost the logarithm's pole may lie, in typical gaps. The last gives nearly a straight line.
_POLES = np.array([0.03, 0.1, 0.3, 1, 3, 10, 100])
_LARGEST_COST = 1e150


class Calls(NamedTuple):
    """Single calls, with a row for each. Points are in the terrain's coordinates, and a failed call's cost is NaN."""

    points: Array
    sites: Array
    costs: Array
    limits: Array

    def only(self, rows: Array | slice) -> "Calls":
        return Calls(*(part[rows] for part in self))


def without_penalty(costs: Array) -> Array:
    """One huge cost that marks invalid points says no more than a failure does, so it becomes one."""
    distinct = np.unique(costs[np.isfinite(costs)])
    is_penalty = len(distinct) > 3 and distinct[-1] - distinct[-2] > 1e3 * (distinct[-2] - distinct[0])
    return np.where(costs == distinct[-1], np.nan, costs) if is_penalty else costs


def _logarithms(calls: Calls, sites: int) -> tuple[Array, Array]:
    """Versions of the costs of the form log((cost − pole) / unit), and for each version the sites' units.

    Sites may differ by nothing, by a constant or by a factor. Their first calls, the nearest to the best point, give
    the levels to align them by.
    """
    costs = np.clip(calls.costs, -_LARGEST_COST, _LARGEST_COST)
    present, firsts = np.unique(calls.sites, return_index=True)
    levels = np.full(sites, np.median(costs))
    levels[present] = costs[firsts]
    alignments = [(np.full(sites, costs[0]), np.ones(sites))]
    if len(present) > 1:
        alignments.append((levels, np.ones(sites)))
        if (levels > 1 / _LARGEST_COST).all() or (levels < -1 / _LARGEST_COST).all():
            alignments.append((levels, abs(levels)))
    versions = []
    units = []
    for level, unit in alignments:
        aligned = (costs - level[calls.sites]) / unit[calls.sites]
        gaps = aligned - aligned.min()
        low, typical = np.quantile(gaps[gaps > 0], [0.2, 0.5]) if gaps.any() else (1.0, 1.0)
        # Where most costs are a huge penalty, the typical gap says nothing of the others.
        poles = np.append(_POLES, low / typical) if low < 1e-3 * typical else _POLES
        versions += [np.log(np.minimum(gaps / typical, _LARGEST_COST) + pole) for pole in poles]
        units += [np.log(unit) + np.log(typical)] * len(poles)
    return np.array(versions), np.array(units)


class Belief:
    """A process for the costs, one for each limit that has been broken, and one for failures if there were any.

    Args:
        calls: The calls to learn from. At least one must have a cost.
        best: The point near which the processes should be most exact.
        terrain: The parameters.
        sites: The number of sites. A call from a site beyond it only helps to model the others.
        settings: Each process's settings from the last round, by name. The attribute has the new ones.
        noisy: Whether the costs are known to be noisy.
    """

    def __init__(
        self, calls: Calls, best: Array, terrain: Terrain, sites: int, settings: State, *, noisy: bool = False
    ) -> None:
        self._terrain = terrain
        self._sites = sites
        self._best = terrain.features(best[None])
        self.settings = dict(settings)
        offsets = (terrain.features(calls.points) - self._best) / np.exp(self._last_settings("costs")[terrain.owners])
        calls = calls.only(np.argsort(np.square(offsets).sum(axis=1), kind="stable"))
        if noisy and len(calls.sites) > _MOST_FITTED:
            # The nearest calls alone would show nothing but noise, so they are only the likeliest to come first.
            luck = np.random.default_rng(0).random(len(calls.sites))
            calls = calls.only(np.argsort(np.arange(len(luck)) * luck, kind="stable"))
        calls = calls._replace(costs=without_penalty(calls.costs))
        succeeded = np.isfinite(calls.costs)
        self.costs, self._log_units = self._of_costs(calls.only(succeeded).only(slice(_MOST_MODELLED)))
        # Each limit's process, and which sites have that limit.
        self._limits: list[tuple[Process, Array]] = []
        # Sites whose lists of limits differ in length are taken to mean other things by them.
        lengths = (~np.isnan(calls.limits)).sum(axis=1)
        rows, places = np.nonzero(calls.limits[:_MOST_MODELLED] > 0)
        broken = sorted(set(zip(places.tolist(), lengths[rows].tolist(), strict=True)))
        for place, length in broken:
            known = calls.only(lengths == length).only(slice(_MOST_MODELLED))
            limits = known.limits[:, place]
            # Limits far from zero are squeezed, since only the crossing matters.
            squeezed = np.arcsinh(limits / max(np.quantile(abs(limits), 0.8), 1e-12 * abs(limits).max()))
            self._add_limit(f"limit {place} of {length}", known, squeezed, len(broken))
        if not succeeded[:_MOST_MODELLED].all():
            nearest = calls.only(slice(_MOST_MODELLED))
            self._add_limit("failures", nearest, np.where(np.isnan(nearest.costs), 1.0, -1.0), 1)

    def _inputs(self, calls: Calls) -> Inputs:
        features = self._terrain.features(calls.points)
        return Inputs(features, self._terrain.owners, calls.sites, np.square(features - self._best).sum(axis=1) ** 2)

    def _last_settings(self, name: str) -> Array:
        return self.settings.get(name, first_settings(self._terrain.start.size))

    def _process(self, name: str, calls: Calls, values: Array, most_fitted: int) -> Process:
        nearest = self._inputs(calls.only(slice(most_fitted)))
        self.settings[name] = fitted(nearest, values[:most_fitted], self._last_settings(name))
        return Process(self._inputs(calls), values, self.settings[name], self._sites)

    def _of_costs(self, calls: Calls) -> tuple[Process, Array]:
        """The process of the likeliest version of the costs, and the logarithms of that version's units."""
        versions, log_units = _logarithms(calls, max(self._sites, calls.sites.max() + 1))
        # A version that squeezes the costs fits more easily, and pays for that. A site's first call is not fitted.
        _, firsts = np.unique(calls.sites, return_index=True)
        squeezing = np.delete(versions + log_units[:, calls.sites], firsts, axis=1).sum(axis=1)
        best = np.argmax(log_likelihoods(self._inputs(calls), versions, self._last_settings("costs")) - squeezing)
        return self._process("costs", calls, versions[best], _MOST_FITTED), log_units[best, : self._sites]

    def _add_limit(self, name: str, calls: Calls, values: Array, fellows: int) -> None:
        """`fellows` is the number of processes that share the time for fitting."""
        holders = np.isin(np.arange(self._sites), calls.sites)
        if holders.any():
            most_fitted = min(_MOST_FITTED, int(_MOST_FITTED * np.sqrt(2 / fellows)))
            self._limits.append((self._process(name, calls, values, most_fitted), holders))

    def _mean_and_shares(self, kernel: Array) -> tuple[Array, Array]:
        """The logarithm of the sites' mean cost above its pole, and each site's share in that mean."""
        logarithms = self.costs.means(kernel) + (self._log_units - self._log_units.max())
        highest = logarithms.max(axis=1)
        parts = np.exp(logarithms - highest[:, None])
        return highest + np.log(parts.mean(axis=1)), parts / parts.sum(axis=1, keepdims=True)

    def cost(self, points: Array) -> tuple[Array, Array]:
        """Each point's expected mean cost and its standard deviation, on a scale that keeps the order of costs."""
        kernel = self.costs.kernel(self._terrain.features(points))
        mean, shares = self._mean_and_shares(kernel)
        return mean, self.costs.spreads(kernel, shares)

    def drawn_costs(self, points: Array, count: int, rng: np.random.Generator) -> Array:
        """Possible mean costs at the points, with a column for each of `count` joint draws."""
        features = self._terrain.features(points)
        mean, shares = self._mean_and_shares(self.costs.kernel(features))
        return mean[:, None] + self.costs.errors(features, shares, rng.standard_normal((len(points), count)))

    def log_chance(self, points: Array) -> Array:
        """The logarithm of each point's chance to be allowed. Each limit is judged at the site where it looks worst."""
        features = self._terrain.features(points)
        total = np.zeros(len(points))
        for process, holders in self._limits:
            kernel = process.kernel(features)
            means = np.where(holders, process.means(kernel), -np.inf)
            worst = np.eye(self._sites)[means.argmax(axis=1)]
            total += log_ndtr(-means.max(axis=1) / process.spreads(kernel, worst))
        return total
