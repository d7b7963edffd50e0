"""Decide the next round's calls from the log.

Two kinds of round take turns. In a scouting round, each site tries a point of its own. In a trial, all sites try the
point that the scouting favours, which can then become the answer. Few sites, or unlike ones, have only trials.
Points are proposed within a radius, which grows when trials win with long steps and shrinks when they lose.
"""

from dataclasses import replace

import numpy as np

from frugalfed.core.call_log import CallLog, widened
from frugalfed.core.seeds import generator
from frugalfed.core.space import Space
from frugalfed.core.types import Array
from frugalfed.methods.bayes.belief import Belief, Calls
from frugalfed.methods.bayes.plan import LEAST_RADIUS, Plan
from frugalfed.methods.bayes.proposals import Proposals
from frugalfed.methods.bayes.terrain import Terrain

# With no more sites than this, scouting saves too little.
_FEW_SITES = 3
# Sites count as unlike once this share of each one's variation is its own.
_UNLIKE = 0.75
_MOST_RANDOM_POINTS = 6
_MOST_TRIES = 3
# How much the belief's doubt counts: in scouting, in a trial with no scouting before it, and in one after scouting.
_DARING_SCOUTS = 1.0
_DARING_ALONE = 0.6
_DARING_AFTER_SCOUTS = 0.15


