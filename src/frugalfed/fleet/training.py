"""A run whose clients are devices, so that all it knows of their data is what they count for it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from frugalfed.core.errors import BelowQuorum, Stop
from frugalfed.core.messages import Request
from frugalfed.core.method import Method, Replicating
from frugalfed.core.notices import counted, log, some_of
from frugalfed.core.types import Metrics, Payload, State
from frugalfed.fleet import tallies
from frugalfed.fleet.messages import EVALUATE
from frugalfed.fleet.server.backend import FleetBackend, Rules
from frugalfed.fleet.server.membership import Admission, Membership, member
from frugalfed.fleet.server.presence import Presence
from frugalfed.problems.base import Problem
from frugalfed.problems.learning import Learning
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.extras import BUFFERS, NEWS, STALE, prefixed
from frugalfed.runtime.replies import fault
from frugalfed.runtime.training import Training

# A reply may be this many bytes, plus so many times the model and a multiple of its request.
_SPARE_BYTES, _MODELS = 2**16, 4


def gather(presence: Presence, admission: Admission, clients: int) -> Membership:
    """Wait for enough devices that fit together."""
    log.info("Waiting for %s.", counted(clients, "device"))
    told = 0
    with presence.changed:
        while True:
            if len(presence.applying) != told:
                log.info(
                    "%d of %d are here: %s.",
                    len(presence.applying),
                    clients,
                    some_of(list(presence.applying)) or "none",
                )
            if (told := len(presence.applying)) >= clients:
                names, refused = admission.founders(presence.applying)
                for name, reason in refused.items():
                    presence.refuse(name, reason)
                if len(names) >= clients:
                    return admission.found(presence.remote.run, {name: presence.applying[name] for name in names})
            presence.wait(1)


class FleetTraining(Training):
    """`enrolled` is called when the membership has gained a member, before the device is told."""

    backend: FleetBackend

    def __init__(
        self,
        presence: Presence,
        admission: Admission,
        membership: Membership,
        problem: Problem,
        method: Method,
        rules: Rules,
        budget: Budget,
        enrolled: Callable[[], None],
    ) -> None:
        if rules.quorum is None:
            # Without one site a black box is another problem, where a model is only a little worse.
            rules = replace(rules, quorum=0.5 if isinstance(problem, Learning) else "all")
        backend = FleetBackend(presence, rules, problem.names, membership.founders, budget.check)
        super().__init__(problem, method, presence.remote.seed, backend, budget)
        model = sum(array.nbytes for array in (*self.state.method.values(), *self.state.buffers.values()))
        backend.largest_reply = _SPARE_BYTES + _MODELS * model
        self._presence, self._admission, self._membership, self._rules = presence, admission, membership, rules
        self._enrolled, self._numbers = enrolled, {name: number for number, name in enumerate(problem.names)}
        self._evaluation_bytes, self._next_round, self._short = 0, 0.0, False
        # The first round waits for every member, for a deadline at most, and not only for a quorum.
        self._full_house_by = time.monotonic() + rules.deadline
        self._final: Metrics = {}

    def _admit(self) -> None:
        presence, membership = self._presence, self._membership
        for name, summary in list(presence.applying.items()):
            if reason := self._admission.misfit(summary, membership.agreement, name in self._numbers):
                presence.refuse(name, reason)
                continue
            if name not in self._numbers:
                self._numbers[name] = len(self._numbers)
                self.problem.names.append(name)
                membership.members.append(member(name, summary))
                self._enrolled()
            if not self._full_house_by:
                log.info("Device %r has joined, in round %s.", name, f"{self.state.round + 1:,}")
            presence.admit(name, self._numbers[name])

    def _can_begin(self) -> bool:
        names, present = self.problem.names, self.backend.present()
        if len(present) < len(names) and time.monotonic() < self._full_house_by:
            return False
        self._full_house_by = 0.0
        try:
            ready, self._short = bool(self.backend.available(len(names), training=True)), False
        except BelowQuorum:
            if not self._short:
                log.warning("Waiting for a quorum. Absent: %s.", some_of(self._absent()))
            ready, self._short = False, True
        return ready and time.monotonic() >= self._next_round

    def _absent(self) -> list[str]:
        present = set(self.backend.present())
        return [name for number, name in enumerate(self.problem.names) if number not in present]

    def wait(self) -> None:
        with self._presence.changed:
            self._admit()
            while not self._can_begin():
                self.budget.check()
                early = self._next_round - time.monotonic()
                self._presence.wait(early if early > 0 else 1)
                self._admit()

    def advance(self, diagnosing: bool) -> None:
        self._next_round = time.monotonic() + (self._rules.round_interval or 0)
        super().advance(diagnosing)

    def saved(self) -> None:
        self.backend.saved()

    def evaluate(self, state: State, *, final: bool) -> Metrics:
        problem = self.problem
        if not (final or isinstance(problem, Learning) or problem.offers.constraints):
            return {}
        self._final = {"absent": self._absent()}
        if final and self._final["absent"] and not isinstance(problem, Learning):
            absent = some_of(self._final["absent"])
            self.link.warn(f"The answer may ignore the objectives and constraints of absent devices: {absent}.")
        found = {}
        with suppress(Stop):
            found = self._tallies(state, final, self.backend.present(), whole=False)
        figures = tallies.figures_of(
            problem, {problem.names[index]: found[index] for index in sorted(found)}, final=final
        )
        self._final |= {name: figures.pop(name) for name in ("test_rows", "stored_by_class") if name in figures}
        return figures

    def _tallies(
        self, state: State, final: bool, indices: list[int], *, whole: bool
    ) -> dict[int, tuple[Payload, float]]:
        method, buffers = self.method, prefixed(BUFFERS, self.state.buffers)
        head = self.link.run, self.state.round, self.budget.counts["exchanges"], EVALUATE
        if isinstance(method, Replicating):
            news = [prefixed(NEWS, method.news(state, None if whole else index)) for index in indices]
            requests = [Request(*head, {"final": final}, buffers | own) for own in news]
        else:
            model = {name: state[name] for name in ("x", "y") if name in state}
            requests = [Request(*head, model | {"final": final}, buffers)] * len(indices)
        replies, _, down, up = self.backend.collect(indices, requests, self.budget.check_interrupt)
        self._evaluation_bytes += down + up
        found, stale, example, shapes = {}, [], tallies.example(self.problem), tallies.shapes(self.problem)
        for index, reply in zip(indices, replies, strict=True):
            if reply is None:
                continue
            if STALE in reply.extras:
                stale.append(index)
            elif flaw := fault(reply.payload, example, shapes) or (
                any(np.min(value, initial=0) < 0 for value in reply.payload.values()) and "has a count below zero"
            ):
                self._presence.complain(self.problem.names[index], f"sent counts that were dropped: its reply {flaw}")
            else:
                found[index] = reply.payload, reply.weight
        return found | (self._tallies(state, final, stale, whole=True) if stale and not whole else {})

    def facts(self) -> Metrics:
        facts = self.problem.facts() | self._final | {"evaluation_bytes": self._evaluation_bytes}
        if isinstance(self.problem, Learning):
            facts["train_rows"] = sum(own.rows for own in self._membership.members)
        return facts | ({"selector": self.selector.name} if self.selector else {})

    def snapshot(self) -> State:
        return super().snapshot() | {"evaluation_bytes": self._evaluation_bytes}

    def restore(self, snapshot: State) -> None:
        super().restore(snapshot)
        self._evaluation_bytes = snapshot["evaluation_bytes"]
