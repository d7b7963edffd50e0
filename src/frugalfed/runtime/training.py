"""A run's state, and the step from one round to the next."""

import math
import secrets
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from frugalfed.aggregation.accounting import EVALUATION
from frugalfed.core.errors import BelowQuorum, Diverged, InputError, NoReplies, SettingError, Stop
from frugalfed.core.method import Replicating
from frugalfed.core.notices import some_of, warn
from frugalfed.core.types import Array, Metrics, State
from frugalfed.problems.base import ONE_AT_A_TIME
from frugalfed.runtime.auto_step import AutoStep
from frugalfed.runtime.averaging import averaged
from frugalfed.runtime.backends.base import Backend
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.extras import Extras, Selecting
from frugalfed.runtime.parts import Parts, check_parts, check_releases
from frugalfed.runtime.privacy import facts_of, step_for
from frugalfed.runtime.replies import fault
from frugalfed.runtime.round import RoundServer
from frugalfed.selection.default import average_of, selector_of

# The share of a budget that the automatic step's first search may use.
_SEARCH_SHARE = 1 / 3
_MOST_WARNINGS = 20
# For all of a pretrained model, where a search would take longer than the run. It is MeZO's.
_WHOLE_MODEL_STEP = 1e-6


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
    # By client name: the rounds in which the aggregator set it aside, and those in which it was judged.
    set_aside: dict[str, Array] = field(default_factory=dict)
    # The running average of the model, where that is what is served.
    average: State = field(default_factory=dict)
    # A private run's one evaluation. Making it again would be a release that is not paid for.
    paid_scores: Metrics = field(default_factory=dict)


