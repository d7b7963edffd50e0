"""The automatic step: a short search at the start, and checks at growing intervals after it.

A check compares three training losses on common draws: at the model, at its mean since the last
check, and at the mean before that. Averaging removes the noise that the step causes, so the first
gap is the noise and the second is the progress. The step falls when noise outweighs progress, and
rises when it is far smaller. No choice depends on the objective's units or on the rounds to come.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import numpy as np

from frugalfed.core.errors import Diverged, NoReplies
from frugalfed.core.method import UNUSABLE, Method, Server
from frugalfed.core.types import Array, State

import os
P = dict(ladder=3.0, cap=4, shrink=0.3, grow=0.05, spacing=1.4, down=0.6, up=1.5, margin=0.1, back=0.4, first=4)
P.update(eval(os.environ.get("P", "{}")))
_MOST_TRIALS = 12
_MEASURED_CLIENTS = 32


class Prober(Protocol):
    def probe(self, number: int, step: float, at_least: int = 1) -> Server:
        """A server whose work leaves no trace once `discard` is called."""

    def discard(self) -> None: ...


class AutoStep:
    """Holds no state of its own: `tuning` is the server's, and goes into checkpoints."""

    def __init__(self, method: Method, prober: Prober, effort: Callable[[float], int], trial_rounds: int) -> None:
        self._method, self._prober, self._effort, self._trial_rounds = method, prober, effort, trial_rounds

    def _measure(self, state: State, points: list[Array], calls: float) -> list[float]:
        try:
            server = self._prober.probe(1, 0.0, _MEASURED_CLIENTS)
            losses = self._method.measure(state, points, server, self._effort(calls))
        finally:
            self._prober.discard()
        return [float(loss) if loss < UNUSABLE / 1e12 else math.inf for loss in losses]

    def guess(self, state: State) -> float:
        try:
            return self._method.first_step(state, self._prober.probe(2, 0.0))
        finally:
            self._prober.discard()

    def _trial(self, state: State, step: float) -> float:
        try:
            for number in range(self._trial_rounds):
                with suppress(NoReplies):
                    state = self._method.round(state, self._prober.probe(2 + number, step))
            self._prober.discard()
            return self._measure(state, [state["x"]], 80)[0]
        except Diverged:
            self._prober.discard()
            return math.inf

    def search(self, state: State, tuning: State) -> None:
        """Walk a ladder of steps from `tuning["step"]`, which always holds the best so far."""
        start = self._measure(state, [state["x"]], 80)[0]
        best = self._trial(state, tuning["step"])
        for factor in (P["ladder"], 1 / P["ladder"]):
            moved = False
            for _ in range(_MOST_TRIALS):
                loss = self._trial(state, tuning["step"] * factor)
                # A larger step must be clearly better: a short trial flatters it.
                margin = P["margin"] * abs(start - best) if factor > 1 and math.isfinite(start - best) else 0
                if not (loss < best - margin or (factor < 1 and best == math.inf)):
                    break
                best, tuning["step"], moved = loss, tuning["step"] * factor, True
            if moved:
                break
        tuning["step"] *= P["back"]

    def begin(self, state: State, step: float, round: int, calls: int) -> State:
        """Tuning state for a fresh start from `state`."""
        return {"step": step, "anchor": state, "before": state["x"], "ceiling": step * P["cap"], "count": 0, "since": round, "calls": calls}

    def observe(self, tuning: State, x: Array) -> State:
        total = tuning["total"] + x if tuning["count"] else x.astype(np.float64)
        return tuning | {"total": total, "count": tuning["count"] + 1}

    def due(self, tuning: State, round: int) -> bool:
        return tuning["count"] >= max(P["first"], (P["spacing"] - 1) * (round - tuning["count"] - tuning["since"]))

    def check(self, tuning: State, state: State, calls: int) -> State | None:
        """The next tuning state, or None if the model has got so much worse that it should go back."""
        mean = (tuning["total"] / tuning["count"]).astype(state["x"].dtype)
        points = [state["x"], (state["x"] + mean) / 2, mean, tuning["before"]]
        now, between, averaged, before = self._measure(state, points, calls - tuning["calls"])
        noise, progress = 2 * (now + averaged - 2 * between), before - averaged
        gained = tuning.get("gained", 0.0)
        if os.environ.get("V"): print(f"  n={tuning['count']} step={tuning['step']:.2e} now={now:.4f} q/p={noise/progress if progress else 0:.2f} avg={averaged:.4f} before={before:.4f}")
        if before < math.inf and (now == math.inf or min(now, averaged) - before > 2 * gained > 0):
            return None
        step, calm = tuning["step"], 0
        if not math.isfinite(noise - progress):
            progress = 0.0
        elif progress <= 0.02 * tuning.get("progress", 0.0) or noise > P["shrink"] * progress:
            step *= P["down"]
        elif noise < P["grow"] * progress:
            calm = tuning.get("calm", 0) + 1
            step = min(step * P["up"], tuning["ceiling"]) if calm > 1 else step
        return tuning | {
            "step": step,
            "anchor": state,
            "before": mean,
            "count": 0,
            "calls": calls,
            "calm": calm,
            "progress": max(progress, 0.0),
            "gained": gained + abs(progress),
            "retreats": 0,
        }

    def retreat(self, tuning: State) -> tuple[State, State] | None:
        """Go back to the last checked model with a smaller step, unless that has failed too often."""
        retreats = tuning.get("retreats", 0) + 1
        if retreats > _MOST_TRIALS:
            return None
        return tuning | {"step": tuning["step"] / 4, "count": 0, "calm": 0, "retreats": retreats}, tuning["anchor"]