class Planner:
    """Makes the plan that follows another.

    Args:
        space: The parameters.
        plan: The last plan.
        log: The calls that have been answered.
        earlier: The calls of an earlier search, with a column for each site of this one first.
        waiting: The points of calls that are not answered yet.
    """

    def __init__(
        self, space: Space, plan: Plan, log: CallLog, earlier: CallLog | None, waiting: Array | None = None
    ) -> None:
        self._terrain = Terrain(space, plan.origin)
        self._log = log
        self._sites = log.values.shape[1]
        self._waiting = log.points[:0] if waiting is None else waiting
        self._rng = generator(plan.key, plan.number)
        self._noisy = log.noisy
        self._calls = self._calls_to_learn_from(earlier)
        # The rows that could be the answer, best first.
        self._ranked = log.ranked()
        self._plan = replace(plan, number=plan.number + 1)
        if len(self._ranked) and not self._noisy:
            self._plan = replace(self._plan, best=log.points[self._ranked[0]])
        self._belief = self._learnt_belief()
        self._favourite = self._believed_best()
        if self._noisy and self._favourite is not None:
            self._plan = replace(self._plan, best=self._favourite)

    @property
    def best(self) -> Array | None:
        """The answer: a point that every site has evaluated. Under noise the belief picks it, and not the luckiest."""
        return self._plan.best if len(self._ranked) else None

    def _calls_in(self, log: CallLog, sites: Array) -> Calls:
        rows, columns = np.nonzero(log.calls)
        return Calls(
            self._terrain.of(log.points[rows]), sites[columns], log.values[rows, columns], log.limits[rows, columns]
        )

    def _calls_to_learn_from(self, earlier: CallLog | None) -> Calls:
        """An earlier search's site counts as this one's if it gives the same cost again, and else as a relative."""
        calls = self._calls_in(self._log, np.arange(self._sites))
        if earlier is None:
            return calls
        sites = self._sites + np.arange(earlier.values.shape[1])
        unchanged = self._log.agrees_with(earlier)
        sites[: self._sites][unchanged] -= self._sites
        both = [calls, self._calls_in(earlier, sites)]
        width = max(part.limits.shape[1] for part in both)
        both = [part._replace(limits=widened(part.limits, width)) for part in both]
        return Calls(*map(np.concatenate, zip(*both, strict=True)))

    def _learnt_belief(self) -> Belief | None:
        """None until enough points have a cost."""
        points = np.unique(self._calls.points[np.isfinite(self._calls.costs)], axis=0)
        if len(points) <= min(points.shape[1], _MOST_RANDOM_POINTS):
            return None
        plan = self._plan
        belief = Belief(
            self._calls, self._terrain.of(plan.best), self._terrain, self._sites, plan.settings, noisy=self._noisy
        )
        self._plan = replace(plan, settings=belief.settings)
        return belief

    def _believed_best(self) -> Array | None:
        """Of the rows that are as allowed as the best, the one with the lowest expected cost."""
        if not len(self._ranked):
            return None
        violations = self._log.violations[self._ranked]
        points = self._log.points[self._ranked[violations == violations[0]]]
        if self._belief is None:
            return points[0]
        mean, spread = self._belief.cost(self._terrain.of(points))
        # A far point may be outside the belief's calls, and must not become the answer on a guess.
        return points[np.argmin(mean + spread if self._noisy else mean)]

    def following(self, *, last: bool = False) -> Plan:
        """The next plan. If it is known to be the `last`, it does not scout, since no trial could follow."""
        retries = self._retries()
        if not retries:
            self._judge_trial()
        calls = retries or self._noise_check()
        unlike = self._belief is not None and self._belief.costs.own_share > _UNLIKE
        scouts = self._sites > _FEW_SITES and not unlike
        if scouts and not last and not (self._plan.scouted and self._belief):
            calls = self._not_made_yet(dict(enumerate(self._scouting()))) | calls
            self._plan = replace(self._plan, scouted=True)
        if not calls:
            calls = self._trial(_DARING_AFTER_SCOUTS if scouts else _DARING_ALONE)
        points = np.reshape(list(calls.values()), (len(calls), self._plan.origin.size))
        return replace(self._plan, sites=np.array(list(calls), np.int64), points=points)

    def _is_waiting(self, x: Array) -> bool:
        return bool((self._waiting == x).all(axis=1).any())

    def _retries(self) -> dict[int, Array]:
        """The failed calls of a trial that may yet win, for as long as trying again tends to help."""
        log = self._log
        trial = self._plan.trial
        if trial is None or self._is_waiting(trial) or not len(rows := log.rows_at(trial)):
            return {}
        row = rows[-1]
        failed = np.isnan(log.values[row]) & (log.calls[row] > 0)
        retried = np.maximum(log.calls - 1, 0).sum()
        mended = ((log.calls > 1) & np.isfinite(log.values)).sum()
        if log.calls[row].max() >= _MOST_TRIES or retried >= 4 * (mended + 1):
            return {}
        if len(self._ranked):
            best = self._ranked[0]
            if log.violations[row] > log.violations[best] or np.nansum(log.values[row] - log.values[best]) > 0:
                return {}
        return dict.fromkeys(np.flatnonzero(failed).tolist(), trial)

    def _noise_check(self) -> dict[int, Array]:
        """One repeated call, if the belief doubts that the lowest cost is the best and no noise has shown yet."""
        best = self._plan.best
        if self._noisy or self._favourite is None or np.array_equal(self._favourite, best) or self._is_waiting(best):
            return {}
        repeats = len(self._log.points) - len(np.unique(self._log.points, axis=0))
        return {int(self._rng.integers(self._sites)): best} if repeats <= self._plan.number // 15 else {}

    def _judge_trial(self) -> None:
        plan = self._plan
        if plan.trial is None or self._is_waiting(plan.trial):
            return
        if self._belief is None:
            # Until something succeeds, look further and further.
            radius = plan.radius if np.isfinite(self._calls.costs).any() else 2 * plan.radius
            losses = 0
        elif len(self._ranked) and np.array_equal(plan.trial, plan.best):
            radius = max(0.7 * plan.radius, 2 * plan.step)
            losses = 0
        else:
            losses = (plan.losses + 1) % 2
            radius = plan.radius * (1 if losses else 0.65)
        widest = min((self._terrain.high - self._terrain.low).max() / 2, 1e3)
        self._plan = replace(plan, trial=None, radius=max(min(radius, float(widest)), LEAST_RADIUS), losses=losses)

    def _is_new(self, points: Array) -> Array:
        """Without noise, a point that all sites have been asked about is not worth another call."""
        done = self._log.points[self._log.calls.all(axis=1) & (not self._noisy)]
        known = {x.tobytes() for x in np.vstack([done, self._waiting]) + 0.0}
        return np.array([x.tobytes() not in known for x in self._terrain.x(points) + 0.0], bool)

    def _random_points(self, count: int) -> Array:
        """Points around the start, from a Latin hypercube that successive rounds share."""
        plan = self._plan
        size = plan.origin.size
        rounds = -(-min(size, _MOST_RANDOM_POINTS) // count)
        cube, part = divmod(plan.number - 1, rounds)
        rng = generator(plan.key, "cube", cube)
        strata = rng.permuted(np.tile(np.arange(rounds * count), (size, 1)), axis=1).T
        shares = ((strata + rng.random(strata.shape)) / len(strata))[part * count : (part + 1) * count]
        centre = self._terrain.of(plan.best)
        points = self._terrain.within(self._terrain.box(centre, plan.radius), shares)
        if not self._is_new(points).any():
            points = self._terrain.within(self._terrain.box(centre, 1.0), self._rng.random((5000, size)))
        return points[self._is_new(points)][:count]

    def _proposals(self, belief: Belief) -> tuple[Proposals, Array, float]:
        """The proposals around the point that most surely costs little, that point, and the best's expected cost."""
        log = self._log
        best = self._terrain.of(self._plan.best)
        tried = np.vstack([best, self._calls.points[np.isfinite(self._calls.costs)]])
        tried = np.unique(tried, axis=0)
        tried = tried[np.argsort(abs(tried - best).max(axis=1), kind="stable")[:300]]
        mean, spread = belief.cost(tried)
        log_chance = belief.log_chance(tried)
        likely = log_chance > np.log(0.5)
        centre = tried[np.lexsort([np.where(likely, mean + spread, -log_chance), ~likely])[0]]
        allowed = len(self._ranked) and not log.violations[self._ranked[0]]
        # Points that are closer than this would differ by less than their noise.
        resolved = min(0.3, 2 * belief.costs.lengths.min() * belief.costs.noise**0.25)
        self._plan = replace(self._plan, radius=max(self._plan.radius, float(resolved)))
        proposals = Proposals(belief, self._terrain, centre, self._plan.radius, self._is_new, self._rng)
        return proposals, centre, mean[0] if allowed else mean.max()

    def _scouting(self) -> Array:
        """A point for each site."""
        if self._belief is None:
            points = self._random_points(min(self._sites, 30))
            return self._terrain.x(points[np.arange(self._sites) % len(points)] if len(points) else points)
        proposals, centre, to_beat = self._proposals(self._belief)
        if proposals.exhausted:
            return self._log.points[:0]
        to_beat = min(to_beat, self._belief.cost(centre[None])[0][0])
        points = proposals.possible_bests(proposals.promising(to_beat, _DARING_SCOUTS), self._sites)
        if self._terrain.choice.any():
            # An option may have looked bad only because of the other parameters that it was tried with.
            points[self._rng.integers(self._sites)] = self._terrain.with_rare_option(
                centre, self._calls.points, self._rng
            )
        return self._terrain.x(points)

    def _trial(self, daring: float) -> dict[int, Array]:
        """One point for all the sites."""
        if self._belief is None:
            centre = self._terrain.of(self._plan.best)
            points = self._random_points(1)
        else:
            proposals, centre, to_beat = self._proposals(self._belief)
            if proposals.exhausted:
                return {}
            points = proposals.promising(to_beat, daring)
            if self._plan.trial is not None:
                # The last trial is not answered yet, and the same belief would propose nearly the same point.
                points = proposals.possible_bests(points, 1)
        if not len(points):
            return {}
        trial = self._terrain.x(points[0])
        step = float(np.where(self._terrain.choice, 0, abs(points[0] - centre)).max())
        self._plan = replace(self._plan, trial=trial, step=step, scouted=False)
        return self._not_made_yet(dict.fromkeys(range(self._sites), trial))

    def _not_made_yet(self, calls: dict[int, Array]) -> dict[int, Array]:
        log = self._log
        return {site: x for site, x in calls.items() if self._noisy or not log.calls[log.rows_at(x), site].any()}
