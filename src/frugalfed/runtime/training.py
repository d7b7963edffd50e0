"""The step from one round to the next."""

import math
import secrets
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from frugalfed.core.errors import BelowQuorum, Diverged, NoReplies, SettingError, Stop
from frugalfed.core.types import Metrics, State
from frugalfed.runtime.auto_step import AutoStep
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.client_faults import ClientFaults
from frugalfed.runtime.evaluator import Evaluator
from frugalfed.runtime.messenger import Messenger
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.population import Population
from frugalfed.runtime.replies import fault
from frugalfed.runtime.round_server import RoundServer, RunContext
from frugalfed.runtime.run_warnings import RunWarnings
from frugalfed.runtime.served_average import averaged
from frugalfed.runtime.stages.base import Attachment
from frugalfed.runtime.stages.buffers import BuffersAttachment
from frugalfed.runtime.stages.store import SelectorAttachment
from frugalfed.runtime.state import ServerState
from frugalfed.selection.default import average_of, selector_of

# The share of a budget that the automatic step's first search may use.
_SEARCH_SHARE = 1 / 3
# For all of a pretrained model, where a search would take longer than the run. It is MeZO's.
_WHOLE_MODEL_STEP = 1e-6


def _given_step(parts: Parts) -> Any:
    """The method's step size, which is `auto` only if the automatic step may look for one."""
    step = getattr(parts.method, "step_size", 0.0)
    if step != "auto":
        return step
    if parts.problem.stores_scalar_log:
        return _WHOLE_MODEL_STEP
    return parts.privacy.fixed_step(parts.method, parts.problem.facts()["parameters"]) or step


