"""A run's state, and the step from one round to the next."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import Diverged, NoReplies, SettingError
from frugalfed.core.limits import check_memory
from frugalfed.core.method import Method
from frugalfed.core.needs import check_fit
from frugalfed.core.types import Metrics, State
from frugalfed.problems.base import Problem
from frugalfed.problems.learning import Learning
from frugalfed.runtime.attachments import Attachments
from frugalfed.runtime.auto_step import AutoStep
from frugalfed.runtime.backend import Backend
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.clients import Clients
from frugalfed.runtime.replies import fault
from frugalfed.runtime.server import Link, RoundServer
from frugalfed.selection.feed import Feed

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


class Training:
    def __init__(self, problem: Problem, method: Method, seed: int, backend: Backend, budget: Budget) -> None:
        participation = getattr(method, "participation", 1.0)
        self.given_step = getattr(method, "step_size", 0.0)
        checks.share("participation", participation)
        checks.step("step_size", self.given_step)
        self.problem, self.method, self.seed, self.backend, self.budget = (problem, method, seed, backend, budget)
        self.feed = Feed(problem, problem.stream, seed) if isinstance(problem, Learning) and problem.stream else None
        parts = [(type(method).__name__, method.needs)]
        if self.feed:
            parts.append(
                (self.feed.selector.name, replace(self.feed.selector.needs, lower_level=problem.offers.lower_level))
            )
        for name, needs in parts:
            check_fit(name, needs, problem.offers, participation=participation, simulated=backend.simulated)
        self.link = Link(problem, backend, budget, seed, participation)
        check_memory(
            problem.facts()["parameters"] * 4 * (self.link.cohort_size * (3 if method.needs.every_client else 1) + 16),
            f"A round of {self.link.cohort_size:,} clients",
            "Use a smaller model, fewer clients or a lower participation.",
        )
        self.clients = Clients(problem, method, seed, self.feed, budget.check)
        self.auto = AutoStep(method, problem, self) if self.given_step == "auto" else None
        self.state = ServerState()
        self._before: State = {}

    def start(self) -> None:
        state = self.state
        state.buffers = self.problem.network.buffers if isinstance(self.problem, Learning) else {}
        # Set twice, so that there is a model to hand back if the method's own start is cut short.
        state.method = self.problem.start(self.seed)
        state.method = self.method.start(state.method, self.probe(1, 0.0))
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
            checked = auto.check(state.tuning, state.method, state.round, state.round_calls / self.link.cohort_size)
            if checked is None:
                raise Diverged("the loss rose sharply")
            state.tuning = checked

    def _retreat(self) -> bool:
        state = self.state
        if not (self.auto and state.tuning and (back := self.auto.retreat(state.tuning))):
            return False
        state.tuning, state.method = back
        state.latest, self._before = {"went_back": True}, {}
        self.clients.forget()
        return True

    def _round(self, diagnosing: bool) -> None:
        state, calls = self.state, self.budget.calls
        if self.feed:
            assert isinstance(self.problem, Learning)
            model = state.method[self.problem.model_key]
            self.feed.begin_round(state.round, model)
            attachments = Attachments(state.buffers, self.feed.selector, state.selector, model)
        else:
            attachments = Attachments(state.buffers)
        server = RoundServer(self.link, state.round, self.step_size or 0.0, attachments, diagnosing=diagnosing)
        try:
            following = self.method.round(state.method, server)
        except NoReplies:
            self._accept(attachments, self.link.everyone)
            raise
        self._watch(following, server)
        self._accept(attachments, server.refused)
        self._before, state.method, state.buffers = state.method, following, attachments.buffers()
        state.latest, state.round_calls = server.metrics, self.budget.calls - calls
        if self.auto:
            state.tuning = self.auto.observe(state.tuning, following["x"])

    def _accept(self, attachments: Attachments, refused: Collection[int]) -> None:
        self.state.selector = attachments.selector_state(len(self.problem.names))
        self.backend.settle(True, refused)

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
            and self.problem.blew_up(state.method, loss, state.first_loss)
        ):
            state.method = self._before or state.method
            raise Diverged(f"the loss rose from {state.first_loss:.3g} to {loss:.3g}")

    def snapshot(self) -> State:
        return {
            "server": dict(vars(self.state)),
            "clients": self.clients.snapshot(),
            "counts": dict(self.budget.counts),
            "failures": dict(self.link.failures),
            "warnings": dict(self.link.warnings),
        }

    def restore(self, snapshot: State) -> None:
        self.state = ServerState(**snapshot["server"])
        self.clients.restore(snapshot["clients"])
        self.budget.counts.update(snapshot["counts"])
        self.link.failures, self.link.warnings = snapshot["failures"], snapshot["warnings"]