class Training:
    """The server's side of a run: its state, and all that a round needs besides the method."""

    def __init__(self, parts: Parts, backend: Backend, budget: Budget) -> None:
        self.parts, self.backend, self.budget = parts, backend, budget
        self.problem, self.method, self.aggregator, self.seed = problem, method, aggregator, seed = parts[:4]
        check_parts(method, aggregator, problem.stream, problem.offers, simulated=backend.simulated)
        if parts.calls != ONE_AT_A_TIME and not problem.offers.black_box:
            setting = "call_timeout" if parts.calls.timeout else "parallel_calls"
            raise SettingError(setting, "is for a black box's objectives, and this problem fits a model.")
        if parts.calls.parallel > 1 and not method.needs.black_box:
            warn(f"{type(method).__name__} makes a client's calls one after another. FedSearch makes several at once.")
        check_releases(parts)
        if len(problem.names) < (least := aggregator.needs.least_cohort):
            raise InputError(
                f"{type(aggregator).__name__} needs at least {least} clients, and there are {len(problem.names)}."
            )
        self.selector = selector_of(problem.stream) if problem.stream else None
        self.given_step, self.run = getattr(method, "step_size", 0.0), secrets.token_hex(4)
        if parts.privacy and self.given_step == "auto":
            self.given_step = step_for(parts.privacy, method, problem.facts()["parameters"])
        if problem.logged and self.given_step == "auto":
            self.given_step = _WHOLE_MODEL_STEP
        self.auto = AutoStep(method, problem, self) if self.given_step == "auto" else None
        self.cache: dict[str, Any] = {}
        self.warnings: dict[str, str] = {}
        # By client name: failed calls since its last good one.
        self.failures: dict[str, int] = {}
        # The last client to send NaN alone, if no sound reply has come since.
        self.suspect: int | None = None
        backend.check_room(self)
        self.state = ServerState(method=problem.start(seed), buffers=problem.first_buffers(), started=False)
        self._before: State = {}
        backend.attach(self)

    def cohort_size(self, clients: int) -> int:
        return max(self.aggregator.needs.least_cohort, round(getattr(self.method, "participation", 1.0) * clients))

    def warn(self, message: str, topic: str | None = None, *, update: bool = False) -> None:
        """Once a run for each topic. With `update`, the summary has the latest wording."""
        topic = topic or message
        if topic in self.warnings:
            self.warnings[topic] = message if update else self.warnings[topic]
        elif len(self.warnings) < _MOST_WARNINGS or not topic.startswith("client"):
            self.warnings[topic] = message
            warn(message)

    def facts(self) -> Metrics:
        """What the summary says of the run's parts."""
        facts = (
            self.problem.facts() | self.backend.facts() | ({"selector": self.selector.name} if self.selector else {})
        )
        if self.state.set_aside:
            shares = {
                name: float(times / rounds) for name, (times, rounds) in self.state.set_aside.items() if rounds >= 5
            }
            facts["set_aside"] = {name: share for name, share in shares.items() if share > 0.5}
            if facts["set_aside"]:
                self.warn(
                    f"Set aside in most of their rounds: client {some_of(list(facts['set_aside']), 50)}.", "set aside"
                )
        if account := self.parts.privacy:
            # These counts are exact, so a private run does not tell them.
            facts = facts | dict.fromkeys(("train_rows", "test_rows")) | facts_of(account)
        return facts

    def served(self, state: State) -> State:
        """A method's state with the model that is evaluated and kept."""
        return state | {self.problem.model_key: self.state.average["x"]} if self.state.average else state

    def evaluate(self, state: State, *, final: bool) -> Metrics:
        """Under privacy, the clients' rows are scored once, when the planned rounds are done."""
        if not (account := self.parts.privacy):
            return self.backend.evaluate(state, final=final)
        paid = final and self.state.round == account.rounds and not self.state.paid_scores
        scores = self.backend.evaluate_privately(state, paid=paid, final=final)
        if paid and account.release(EVALUATION):
            self.state.paid_scores = dict(scores)
        return dict(self.state.paid_scores) if final and self.state.paid_scores else scores

    def diagnose(self, state: State) -> Metrics:
        figures = {}
        with suppress(Stop, NoReplies, BelowQuorum, Diverged):
            figures = self.method.diagnose(state, self.probe(1, self.step_size or 0.0)) if self.state.started else {}
        self.discard()
        return figures | self.backend.diagnose(state)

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
        return RoundServer(self, step, Extras(self.aggregator, self.state.buffers), probe=number, at_least=at_least)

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
            calls = state.round_calls / self.cohort_size(len(self.problem.names))
            checked = auto.check(state.tuning, state.method, state.round, calls)
            if checked is None:
                raise Diverged("the loss rose sharply")
            state.tuning = checked

    def _retreat(self) -> bool:
        state = self.state
        if not (self.auto and state.tuning and (back := self.auto.retreat(state.tuning))):
            return False
        state.tuning, state.method = back
        state.latest, self._before, state.average = {"went_back": True}, {}, {}
        self.backend.forget()
        return True

    def _selecting(self) -> Selecting | None:
        if not (self.selector and (model := self.problem.trained(self.state.method, self.state.buffers))):
            return None
        classes, replicating = len(model.schema.classes or "1"), isinstance(self.method, Replicating)
        return Selecting(
            self.selector, self.state.selector, None if replicating else model.parameters, classes, model.network
        )

    def _round(self, diagnosing: bool) -> None:
        state, calls = self.state, self.budget.calls
        self.backend.begin_round()
        extras = Extras(self.aggregator, state.buffers, self._selecting())
        server = RoundServer(self, self.step_size or 0.0, extras, diagnosing=diagnosing)
        try:
            following = self.method.round(state.method, server)
        except NoReplies:
            self._accept(extras, range(server.clients), server.unheard)
            raise
        self._watch(following, server)
        self._accept(extras, server.refused, server.unheard)
        self._before, state.method, state.buffers = state.method, following, extras.buffers()
        if (longest := average_of(self.problem.stream)) > 1:
            state.average = averaged(state.average, following[self.problem.model_key], longest)
        for index, distrusted in server.set_aside.items():
            name = self.problem.names[index]
            state.set_aside[name] = state.set_aside.get(name, 0) + np.array([distrusted, 1])
        state.latest, state.round_calls = server.metrics, self.budget.calls - calls
        if self.auto:
            state.tuning = self.auto.observe(state.tuning, following["x"], server.metrics.get("loss"))

    def _accept(self, extras: Extras, refused: Collection[int], unheard: Collection[int]) -> None:
        self.state.selector = extras.selector_state(len(self.problem.names))
        self.backend.settle(True, refused, unheard)

    def _watch(self, following: State, server: RoundServer) -> None:
        state = self.state
        if not isinstance(following, dict) or not (
            self.problem.logged or np.shape(following.get("x", ())) == state.method["x"].shape
        ):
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
            state.method, state.average = self._before or state.method, {}
            raise Diverged(f"the loss rose from {state.first_loss:.3g} to {loss:.3g}")

    def _training_loss(self) -> float:
        return self.evaluate(self.state.method, final=False).get("loss", math.inf)

    def snapshot(self) -> State:
        return {
            "server": dict(vars(self.state)),
            **self.backend.snapshot(),
            "counts": dict(self.budget.counts),
            "failures": dict(self.failures),
            "suspect": self.suspect,
            "warnings": dict(self.warnings),
        }

    def restore(self, snapshot: State) -> None:
        self.state = ServerState(**snapshot["server"])
        self.backend.restore(snapshot)
        self.budget.counts.update(snapshot["counts"])
        self.failures, self.warnings = snapshot["failures"], snapshot["warnings"]
        self.suspect = snapshot.get("suspect")
