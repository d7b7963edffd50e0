"""The automatic step: a short search at the start, and checks at growing intervals after it.

A check measures the training loss, on common draws, along the line from the model to its mean since
the last check, and at the mean before that. The curve along that line is the loss that the step's
noise adds, and the fall from mean to mean is the progress. The step falls when noise is a large share
of progress, and rises when it is a small one. Nothing depends on the loss's units or the rounds to come.

Those points would have to travel whole, so a method that never sends its model is checked by the
losses that its rounds report: the step falls when their mean does not. So is any method whose clients
cannot be asked for trials. Its first step then comes from the model's size.
"""

import math
from contextlib import suppress
from typing import NamedTuple, Protocol

import numpy as np

from frugalfed.core.errors import Diverged, NoReplies
from frugalfed.core.method import UNUSABLE, Method, Replicating, Server
from frugalfed.core.types import Array, State
from frugalfed.problems.base import Problem

# The first search tries steps this factor apart, and at most so many in each direction.
_LADDER = 3.0
_MOST_TRIALS = 12
# A check comes after at least so many rounds, or after this share of all rounds so far.
_FIRST_CHECK = 4
_CHECK_GROWTH = 0.4
_MEASURED_CLIENTS = 32


class _Pace(NamedTuple):
    """How boldly the step is set.

    Attributes:
        caution: The first step is the search's best divided by this.
        calm: The step rises when noise is below this share of progress.
        too_noisy: The step falls when noise is above this share.
    """

    caution: float
    calm: float
    too_noisy: float


_USUAL = _Pace(caution=4, calm=0.05, too_noisy=0.3)
# A short trial flatters a large step, but less so with few directions for noise to gather in.
_FEW_PARAMETERS = _USUAL._replace(caution=2)
# Random directions among thousands of parameters mostly push where the loss is flat, and no later, smaller step
# takes that back. So a level step does better than one that peaks early and then falls.
_LEVEL = _Pace(caution=6, calm=0.02, too_noisy=0.7)


def untried_step(method: Method, size: int) -> float:
    """A step for a model of standardised inputs, where none can be tried. docs/deployment.md has its measurements."""
    if method.needs.gradients:
        return min(0.1, 3 / math.sqrt(size))
    return 0.1 * math.sqrt(getattr(method, "directions", 1) / size)


class Prober(Protocol):
    """Runs trial work on the clients."""

    @property
    def can_probe(self) -> bool: ...

    def probe(self, number: int, step: float, at_least: int = 1) -> Server:
        """A server whose work leaves no trace once `discard` is called."""

    def discard(self) -> None: ...


class _Look(NamedTuple):
    """What one check measured.

    Attributes:
        now: The loss at the model.
        averaged: The loss at the model's mean since the last check.
        before: The loss at the mean before that.
        noise: The loss that the step's noise adds.
        noted: What the next check needs to know.
    """

    now: float
    averaged: float
    before: float
    noise: float
    noted: State


