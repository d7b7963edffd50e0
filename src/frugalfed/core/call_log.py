"""The calls of a search, as a table of points by sites."""

from typing import NamedTuple

import numpy as np

from frugalfed.core.types import Array, State

# The most limits that one call may return.
MOST_LIMITS = 16
# Costs that differ by a smaller share than this count as equal.
_ROUNDING = 1e-9


class CallLog(NamedTuple):
    """Each field has a row for each point. A point gets another row if a site evaluates it again.

    Attributes:
        points: The parameters.
        rounds: The round in which the row began, counted from 1.
        values: Each site's cost. It is NaN if the site was not asked, or if its calls failed.
        calls: How often each site was asked.
        limits: Each site's limits, filled up with NaN to the length of the longest list.
    """

    points: Array
    rounds: Array
    values: Array
    calls: Array
    limits: Array

    @classmethod
    def empty(cls, parameters: int, sites: int) -> "CallLog":
        return cls.of(
            {"points": np.empty((0, parameters)), "rounds": np.empty(0, np.int64), "values": np.empty((0, sites))}
        )

    @classmethod
    def of(cls, state: State) -> "CallLog":
        """The log in a state. That of release 0.2 has no limits, and every site was asked about every point."""
        shape = state["values"].shape
        calls = state["calls"] if "calls" in state else np.ones(shape, np.int8)
        limits = state["limits"] if "limits" in state else np.empty((*shape, 0))
        return cls(state["points"], state["rounds"], state["values"], calls, limits)

    @property
    def complete(self) -> Array:
        """For each row, whether every site has a cost."""
        return np.asarray(np.isfinite(self.values).all(axis=1))

    @property
    def violations(self) -> Array:
        """For each row, the most by which a limit is broken, or 0."""
        return np.fmax.reduce(self.limits, axis=(1, 2), initial=0.0)

    @property
    def noisy(self) -> bool:
        """Whether some site has given two different costs for one point."""
        order = np.lexsort(self.points.T)
        repeated = (np.diff(self.points[order], axis=0) == 0).all(axis=1)
        values = self.values[order]
        return bool(_differ(values[:-1], values[1:])[repeated].any())

    def ranked(self) -> Array:
        """The complete rows, by how far they break a limit and then by their mean cost."""
        rows = np.flatnonzero(self.complete)
        return rows[np.lexsort([self.values[rows].mean(axis=1), self.violations[rows]])]

    def agrees_with(self, earlier: "CallLog") -> Array:
        """For each site, whether its first row's cost and limits are also in an earlier log."""
        sites = self.values.shape[1]
        if not len(self.points):
            return np.zeros(sites, bool)
        rows = earlier.rows_at(self.points[0])
        width = max(self.limits.shape[2], earlier.limits.shape[2])
        now = np.column_stack([self.values[0], widened(self.limits[0], width)])
        then = np.dstack([earlier.values[rows], widened(earlier.limits[rows], width)])[:, :sites]
        same = np.isclose(now, then, rtol=_ROUNDING, atol=0, equal_nan=True).all(axis=2)
        return same.any(axis=0) & np.isfinite(self.values[0])

    def rows_at(self, point: Array) -> Array:
        rows = np.flatnonzero(self.points[:, 0] == point[0])
        return rows[(self.points[rows] == point).all(axis=1)]

    def answer_at(self, point: Array) -> State:
        """What a state holds of its answer. Costs and limits are means over the point's complete rows."""
        rows = self.rows_at(point)
        rows = rows[np.isfinite(self.values[rows]).all(axis=1)]
        violation = np.fmax.reduce(self.limits[rows].mean(axis=0), axis=None, initial=0.0)
        return {"x": point.copy(), "costs": self.values[rows].mean(axis=0), "violation": float(violation)}

    def with_rows(self, new: "CallLog") -> "CallLog":
        width = max(self.limits.shape[2], new.limits.shape[2])
        parts = [log._replace(limits=widened(log.limits, width)) for log in (self, new)]
        return CallLog(*map(np.concatenate, zip(*parts, strict=True)))

    def with_calls(self, points: Array, sites: Array, values: Array, limits: Array, rounds: Array) -> "CallLog":
        """The log after these calls, each of which has a row in the arguments."""
        limits = trimmed(limits)
        shape = (len(points), self.values.shape[1])
        blank = np.full((*shape, limits.shape[1]), np.nan)
        room = CallLog(points, rounds, np.full(shape, np.nan), np.zeros(shape, np.int8), blank)
        log = self.with_rows(room)
        used = len(self.points)
        for point, site, value, found, round in zip(points, sites, values, limits, rounds, strict=True):
            row = next((row for row in log.rows_at(point) if row < used and np.isnan(log.values[row, site])), used)
            if row == used:
                log.points[row] = point
                log.rounds[row] = round
                used += 1
            log.values[row, site] = value
            log.calls[row, site] = min(log.calls[row, site] + 1, 100)
            log.limits[row, site, : len(found)] = found
        return CallLog(*(part[:used] for part in log))


def _differ(one: Array, other: Array) -> Array:
    """False where either is NaN."""
    return abs(one - other) > _ROUNDING * abs(other)


def widened(limits: Array, width: int) -> Array:
    """The limits, with their last axis filled up with NaN."""
    if limits.shape[-1] == width:
        return limits
    return np.concatenate([limits, np.full((*limits.shape[:-1], width - limits.shape[-1]), np.nan)], axis=-1)


def trimmed(limits: Array) -> Array:
    """The limits, without the places at the end that no call filled."""
    filled = np.flatnonzero(~np.isnan(limits).all(axis=tuple(range(limits.ndim - 1))))
    return limits[..., : filled.max(initial=-1) + 1]
