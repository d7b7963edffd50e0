"""A run's state, and the step from one round to the next."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import BelowQuorum, Diverged, NoReplies, SettingError, Stop
from frugalfed.core.method import Method, Replicating
from frugalfed.core.needs import Offers, check_fit
from frugalfed.core.selector import Selector
from frugalfed.core.types import Array, Metrics, State
from frugalfed.problems.base import Problem
from frugalfed.problems.learning import Learning
from frugalfed.runtime.auto_step import AutoStep
from frugalfed.runtime.backends.base import Backend, Simulation
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.extras import Attachments, Selecting
from frugalfed.runtime.replies import fault
from frugalfed.runtime.round import Link, RoundServer
from frugalfed.selection.default import selector_of

# The share of a budget that the automatic step's first search may use.
_SEARCH_SHARE = 1 / 3


@dataclass
class ServerState:
    """Everything that the server carries from round to round."""

    round: int = 0
    method: State = field(default_factory=dict)
    tuning: State = field(default_factory=dict)
    selector: State = field(default_factory=dict)
    buffers: State = field(default_factory=dict)
    # The last round's figures, and the first loss of all.
    latest: Metrics = field(default_factory=dict)
    first_loss: float | None = None
    skipped: int = 0
    round_calls: int = 0
    # False until the method's own start is done, which may have to wait for a stream's first rows.
    started: bool = True


def check_parts(method: Method, selector: Selector | None, offers: Offers, *, simulated: bool) -> None:
    participation = getattr(method, "participation", 1.0)
    checks.share("participation", participation)
    checks.step("step_size", getattr(method, "step_size", 0.0))
    parts = [(type(method).__name__, method.needs)]
    if selector:
        parts.append((selector.name, replace(selector.needs, lower_level=offers.lower_level)))
    for name, needs in parts:
        check_fit(name, needs, offers, participation=participation, simulated=simulated)


class Training(ABC):
    """The server's side of a run. A subclass says how it learns of the clients' data: at first hand, or by asking."""

    def __init__(self, problem: Problem, method: Method, seed: int, backend: Backend, budget: Budget) -> None:
        self.problem, self.method, self.seed, self.backend, self.budget = problem, method, seed, backend, budget
        self.selector = selector_of(problem.stream) if isinstance(problem, Learning) and problem.stream else None
        check_parts(method, self.selector, problem.offers, simulated=isinstance(backend, Simulation))
        self.given_step = getattr(method, "step_size", 0.0)
        self.link = Link(problem, method, backend, budget, seed)
        self.auto = AutoStep(method, problem, self) if self.given_step == "auto" else None
        buffers = problem.network.buffers if isinstance(problem, Learning) else {}
        self.state = ServerState(method=problem.start(seed), buffers=buffers, started=False)
        self._before: State = {}

    @abstractmethod
    def evaluate(self, state: State, *, final: bool) -> Metrics:
        """The figures of the model in a method's state."""

    @abstractmethod
    def facts(self) -> Metrics:
        """Sizes and holdings, for the summary."""

    def diagnose(self, state: State) -> Metrics:
        figures = {}
        with suppress(Stop, NoReplies, BelowQuorum, Diverged):
            figures = self.method.diagnose(state, self.probe(1, self.step_size or 0.0)) if self.state.started else {}
        self.discard()
        return figures

    def wait(self) -> None:
        """Return once the next round can begin."""
        return

    def saved(self) -> None:
        """The last `snapshot` is safe on disk."""
        return

    def _begin_round(self, model: Array) -> None:
        return

    def start(self) -> None:
        with suppress(NoReplies):
            self._start_method()

    def _start_method(self) -> None:
        try:
            self.state.method, self.state.started = self.method.start(self.state.method, self.probe(1, 0.0)), True
        finally:
            self.discard()

    @property
    def step_size(self) -> float | None:
        if self.auto:
            return self.state.tuning.get("step")
        return self.method.step_at(float(self.given_step), self.state.round)

    def probe(self, number: int, step: float, at_least: int = 1) -> RoundServer:
        attachments = Attachments(self.state.buffers)
        return RoundServer(self.link, self.state.round, step, attachments, probe=number, at_least=at_least)

    def discard(self) -> None:
        self.backend.settle(False)

    def advance(self, diagnosing: bool) -> None:
        """One round. If it raises, the state is as it was, or back at the last sound model."""
        state = self.state
        try:
            if not state.started:
                self._start_method()
            if self.auto:
                self._tune(self.auto)
            self._round(diagnosing)
        except NoReplies:
            state.latest, state.skipped = {"skipped": True}, state.skipped + 1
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
            found = {"step": auto.guess(state.method)}
            with self.budget.only(_SEARCH_SHARE):
                auto.search(state.method, found)
            self.discard()
            state.tuning = auto.begin(state.method, found["step"], state.round)
        elif auto.due(state.tuning, state.round):
            calls = state.round_calls / self.link.cohort_size(len(self.problem.names))
            checked = auto.check(state.tuning, state.method, state.round, calls)
            if checked is None:
                raise Diverged("the loss rose sharply")
            state.tuning = checked

    def _retreat(self) -> bool:
        state = self.state
        if not (self.auto and state.tuning and (back := self.auto.retreat(state.tuning))):
            return False
        state.tuning, state.method = back
        state.latest, self._before = {"went_back": True}, {}
        self.backend.forget()
        return True

    def _selecting(self) -> Selecting | None:
        problem = self.problem
        if self.selector is None or not isinstance(problem, Learning):
            return None
        model = self.state.method[problem.model_key]
        self._begin_round(model)
        sent = None if isinstance(self.method, Replicating) else model
        return Selecting(self.selector, self.state.selector, sent, max(problem.data.classes, 1), problem.network)

    def _round(self, diagnosing: bool) -> None:
        state, calls = self.state, self.budget.calls
        attachments = Attachments(state.buffers, self._selecting())
        server = RoundServer(self.link, state.round, self.step_size or 0.0, attachments, diagnosing=diagnosing)
        try:
            following = self.method.round(state.method, server)
        except NoReplies:
            self._accept(attachments, range(server.clients), server.unheard)
            raise
        self._watch(following, server)
        self._accept(attachments, server.refused, server.unheard)
        self._before, state.method, state.buffers = state.method, following, attachments.buffers()
        state.latest, state.round_calls = server.metrics, self.budget.calls - calls
        if self.auto:
            state.tuning = self.auto.observe(state.tuning, following["x"], server.metrics.get("loss"))

    def _accept(self, attachments: Attachments, refused: Collection[int], unheard: Collection[int]) -> None:
        self.state.selector = attachments.selector_state(len(self.problem.names))
        self.backend.settle(True, refused, unheard)

    def _watch(self, following: State, server: RoundServer) -> None:
        state = self.state
        if not isinstance(following, dict) or np.shape(following.get("x", ())) != state.method["x"].shape:
            raise SettingError("method", "must return a state from round() whose 'x' has the model's shape.")
        if fault({"x": following["x"]}, {}):
            raise Diverged("the model is no longer finite")
        if (loss := server.metrics.get("loss")) is not None:
            state.first_loss = loss if state.first_loss is None else state.first_loss
            self.check_last(loss)

    def check_last(self, loss: float | None) -> None:
        """Raise Diverged, and step back a round, if the present model's loss has blown up."""
        state = self.state
        if (
            loss is not None
            and state.first_loss is not None
            and self.problem.blew_up(state.method, loss, state.first_loss, self._training_loss)
        ):
            state.method = self._before or state.method
            raise Diverged(f"the loss rose from {state.first_loss:.3g} to {loss:.3g}")

    def _training_loss(self) -> float:
        return self.evaluate(self.state.method, final=False).get("loss", math.inf)

    def snapshot(self) -> State:
        return {
            "server": dict(vars(self.state)),
            "clients": self.backend.snapshot(),
            "counts": dict(self.budget.counts),
            "failures": dict(self.link.failures),
            "suspect": self.link.suspect,
            "warnings": dict(self.link.warnings),
        }

    def restore(self, snapshot: State) -> None:
        self.state = ServerState(**snapshot["server"])
        self.backend.restore(snapshot["clients"])
        self.budget.counts.update(snapshot["counts"])
        self.link.failures, self.link.warnings = snapshot["failures"], snapshot["warnings"]
        self.link.suspect = snapshot.get("suspect")
