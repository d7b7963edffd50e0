"""The state of a search whose calls are answered at any time, and in any order."""

from dataclasses import dataclass, replace

import numpy as np

from frugalfed.core.call_log import MOST_LIMITS, CallLog
from frugalfed.core.space import Space
from frugalfed.core.types import Array, Metrics, State
from frugalfed.methods.bayes.plan import Plan
from frugalfed.methods.bayes.planner import Planner


@dataclass(frozen=True, kw_only=True)
class Notebook:
    """Every call that was planned, in the order in which they are handed out.

    Attributes:
        plan: The fields of the latest `Plan`.
        earlier: The log of an earlier search, if there is one.
        sites: Each call's site.
        points: Each call's point.
        rounds: Each call's round, counted from 1.
        results: Each call's cost and limits, or NaN.
        asked: How many of the calls have been handed out.
        told: The places of the calls that have been answered, in the order of their answers.
        losses: The answer's mean cost after each of those, or NaN if there was no answer yet.
        best: The answer, once there is one.
    """

    plan: State
    earlier: State | None
    sites: Array
    points: Array
    rounds: Array
    results: Array
    asked: int
    told: Array
    losses: Array
    best: Array | None

    @classmethod
    def first(cls, key: int, start: Array, sites: int, earlier: State | None) -> "Notebook":
        plan = Plan.first(key, start, sites)
        return cls(
            plan=vars(plan),
            earlier=earlier,
            sites=plan.sites,
            points=plan.points,
            rounds=np.ones(sites, np.int64),
            results=np.full((sites, 1 + MOST_LIMITS), np.nan),
            asked=0,
            told=np.empty(0, np.int64),
            losses=np.empty(0),
            best=None,
        )

    @property
    def pending(self) -> list[int]:
        return np.setdiff1d(np.arange(self.asked), self.told).tolist()

    @property
    def _site_count(self) -> int:
        return int(self.sites.max()) + 1

    def _log(self) -> CallLog:
        """It does not depend on the order of the answers."""
        told = np.sort(self.told)
        results = self.results[told]
        empty = CallLog.empty(self.points.shape[1], self._site_count)
        return empty.with_calls(self.points[told], self.sites[told], results[:, 0], results[:, 1:], self.rounds[told])

    def _planner(self, space: Space) -> Planner:
        earlier = CallLog.of(self.earlier) if self.earlier else None
        return Planner(space, Plan(**self.plan), self._log(), earlier, np.delete(self.points, self.told, axis=0))

    def _room(self, max_calls: int | None) -> float:
        return np.inf if max_calls is None else max_calls - len(self.sites)

    def _with_next_round(self, space: Space, max_calls: int | None) -> "Notebook":
        plan = self._planner(space).following(last=self._room(max_calls) < 2 * self._site_count)
        return replace(
            self,
            plan=vars(plan),
            sites=np.append(self.sites, plan.sites),
            points=np.vstack([self.points, plan.points]),
            rounds=np.append(self.rounds, np.full(len(plan.sites), self.rounds[-1] + 1)),
            results=np.vstack([self.results, np.full((len(plan.sites), 1 + MOST_LIMITS), np.nan)]),
        )

    def after_asking(self, count: int, space: Space, max_calls: int | None) -> "Notebook":
        """With up to `count` more calls handed out. A round is planned only while all the sites fit in the budget."""
        notebook = self
        while len(notebook.sites) < self.asked + count and notebook._room(max_calls) >= self._site_count:
            notebook = notebook._with_next_round(space, max_calls)
            if not len(notebook.plan["sites"]):
                break
        available = min(len(notebook.sites), max(max_calls or len(notebook.sites), self.asked))
        return replace(notebook, asked=min(self.asked + count, available))

    def after_telling(self, place: int, result: Array, space: Space) -> "Notebook":
        results = self.results.copy()
        results[place] = result
        notebook = replace(self, results=results, told=np.append(self.told, place))
        log = notebook._log()
        lowest = next(iter(log.points[log.ranked()]), None)
        best = notebook._planner(space).best if log.noisy else lowest
        loss = np.nan if best is None else log.answer_at(best)["costs"].mean()
        return replace(notebook, best=best, losses=np.append(self.losses, loss))

    def reason_to_end(self, max_calls: int | None) -> str | None:
        """Why there is nothing left to ask or to tell, if there is nothing."""
        if len(self.told) < max(self.asked, min(len(self.sites), max_calls or len(self.sites))):
            return None
        if self._room(max_calls) < self._site_count:
            return "max_calls"
        return None if len(self.plan["sites"]) else "exhausted"

    def state(self) -> State:
        """As a run's method would have it."""
        log = self._log()
        return log._asdict() | ({"x": self.plan["origin"]} if self.best is None else log.answer_at(self.best))

    def history(self) -> list[Metrics]:
        """A record for each answer. Before the first, there is one that says so."""
        rounds = np.maximum.accumulate(self.rounds[self.told]).tolist()
        failures = np.isnan(self.results[self.told, 0]).cumsum().tolist()
        records: list[Metrics] = [
            {"round": round, "function_calls": calls, "failed_calls": failed}
            | ({} if np.isnan(loss) else {"loss": loss})
            for calls, (round, failed, loss) in enumerate(zip(rounds, failures, self.losses.tolist(), strict=True), 1)
        ]
        return records or [{"round": 0, "function_calls": 0, "failed_calls": 0}]