class AutoStep:
    """Chooses the step size. Its state is the dictionary `tuning`, which the server holds and checkpoints."""

    def __init__(self, method: Method, problem: Problem, prober: Prober) -> None:
        self._method = method
        self._problem = problem
        self._prober = prober

    def _measure(self, state: State, points: list[Array], calls: float = 80) -> list[float]:
        try:
            server = self._prober.probe(1, 0.0, _MEASURED_CLIENTS)
            losses = self._method.measure(state, points, server, self._problem.effort(calls))
        finally:
            self._prober.discard()
        return [float(loss) if loss < UNUSABLE / 1e12 else math.inf for loss in losses]

    @property
    def _goes_by_reports(self) -> bool:
        return isinstance(self._method, Replicating) or not self._prober.can_probe

    def guess(self, state: State) -> float:
        if not self._prober.can_probe:
            return self._pace(state).caution * untried_step(self._method, state["x"].size)
        try:
            return self._method.first_step(state, self._prober.probe(2, 0.0, _MEASURED_CLIENTS))
        finally:
            self._prober.discard()

    def _trial(self, state: State, step: float) -> float:
        try:
            for number in range(self._problem.step_hints.trial_rounds):
                with suppress(NoReplies):
                    state = self._method.round(state, self._prober.probe(2 + number, step))
            return self._measure(state, [state["x"]])[0]
        except Diverged:
            self._prober.discard()
            return math.inf

    def search(self, state: State, best: State) -> None:
        """Walk a ladder of steps from `best["step"]`, which holds the best so far even if the budget ends the walk."""
        if not self._prober.can_probe:
            return
        start_loss = self._measure(state, [state["x"]])[0]
        first_step = best["step"]
        best_loss = self._trial(state, first_step)
        for factor in (_LADDER, 1 / _LADDER):
            for _ in range(2 if factor > 1 and self._problem.step_hints.starts_scarce else _MOST_TRIALS):
                loss = self._trial(state, best["step"] * factor)
                # A larger step must be clearly better.
                gain = start_loss - best_loss
                margin = 0.1 * abs(gain) if factor > 1 and math.isfinite(gain) else 0
                if not (loss < best_loss - margin or (factor < 1 and best_loss == math.inf)):
                    break
                best_loss = loss
                best["step"] *= factor
            if best["step"] != first_step:
                break

    def _pace(self, state: State) -> _Pace:
        size = state["x"].size
        if size > 1000 and not (self._method.needs.gradients or isinstance(self._method, Replicating)):
            return _LEVEL
        return _USUAL if size > 100 else _FEW_PARAMETERS

    def begin(self, state: State, best: float, round: int) -> State:
        step = best / self._pace(state).caution
        ceiling = math.inf if self._problem.step_hints.settles_exactly else best
        return {"step": step, "ceiling": ceiling, "anchor": state, "before": state["x"], "count": 0, "since": round}

    def observe(self, tuning: State, x: Array, loss: float | None) -> State:
        if self._goes_by_reports:
            if loss is None:
                return tuning
            x = np.array([loss])
        total = tuning["total"] + x if tuning["count"] else x.astype(np.float64)
        return tuning | {"total": total, "count": tuning["count"] + 1}

    def due(self, tuning: State, round: int) -> bool:
        return tuning["count"] >= max(_FIRST_CHECK, _CHECK_GROWTH * (round - tuning["count"] - tuning["since"]))

    def _along_the_line(self, tuning: State, state: State, calls_a_round: float) -> _Look | None:
        mean = (tuning["total"] / tuning["count"]).astype(state["x"].dtype)
        points = [state["x"], (state["x"] + mean) / 2, mean, tuning["before"]]
        try:
            now, between, averaged, before = self._measure(state, points, calls_a_round * tuning["count"])
        except NoReplies:
            return None
        return _Look(now, averaged, before, 2 * (now + averaged - 2 * between), {"before": mean})

    def _as_reported(self, tuning: State) -> _Look:
        """Noise cannot be seen here, so it is taken to be neither large nor small."""
        now = float(tuning["total"][0]) / tuning["count"]
        before = tuning.get("reported", math.nan)
        return _Look(now, now, before, _USUAL.calm * (before - now), {"reported": now})

    def check(self, tuning: State, state: State, round: int, calls_a_round: float) -> State | None:
        """The next tuning state, or None if the model has got so much worse that it should go back."""
        reported = self._goes_by_reports
        look = self._as_reported(tuning) if reported else self._along_the_line(tuning, state, calls_a_round)
        if look is None or math.isnan(look.before):
            return tuning | (look.noted if look else {}) | {"count": 0}
        now, averaged, before, noise, noted = look
        progress = before - averaged
        tuning = {"first": before, "moved": 0.0, "retreats": 0} | tuning
        if tuning["retreats"] < 3 and self._much_worse(tuning, now, averaged, before):
            return None
        step = tuning["step"]
        calm = 0
        pace = self._pace(state)
        if not math.isfinite(noise - progress):
            # Some call failed, which tells nothing about the step.
            progress = 0.0
        elif progress <= 0.02 * tuning.get("progress", 0.0) or noise > progress:
            step *= 0.5
        elif noise > pace.too_noisy * progress:
            step *= 0.65
        elif noise < pace.calm * progress:
            calm = tuning.get("calm", 0) + 1
            step = min(step * 1.5, tuning["ceiling"]) if calm > 1 else step
        if not self._problem.step_hints.settles_exactly:
            step = max(step, min(tuning["step"], tuning["ceiling"] * 1.5 / math.sqrt(round - tuning["since"])))
        tuning["moved"] += abs(progress)
        changes = noted | {"step": step, "calm": calm, "progress": max(progress, 0.0)}
        return tuning | changes | {"anchor": state, "count": 0, "retreats": 0}

    def _much_worse(self, tuning: State, now: float, averaged: float, before: float) -> bool:
        """`moved` is all the change so far, which gives the loss a size whatever its units."""
        moved = tuning["moved"]
        if not self._problem.step_hints.settles_exactly:
            return min(now, averaged) - before > 2 * moved > 0 or now > 3 * max(tuning["first"], 1.0)
        # A black box's infinite loss is only a failed call.
        return math.inf > now - before > 0.5 * moved > 0

    def retreat(self, tuning: State) -> tuple[State, State] | None:
        """Go back to the last checked model with a smaller step, unless that has failed too often."""
        retreats = tuning.get("retreats", 0) + 1
        step = tuning["step"]
        if retreats > _MOST_TRIALS:
            return None
        changes = {"step": step / 4, "ceiling": step / 2, "count": 0, "calm": 0, "retreats": retreats}
        return tuning | changes | {"before": tuning["anchor"]["x"]}, tuning["anchor"]