class Training:
    """Owns the server's state, and moves it on one round at a time. Only the loop holds it."""

    def __init__(self, parts: Parts, population: Population, budget: Budget, warnings: RunWarnings) -> None:
        problem = parts.problem
        self._parts = parts
        self._problem = problem
        self._method = parts.method
        self._population = population
        self._budget = budget
        self._given_step = _given_step(parts)
        self._auto = AutoStep(parts.method, problem, self) if self._given_step == "auto" else None
        messenger = Messenger(secrets.token_hex(4), population.backend, budget)
        self._context = RunContext(parts, messenger, ClientFaults(), warnings, {})
        self.selector = selector_of(problem.stream) if problem.stream else None
        self.state = ServerState(method=problem.start(parts.seed), buffers=problem.first_buffers(), started=False)
        self.evaluator = Evaluator(parts, population.scorer, self.state)
        # The method's state before the last round, to go back to if that round turns out to have diverged.
        self._previous: State = {}

    @property
    def chooses_step(self) -> bool:
        return self._auto is not None

    @property
    def step_size(self) -> float | None:
        """The next round's step. It is None until the automatic step has found one."""
        if self._auto:
            return self.state.tuning.get("step")
        return self._method.step_at(float(self._given_step), self.state.round)

    @property
    def calls_ahead(self) -> int:
        """The calls that the next round is likely to make."""
        known = self._method.calls_ahead(self.state.method)
        return self.state.round_calls if known is None else known

    @property
    def failures(self) -> dict[str, int]:
        """By client name, its failed calls since its last good one."""
        return self._context.faults.snapshot()["failures"]

    def begin_with(self, start: State) -> None:
        """Take another first model than the problem's."""
        self.state.method |= start["method"]
        self.state.buffers = start["buffers"]

    @property
    def can_probe(self) -> bool:
        return self._population.attendance.can_probe

    def probe(self, number: int, step: float, at_least: int = 1) -> RoundServer:
        """A server for work outside the rounds, which leaves no trace once `discard` is called."""
        parts = self._parts
        state = self.state
        attachments = [BuffersAttachment(state.buffers, parts.aggregator)] if state.buffers else []
        available = self._population.attendance.available(training=False)
        return RoundServer(
            self._context, state.round, step, available, parts.aggregator, attachments, probe=number, at_least=at_least
        )

    def discard(self) -> None:
        self._population.states.settle(False)

    def start(self) -> None:
        """Run the method's own start. If no client can answer it yet, the first round tries again."""
        with suppress(NoReplies):
            self._start_method()

    def _start_method(self) -> None:
        try:
            self.state.method = self._method.start(self.state.method, self.probe(1, 0.0))
            self.state.started = True
        finally:
            self.discard()

    def advance(self, diagnosing: bool) -> None:
        """One round. If it raises, the state is as it was, or back at the last sound model."""
        state = self.state
        try:
            if not state.started:
                self._start_method()
            if self._auto:
                self._tune(self._auto)
            self._round(diagnosing)
        except NoReplies:
            state.latest = {"skipped": True}
            state.skipped += 1
        except Diverged:
            self.discard()
            if not self._retreat():
                raise
        except BaseException:
            self.discard()
            raise
        state.round += 1

    def _tune(self, auto: AutoStep) -> None:
        state = self.state
        if not state.tuning:
            best = {"step": auto.guess(state.method)}
            with self._budget.only(_SEARCH_SHARE):
                auto.search(state.method, best)
            self.discard()
            state.tuning = auto.begin(state.method, best["step"], state.round)
        elif auto.due(state.tuning, state.round):
            calls_a_client = state.round_calls / self._parts.cohort_size(len(self._problem.names))
            checked = auto.check(state.tuning, state.method, state.round, calls_a_client)
            if checked is None:
                raise Diverged("the loss rose sharply")
            state.tuning = checked

    def _retreat(self) -> bool:
        """Go back to the automatic step's last sound model with a smaller step. False if there is no such way."""
        state = self.state
        earlier = self._auto.retreat(state.tuning) if self._auto and state.tuning else None
        if earlier is None:
            return False
        state.tuning, state.method = earlier
        state.latest = {"went_back": True}
        state.average = {}
        self._previous = {}
        self._population.states.forget()
        return True

    def _round(self, diagnosing: bool) -> None:
        state = self.state
        calls_before = self._budget.calls
        self._population.attendance.begin_round(state.round, state.method)
        buffers = BuffersAttachment(state.buffers, self._parts.aggregator) if state.buffers else None
        selecting = self._selector_attachment()
        server = self._round_server([attachment for attachment in (buffers, selecting) if attachment], diagnosing)
        try:
            following = self._method.round(state.method, server)
        except NoReplies:
            self._accept(selecting, range(server.clients), server.unheard)
            raise
        self._check_sound(following, server.metrics.get("loss"))
        self._accept(selecting, server.refused, server.unheard)
        self._previous = state.method
        state.method = following
        state.latest = server.metrics
        state.round_calls = self._budget.calls - calls_before
        if buffers:
            state.buffers = buffers.combined()
        self._observe(server)

    def _selector_attachment(self) -> SelectorAttachment | None:
        if self.selector is None:
            return None
        model = self._problem.trained(self.state.method, self.state.buffers)
        assert model is not None
        return SelectorAttachment(self._parts, self.selector, self.state.selector, model)

    def _round_server(self, attachments: list[Attachment], diagnosing: bool) -> RoundServer:
        parts = self._parts
        round = self.state.round
        available = self._population.attendance.available(training=self.selector is not None)
        aggregator = parts.privacy.round_aggregator(parts.aggregator, parts.method, parts.problem, round)
        step = self.step_size or 0.0
        return RoundServer(self._context, round, step, available, aggregator, attachments, diagnosing=diagnosing)

    def _accept(self, selecting: SelectorAttachment | None, refused: Collection[int], unheard: Collection[int]) -> None:
        if selecting:
            self.state.selector = selecting.next_state()
        self._population.states.settle(True, refused, unheard)

    def _observe(self, server: RoundServer) -> None:
        """Keep what follows from an accepted round: the served average, who was set aside, and the step's evidence."""
        state = self.state
        hints = self._problem.average_hints
        rounds_averaged = average_of(self._problem.stream, hints.least_rounds)
        if rounds_averaged > 1:
            model = state.method[self._problem.model_key]
            state.average = averaged(state.average, model, rounds_averaged, restarts=hints.restarts)
        for client, distrusted in server.set_aside.items():
            name = self._problem.names[client]
            state.set_aside[name] = state.set_aside.get(name, 0) + np.array([distrusted, 1])
        if self._auto:
            state.tuning = self._auto.observe(state.tuning, state.method["x"], server.metrics.get("loss"))

    def _check_sound(self, following: State, loss: float | None) -> None:
        state = self.state
        if not isinstance(following, dict) or not (
            self._problem.stores_scalar_log or np.shape(following.get("x", ())) == state.method["x"].shape
        ):
            raise SettingError("method", "must return a state from round() whose 'x' has the model's shape.")
        if fault({"x": following["x"]}, {}):
            raise Diverged("the model is no longer finite")
        if state.first_loss is None:
            state.first_loss = loss
        self._check_loss(loss)

    def check_last_loss(self, loss: float | None) -> None:
        """The loss of an evaluation is a plain mean, so it is not believed where some clients may lie."""
        if not self._parts.aggregator.liars(len(self._problem.names)):
            self._check_loss(loss)

    def _check_loss(self, loss: float | None) -> None:
        """Raise Diverged, and step back a round, if the present model's loss has blown up."""
        state = self.state
        if loss is None or state.first_loss is None:
            return
        if self._problem.blew_up(state.method, loss, state.first_loss, self._training_loss):
            state.method = self._previous or state.method
            state.average = {}
            raise Diverged(f"the loss rose from {state.first_loss:.3g} to {loss:.3g}")

    def _training_loss(self) -> float:
        return self.evaluator.figures(self.state.method, final=False).get("loss", math.inf)

    def diagnose(self) -> Metrics:
        """The costly figures of the present model."""
        state = self.state
        figures = {}
        if state.started:
            with suppress(Stop, NoReplies, BelowQuorum, Diverged):
                figures = self._method.diagnose(state.method, self.probe(1, self.step_size or 0.0))
        self.discard()
        return figures | self._population.scorer.diagnose(self.evaluator.question(state.method))

    def finished(self) -> State:
        """The method's last word. It is made on a copy, so that the run can still be extended."""
        try:
            return self._method.finish(self.state.method, self.probe(0, self.step_size or 0.0))
        finally:
            self.discard()

    def snapshot(self) -> State:
        return {
            "server": dict(vars(self.state)),
            **self._population.snapshot(),
            "counts": dict(self._budget.counts),
            **self._context.faults.snapshot(),
            "warnings": dict(self._context.warnings.by_topic),
        }

    def restore(self, snapshot: State) -> None:
        # An earlier release's checkpoint lacks some fields, which then have their defaults.
        vars(self.state).update(vars(ServerState(**snapshot["server"])))
        self._population.restore(snapshot)
        self._budget.counts.update(snapshot["counts"])
        self._context.faults.restore(snapshot)
        self._context.warnings.by_topic = snapshot["warnings"]
