"""The one driver loop: rounds, evaluations, checkpoints, and the reason for stopping."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from frugalfed.core.clock import working_time
from frugalfed.core.errors import BelowQuorum, Diverged, InputError, NoReplies, RunFailed, SettingError, Stop
from frugalfed.core.notices import counted, log
from frugalfed.core.types import Metrics, State
from frugalfed.problems.evaluation import COUNTED
from frugalfed.runtime import advice
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.history import History
from frugalfed.runtime.interrupts import catching_interrupts
from frugalfed.runtime.numerics import repeatable
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.plan import Plan
from frugalfed.runtime.population import Population
from frugalfed.runtime.progress import Show, live_progress
from frugalfed.runtime.run_warnings import RunWarnings
from frugalfed.runtime.summary import doubts_of, facts_of
from frugalfed.runtime.training import Training
from frugalfed.storage.arrays import pack
from frugalfed.storage.folder import START, RunFolder
from frugalfed.storage.outcome import Solution, solution_of

Callback = Callable[[Metrics], object]
# The status of a run that stopped for one of these reasons. For any other, it is `finished`.
_ENDED_BADLY = {"interrupted": "interrupted", "diverged": "diverged", "error": "failed"}


@dataclass(frozen=True, kw_only=True)
class Output:
    """Where a run's records go.

    Attributes:
        folder: Keeps the history, the checkpoints and the result.
        callback: Gets each evaluation's record, and returns True to stop the run.
        saves_every_round: Whether each round is checkpointed before anybody sees its model.
        bounded_history: Whether old records are thinned out, for a run that may never end.
    """

    folder: RunFolder | None = None
    callback: Callback | None = None
    saves_every_round: bool = False
    bounded_history: bool = False

    def __post_init__(self) -> None:
        if self.callback is not None and not callable(self.callback):
            raise SettingError("callback", f"must be a function of one record, not {self.callback!r}.")


class Loop:
    """Drives a run from its first round, or from a checkpoint, to its result."""

    def __init__(
        self, parts: Parts, plan: Plan, population: Population, budget: Budget, warnings: RunWarnings, output: Output
    ) -> None:
        self.parts = parts
        self._problem = parts.problem
        self._plan = plan
        self._population = population
        self._budget = budget
        self._warnings = warnings
        self._output = output
        self._folder = output.folder
        self._training = Training(parts, population, budget, warnings)
        self._state = self._training.state
        self._evaluator = self._training.evaluator
        self._history = History(output.folder)
        self._started = False
        self._began = time.perf_counter()
        self._next_checkpoint = self._began
        self._train_seconds = 0.0
        # What a resumed run had: its seconds, its summary and its history.
        self._earlier_seconds = 0.0
        self._earlier_summary: Metrics = {}
        self._earlier_history: list[Metrics] = []

    @property
    def round(self) -> int:
        return self._state.round

    @property
    def latest(self) -> Metrics:
        """The last evaluation's record."""
        return self._history.latest

    def method_state(self) -> State:
        return self._state.method

    def begin_with(self, start: State | None) -> None:
        """Take another first model than the problem's. The folder keeps it, for a run that dies before a checkpoint."""
        if start is not None:
            self._training.begin_with(start)
            if self._folder:
                self._folder.write(START, pack(start))

    def resume(self) -> None:
        """Go back to the folder's last sound checkpoint, if it has one."""
        folder = self._folder
        assert folder is not None
        snapshot = folder.last_checkpoint()
        done = snapshot["server"]["round"] if snapshot else 0
        if self._plan.rounds is not None and self._plan.rounds < done:
            raise SettingError("rounds", f"is the total, and {done:,} are done already. Give at least that many.")
        with suppress(InputError):
            self._earlier_summary = folder.summary()
            self._earlier_history = folder.history()
        self._history.records = folder.rewind(snapshot)
        if snapshot:
            self._training.restore(snapshot)
            self._train_seconds = snapshot["train_seconds"]
            self._earlier_seconds = snapshot["seconds"]
            self._started = True
        elif (folder.path / START).exists():
            self.begin_with(folder.arrays(START))
        if snapshot and done == self._plan.rounds:
            log.info("All %s are done; --rounds sets a higher total.", counted(done, "round"))
        else:
            log.info("Going on after %s.", counted(done, "round"))

    def run(self, settings: dict[str, Any], progress: bool) -> Solution:
        """Run to the end. `settings` is the run's description, which the solution carries."""
        tuning = self._training.chooses_step and not self._state.tuning
        with repeatable(self._problem), catching_interrupts(self._budget), self._population.backend.connected():
            self._budget.started = working_time()
            try:
                with live_progress(progress, tuning) as show:
                    reason, message = self._rounds(show)
                return replace(self._conclude(reason, message), settings=settings)
            except RunFailed as failure:
                with suppress(RunFailed):
                    failure.result = replace(self._conclude("error", str(failure)), settings=settings)
                raise

    def _rounds(self, show: Show | None) -> tuple[str, str | None]:
        """Why the rounds stopped, and a message if that needs one."""
        for warning in (*self.parts.privacy.data_warnings(self._problem), *self._problem.caveats()):
            self._warnings.warn(warning)
        if show:
            self._problem.report_work_to(lambda work: show(self.round, self._share_done, self.latest | work))
        try:
            self._begin()
            while self._plan.rounds is None or self.round < self._plan.rounds:
                self._budget.check_room(self._training.calls_ahead)
                self._with_quorum(self._one_round)
                if show:
                    show(self.round, self._share_done, self.latest)
                if self._folder and time.perf_counter() >= self._next_checkpoint:
                    self._checkpoint()
        except Stop as stop:
            return stop.reason, None
        except Diverged as diverged:
            return "diverged", self._explain(diverged)
        except KeyboardInterrupt:
            # A second Ctrl-C can land anywhere, so the state is not fit to save. One from the user's own code is.
            if self._budget.interrupted:
                raise
            return "interrupted", None
        return "rounds", None

    def _begin(self) -> None:
        if self._started:
            # Even a run with no round left needs its devices, to finish and evaluate.
            self._population.attendance.wait(self._evaluator.latest)
            return
        self._with_quorum(self._training.start)
        self._started = True
        if self._problem.trained(self._state.method, self._state.buffers):
            self._evaluate()

    def _with_quorum(self, work: Callable[[], None]) -> None:
        """Work that too few devices answered has left no trace, and is done again when they are back."""
        while True:
            self._population.attendance.wait(self._evaluator.latest)
            with suppress(BelowQuorum):
                return work()

    def _one_round(self) -> None:
        done = self.round + 1
        evaluating = done % (self._plan.eval_every or self._problem.evaluation_interval(done)) == 0
        began = working_time()
        try:
            self._training.advance(self._plan.diagnostics and evaluating)
        finally:
            self._train_seconds += working_time() - began
        if self._output.saves_every_round:
            self._checkpoint()
        if evaluating:
            self._evaluate()
        elif "skipped" in self._state.latest:
            self._keep(self._record({}))

    def _explain(self, diverged: Diverged) -> str:
        training = self._training
        return advice.divergence_message(diverged, self.round, training.step_size, automatic=training.chooses_step)

    def _share_done(self) -> float:
        spent = (self.round, self._budget.calls, working_time() - self._budget.started)
        limits = (self._plan.rounds, self._plan.max_calls, self._plan.max_seconds)
        shares = [used / limit for used, limit in zip(spent, limits, strict=True) if limit]
        return min(max(shares, default=0.0), 1.0)

    def _seconds(self) -> float:
        return self._earlier_seconds + time.perf_counter() - self._began

    def _record(self, figures: Metrics) -> Metrics:
        step = self._training.step_size
        return {
            "round": self.round,
            **self._state.latest,
            **figures,
            **({} if step is None else {"step_size": step}),
            **self._budget.counts,
            "train_seconds": self._train_seconds,
        }

    def _keep(self, record: Metrics) -> None:
        self._history.add(record)
        if self._output.bounded_history and self._history.too_long:
            self._history.thin_out()
            # A checkpoint counts the records before it.
            self._checkpoint()

    def _evaluate(self) -> None:
        figures = self._evaluator.figures(self._evaluator.served(self._state.method), final=False)
        if self._plan.diagnostics:
            figures |= self._training.diagnose()
        record = self._record(figures)
        self._keep(record)
        if self._output.callback is None:
            return
        try:
            stop = self._output.callback(dict(record))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise RunFailed(f"The callback failed after round {self.round}: {cause}") from error
        if isinstance(stop, bool | np.bool_) and stop:
            raise Stop("callback")

    def _checkpoint(self) -> None:
        if self._folder is None:
            return
        began = time.perf_counter()
        progress = {
            "train_seconds": self._train_seconds,
            "seconds": self._seconds(),
            "records": len(self._history.records),
        }
        self._folder.save_checkpoint(self._training.snapshot() | progress)
        self._population.states.saved()
        ended = time.perf_counter()
        interval = self._plan.checkpoint_seconds
        # However large the state, writing it takes at most a twentieth of the time.
        self._next_checkpoint = ended + max(interval, 20 * (ended - began)) if interval else ended

    def _answer(self, reason: str) -> State:
        """The method's last word, or else its last state."""
        if reason in ("diverged", "error") or not self._state.started:
            return self._state.method
        self._budget.allow_finishing()
        try:
            with suppress(Stop, NoReplies, Diverged):
                return self._training.finished()
        except BelowQuorum:
            if self._problem.offers.constraints or self._problem.offers.lower_level:
                self._warnings.warn("Too few devices were there to finish the answer. Resume the run to try again.")
        return self._state.method

    def _conclude(self, reason: str, message: str | None) -> Solution:
        state = self._state
        self._budget.concluding = True
        if self._started:
            self._checkpoint()
        if self._folder and reason == "interrupted" and self._earlier_summary.get("rounds") == self.round:
            # Nothing new was done, and the clients that gave the earlier figures may not be there.
            self._folder.replace_history(self._earlier_history)
            summary = self._earlier_summary | {"status": reason, "stopped_by": reason}
            return solution_of(self._problem, state.method, state.buffers, summary, self._earlier_history)
        interrupted = self._budget.interrupted
        self._population.attendance.conclude(well=reason not in _ENDED_BADLY)
        answer = self._evaluator.served(self._answer(reason))
        figures = self._evaluator.figures(answer, final=True)
        if state.paid_scores:
            self._checkpoint()
        if reason not in _ENDED_BADLY:
            try:
                self._training.check_last_loss(figures.get("loss"))
            except Diverged as diverged:
                reason = "diverged"
                message = self._explain(diverged)
                answer = state.method
                figures = self._evaluator.figures(answer, final=True)
        if reason not in _ENDED_BADLY and (interrupted or self._budget.interrupted):
            # It came too late to stop a round, but a comparison must not go on to its next run.
            reason = "interrupted"
        if reason == "diverged" and message:
            self._warnings.warn(message)
        elif reason not in _ENDED_BADLY:
            for doubt in doubts_of(self.parts, self._training, self._budget, reason, self._history.records, figures):
                self._warnings.warn(doubt)
        history = self._history.ending_with(self._record(_scores_in(figures)))
        summary = self._summary(reason, message, history[-1], figures)
        summary |= self.parts.method.findings(answer, self._problem)
        solution = solution_of(self._problem, answer, state.buffers, summary, history)
        if self._folder:
            self._folder.save_solution(solution)
        return solution

    def _summary(self, reason: str, message: str | None, last_record: Metrics, figures: Metrics) -> Metrics:
        return {
            "status": _ENDED_BADLY.get(reason, "finished"),
            "stopped_by": reason,
            **({"message": message} if message else {}),
            "method": type(self.parts.method).__name__,
            "seed": self.parts.seed,
            "rounds": self.round,
            "skipped_rounds": self._state.skipped,
            **facts_of(self.parts, self._training, self._population, self._warnings),
            **{name: value for name, value in last_record.items() if name not in ("round", "skipped", "went_back")},
            **figures,
            "warnings": list(self._warnings.by_topic.values()),
            "seconds": self._seconds(),
        }


def _scores_in(figures: Metrics) -> Metrics:
    """Those of the last figures that a record holds: single numbers, but no sizes of the data."""
    scores = {
        name: value for name, value in figures.items() if isinstance(value, Real) and "rows" not in name.split("_")
    }
    return scores | {name: figures[name] for name in COUNTED if name in figures}
