"""The one driver loop: rounds, evaluations, checkpoints, and the reason for stopping."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from frugalfed.core import checks
from frugalfed.core.clock import working_time
from frugalfed.core.errors import BelowQuorum, Diverged, InputError, NoReplies, RunFailed, SettingError, Stop
from frugalfed.core.notices import counted, log
from frugalfed.core.types import Metrics, State
from frugalfed.problems.evaluation import COUNTED
from frugalfed.problems.judging import no_better_than_constant
from frugalfed.runtime.numerics import repeatable
from frugalfed.runtime.progress import Show, live_progress
from frugalfed.runtime.training import Training
from frugalfed.storage.arrays import pack
from frugalfed.storage.folder import START, RunFolder
from frugalfed.storage.result import Result, result_of

Callback = Callable[[Metrics], object]
# Past so many records, a live fleet keeps only every second one of the older half.
_MOST_RECORDS = 2000
_STATUS = {"interrupted": "interrupted", "diverged": "diverged", "error": "failed"}


@dataclass(frozen=True)
class Plan:
    """How long a run goes on and what it looks at. None of it changes what a round computes."""

    rounds: int | None
    max_calls: int | None = None
    max_seconds: float | None = None
    eval_every: int | None = None
    diagnostics: bool = False
    checkpoint_seconds: float = 5.0

    def __post_init__(self) -> None:
        if self.rounds is not None:
            checks.whole("rounds", self.rounds, 0)
        if self.eval_every is not None:
            checks.whole("eval_every", self.eval_every)
        checks.flag("diagnostics", self.diagnostics)
        checks.positive("checkpoint_seconds", self.checkpoint_seconds, or_zero=True)

    @property
    def endless(self) -> bool:
        return (self.rounds, self.max_calls, self.max_seconds) == (None, None, None)


class Loop:
    def __init__(self, training: Training, plan: Plan, folder: RunFolder | None, callback: Callback | None) -> None:
        if callback is not None and not callable(callback):
            raise SettingError("callback", f"must be a function of one record, not {callback!r}.")
        if (account := training.parts.privacy) and plan.diagnostics:
            raise SettingError("diagnostics", "cannot go with privacy, since its figures are not paid for.")
        if training.aggregator.needs.only_sums and plan.diagnostics:
            raise SettingError("diagnostics", "cannot go with masks, since its figures need each client's own reply.")
        if account and (plan.rounds is None or plan.rounds > account.rounds):
            raise SettingError(
                "rounds", f"must be at most the {account.rounds:,} that the privacy budget was planned for."
            )
        self._training, self._plan, self._folder, self._callback = training, plan, folder, callback
        self._problem, self._budget = training.problem, training.budget
        self._history: list[Metrics] = []
        self._train_seconds = self._earlier_seconds = 0.0
        self._began = self._save_at = time.perf_counter()
        self._started = False
        self.settings: dict[str, Any] = {}
        # The summary and the history that a resumed run had.
        self._earlier: tuple[Metrics, list[Metrics]] = {}, []

    def begin_with(self, start: State | None) -> None:
        """Another first model than the problem's. The folder keeps it, for a run that dies before any checkpoint."""
        if start is not None:
            self._training.state.method |= start["method"]
            self._training.state.buffers = start["buffers"]
            if self._folder:
                self._folder.write(START, pack(start))

    def resume(self) -> None:
        """Go back to the folder's last sound checkpoint, if it has one."""
        assert self._folder is not None
        snapshot = self._folder.last_checkpoint()
        done = snapshot["server"]["round"] if snapshot else 0
        if self._plan.rounds is not None and self._plan.rounds < done:
            raise SettingError("rounds", f"is the total, and {done:,} are done already. Give at least that many.")
        with suppress(InputError):
            self._earlier = self._folder.summary(), self._folder.history()
        self._history = self._folder.rewind(snapshot)
        if snapshot:
            self._training.restore(snapshot)
            self._train_seconds, self._earlier_seconds = snapshot["train_seconds"], snapshot["seconds"]
            self._started = True
        elif (self._folder.path / START).exists():
            self.begin_with(self._folder.arrays(START))
        complete = snapshot and done == self._plan.rounds
        log.info(
            "All %s are done; --rounds sets a higher total." if complete else "Going on after %s.",
            counted(done, "round"),
        )

    def run(self, progress: bool) -> Result:
        training = self._training
        with (
            repeatable(self._problem),
            self._budget.catching_interrupts(),
            training.backend.connected(),
        ):
            self._budget.started = working_time()
            try:
                with live_progress(progress, tuning=bool(training.auto and not training.state.tuning)) as show:
                    reason, message = self._rounds(show)
                return self._conclude(reason, message)
            except RunFailed as failure:
                with suppress(RunFailed):
                    failure.result = self._conclude("error", str(failure))
                raise

    def _rounds(self, show: Show | None) -> tuple[str, str | None]:
        training, rounds = self._training, self._plan.rounds
        # They rest on exact rows, which a private run must not tell of.
        for doubt in () if training.parts.privacy else self._problem.doubts():
            training.warn(doubt)
        try:
            if self._started:
                # Even a run with no round left needs its devices, to finish and evaluate.
                training.backend.wait()
            else:
                self._with_quorum(training.start)
                self._started = True
                if self._problem.trained(training.state.method, training.state.buffers):
                    self._evaluate()
            while rounds is None or training.state.round < rounds:
                self._budget.check_room(training.state.round_calls)
                self._with_quorum(self._one_round)
                if show:
                    show(training.state.round, self._share_done, self.latest)
                if self._folder and time.perf_counter() >= self._save_at:
                    self._checkpoint(self._folder)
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

    def _with_quorum(self, work: Callable[[], None]) -> None:
        """Work that too few devices answered has left no trace, and is done again when they are back."""
        while True:
            self._training.backend.wait()
            with suppress(BelowQuorum):
                return work()

    def _one_round(self) -> None:
        training = self._training
        done = training.state.round + 1
        every = self._plan.eval_every or self._problem.evaluation_interval(done)
        began = working_time()
        try:
            training.advance(self._plan.diagnostics and done % every == 0)
        finally:
            self._train_seconds += working_time() - began
        # A model that devices have seen must not be made again from other replies, which would be a second release.
        if self._folder and training.parts.privacy and not training.backend.simulated:
            self._checkpoint(self._folder)
        if done % every == 0:
            self._evaluate()
        elif "skipped" in training.state.latest:
            self._keep(self._record({}))

    def _explain(self, diverged: Diverged) -> str:
        step, or_auto = self._training.step_size, "" if self._training.auto else ", or 'auto'"
        mend = diverged.mend or (f"Try a smaller step size, such as {step / 10:.3g}{or_auto}." if step else "")
        round = self._training.state.round + 1
        return f"Diverged in round {round}: {diverged}. The last sound model is kept. {mend}".strip()

    def _share_done(self) -> float:
        plan, budget = self._plan, self._budget
        spent = (self._training.state.round, budget.calls, working_time() - budget.started)
        limits = (plan.rounds, plan.max_calls, plan.max_seconds)
        return min(max((used / limit for used, limit in zip(spent, limits, strict=True) if limit), default=0.0), 1.0)

    def _seconds(self) -> float:
        return self._earlier_seconds + time.perf_counter() - self._began

    def _record(self, figures: Metrics) -> Metrics:
        state, step = self._training.state, self._training.step_size
        return {
            "round": state.round,
            **state.latest,
            **figures,
            **({} if step is None else {"step_size": step}),
            **self._budget.counts,
            "train_seconds": self._train_seconds,
        }

    def _keep(self, record: Metrics) -> None:
        self._history.append(record)
        if self._folder:
            self._folder.append_history(record)
        if self._training.backend.live and len(self._history) > _MOST_RECORDS:
            self._history[: _MOST_RECORDS // 2] = self._history[: _MOST_RECORDS // 2 : 2]
            if self._folder:
                self._folder.replace_history(self._history)
                self._checkpoint(self._folder)

    @property
    def latest(self) -> Metrics:
        return self._history[-1] if self._history else {}

    def _evaluate(self) -> None:
        state = self._training.state
        figures = self._training.evaluate(self._training.served(state.method), final=False)
        record = self._record(figures | (self._training.diagnose(state.method) if self._plan.diagnostics else {}))
        self._keep(record)
        if self._callback is not None:
            try:
                stop = self._callback(dict(record))
            except Exception as error:
                raise RunFailed(
                    f"The callback failed after round {state.round}: {type(error).__name__}: {error}"
                ) from error
            if isinstance(stop, bool | np.bool_) and stop:
                raise Stop("callback")

    def _checkpoint(self, folder: RunFolder) -> None:
        began = time.perf_counter()
        times = {"train_seconds": self._train_seconds, "seconds": self._seconds(), "records": len(self._history)}
        folder.save_checkpoint(self._training.snapshot() | times)
        self._training.backend.saved()
        # However large the state, writing it takes at most a twentieth of the time.
        ended = time.perf_counter()
        self._save_at = ended + (
            self._plan.checkpoint_seconds and max(self._plan.checkpoint_seconds, 20 * (ended - began))
        )

    def _answer(self, reason: str) -> State:
        """The method's last word, on a copy, so that the run can still be extended."""
        training, state = self._training, self._training.state
        answer = state.method
        if reason not in ("diverged", "error") and state.started:
            self._budget.allow_finishing()
            try:
                with suppress(Stop, NoReplies, Diverged):
                    answer = training.method.finish(answer, training.probe(0, training.step_size or 0.0))
            except BelowQuorum:
                if self._problem.offers.constraints or self._problem.offers.lower_level:
                    training.warn("Too few devices were there to finish the answer. Resume the run to try again.")
            training.discard()
        return answer

    def _conclude(self, reason: str, message: str | None) -> Result:
        training, problem, state = self._training, self._problem, self._training.state
        training.backend.concluding = True
        if self._folder and self._started:
            self._checkpoint(self._folder)
        if self._folder and reason == "interrupted" and self._earlier[0].get("rounds") == state.round:
            # Nothing new was done, and the clients that gave the earlier figures may not be there.
            self._folder.replace_history(self._earlier[1])
            summary = self._earlier[0] | {"status": reason, "stopped_by": reason}
            return result_of(problem, state.method, state.buffers, summary, self._earlier[1])
        interrupted = self._budget.interrupted
        answer = training.served(self._answer(reason))
        figures = training.evaluate(answer, final=True)
        if self._folder and state.paid_scores:
            self._checkpoint(self._folder)
        if reason not in _STATUS:
            try:
                training.check_last(figures.get("loss"))
            except Diverged as diverged:
                reason, message, answer = "diverged", self._explain(diverged), state.method
                figures = training.evaluate(answer, final=True)
        if reason not in _STATUS and (interrupted or self._budget.interrupted):
            # It came too late to stop a round, but a comparison must not go on to its next run.
            reason = "interrupted"
        if reason == "diverged" and message:
            training.warn(message)
        elif reason not in _STATUS:
            self._warn_of_no_progress(reason, figures)

            of_selector = training.selector.doubt(state.selector) if training.selector else None
            for doubt in filter(None, [no_better_than_constant(figures), of_selector] if state.round else []):
                training.warn(doubt)
        scores = {name: own for name, own in figures.items() if isinstance(own, Real) and "rows" not in name.split("_")}
        record = self._record(scores | {name: figures[name] for name in COUNTED if name in figures})
        history = self._history[:]
        if history and history[-1]["round"] == state.round:
            record = history.pop() | record
        history.append(record)
        summary = {
            "status": _STATUS.get(reason, "finished"),
            "stopped_by": reason,
            **({"message": message} if message else {}),
            "method": type(training.method).__name__,
            "seed": training.seed,
            "rounds": state.round,
            "skipped_rounds": state.skipped,
            **training.facts(),
            **{name: value for name, value in record.items() if name not in ("round", "skipped", "went_back")},
            **figures,
            "warnings": list(training.warnings.values()),
            "seconds": self._seconds(),
        }
        result = replace(result_of(problem, answer, state.buffers, summary, history), settings=self.settings)
        if self._folder:
            self._folder.save_result(result)
        return result

    def _warn_of_no_progress(self, reason: str, figures: Metrics) -> None:
        state, warn = self._training.state, self._training.warn
        first = self._history[0].get("loss") if self._history else None
        if state.round == 0 and reason in ("max_calls", "max_seconds"):
            warn(f"{reason} ran out before one round was done. Raise it, or take fewer local steps.")
        elif state.round and state.skipped == state.round:
            warn("Every round was skipped, because no client had anything usable to send.")
        elif first is not None and state.round >= 10 and figures.get("loss", first) > 1.5 * first > 0:
            warn(f"The training loss rose from {first:.3g} to {figures['loss']:.3g}. Try a smaller step size.")
        elif first is not None and "loss" not in figures and not self._problem.offers.constraints and state.round >= 20:
            last = [float(record.get("loss") or first) for record in self._history[-10:]]
            if min(last) - first > min(3 * np.std(last), 3 * abs(first)):
                warn(
                    f"The loss rose from {first:.3g} to {min(last):.3g}. Try a smaller step size or radius. Both are "
                    "in units of the scale, which is the bounds' widths unless you give one."
                )
