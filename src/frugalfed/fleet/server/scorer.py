"""Evaluation in a fleet, where all that the server knows of the rows is the sums that devices send."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from frugalfed.aggregation.base import Stack
from frugalfed.core.errors import Stop
from frugalfed.core.messages import Reply, Request
from frugalfed.core.method import Replicating
from frugalfed.core.notices import some_of
from frugalfed.core.seeds import generator
from frugalfed.core.types import Metrics, Payload, State
from frugalfed.fleet.messages import EVALUATE
from frugalfed.fleet.server.exchanges import Exchanges
from frugalfed.fleet.server.presence import Presence
from frugalfed.fleet.server.roster import Roster
from frugalfed.models.trained import TrainedModel
from frugalfed.problems.evaluation import SIGNED, Question, merged_sums, sum_shapes
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.population import Scorer
from frugalfed.runtime.replies import fault
from frugalfed.runtime.run_warnings import RunWarnings
from frugalfed.runtime.stages.buffers import buffers_as_extras
from frugalfed.runtime.stages.model_copy import STALE, model_update
from frugalfed.tasks.ranking import are_groups

# Until the last evaluation, only so many devices of a large fleet are asked.
_SAMPLE = 100
# For each count of skipped rows: what they are, and what to do.
_SKIPPED = {
    "malformed_rows": ("that it cannot use", "Its own log says why"),
    "unknown_labels": (
        "of a class that the run lacks",
        "Its own log names it. To learn it, begin a run that declares it in `labels`, with `start_from` this one",
    ),
}


class FleetScorer(Scorer):
    """Sends devices the model, checks the sums that come back, and adds them up."""

    def __init__(
        self,
        parts: Parts,
        exchanges: Exchanges,
        presence: Presence,
        roster: Roster,
        budget: Budget,
        warnings: RunWarnings,
    ) -> None:
        self._parts = parts
        self._exchanges = exchanges
        self._presence = presence
        self._roster = roster
        self._budget = budget
        self._warnings = warnings
        self._on_rows = roster.membership.run_spec.schema is not None
        self._bytes = 0
        self._absent_at_the_end: list[str] = []

    def names(self) -> list[str]:
        return self._parts.problem.names

    def sums(self, question: Question) -> Payload:
        # Before its end, a black box has nothing to tell but the distance to its sets.
        if not (question.final or self._on_rows or self._parts.problem.offers.constraints):
            return {}
        if question.final:
            self._note_absent()
        by_device: dict[int, Payload] = {}
        with suppress(Stop):
            by_device = self.ask(question, self._evaluators(question))
        tester = self._roster.numbers.get(self._roster.tester)
        if tester in by_device:
            by_device[tester].pop("loss", None)
        for index in sorted(by_device):
            self._report_skipped_rows(index, by_device[index])
        return merged_sums(by_device, len(self.names()), self._total, final=question.final)

    def _total(self, name: str, values: list[Any]) -> Any:
        return self._parts.aggregator.total(Stack(name, values, [1.0] * len(values)))

    def _note_absent(self) -> None:
        absent = self._roster.absent()
        self._absent_at_the_end = absent
        if absent and not self._on_rows:
            names = some_of(absent)
            self._warnings.warn(f"The answer may ignore the objectives and constraints of absent devices: {names}.")

    def _report_skipped_rows(self, index: int, sums: Payload) -> None:
        for kind, (what, mend) in _SKIPPED.items():
            if sums.get(kind):
                complaint = f"has skipped rows {what}: {sums[kind]:,} so far. {mend}"
                self._presence.complain(self.names()[index], complaint, kind)

    def _evaluators(self, question: Question) -> list[int]:
        """A large fleet is sampled until the end. Devices that predict get every model."""
        with self._presence.changed:
            present = sorted(self._presence.present)
            predicting = self._presence.predicting & self._presence.present
        if question.final or len(present) <= _SAMPLE or not self._on_rows:
            return present
        places = generator(self._parts.seed, "evaluators", question.round).choice(len(present), _SAMPLE, replace=False)
        return sorted({present[place] for place in places} | predicting)

    def ask(self, question: Question, indices: Sequence[int]) -> dict[int, Payload]:
        """Send these devices the model, and return the sound sums that they answer with."""
        replies = self._replies(question, indices, whole_model=False)
        if stale := [index for index, reply in replies.items() if STALE in reply.extras]:
            replies |= self._replies(question, stale, whole_model=True)
        model = self._parts.problem.trained(question.state, question.buffers)
        shapes = sum_shapes(model)
        by_device = {}
        for index, reply in replies.items():
            if STALE not in reply.extras and (sums := self._checked(index, reply.payload, shapes, model)) is not None:
                by_device[index] = sums
        return by_device

    def _replies(self, question: Question, indices: Sequence[int], *, whole_model: bool) -> dict[int, Reply]:
        method = self._parts.method
        head = (self._roster.membership.run[:8], question.round, self._budget.counts["exchanges"], EVALUATE)
        work = {"final": question.judging}
        buffers = buffers_as_extras(question.buffers)
        # No device can make an average of the models from the scalars that it has.
        if isinstance(method, Replicating) and not question.averaged:
            updates = [model_update(method, question.state, None if whole_model else index) for index in indices]
            requests = [Request(*head, work, buffers | update) for update in updates]
        else:
            model = {name: question.state[name] for name in ("x", "y") if name in question.state}
            requests = [Request(*head, model | work, buffers)] * len(indices)
        exchange = self._exchanges.collect(indices, requests, self._budget.check_interrupt, training=False)
        self._bytes += exchange.bytes_down + exchange.bytes_up
        return {index: reply for index, reply in zip(indices, exchange.replies, strict=True) if reply is not None}

    def _checked(
        self, index: int, payload: Payload, shapes: dict[str, tuple[int, ...]], model: TrainedModel | None
    ) -> Payload | None:
        sums = {name: value for name, value in payload.items() if name in shapes}
        flaw = fault(sums, {}, shapes)
        if not flaw and any(np.min(sums[name]) < 0 for name in sums.keys() - SIGNED):
            flaw = "has a count below zero"
        if flaw:
            self._presence.complain(self.names()[index], f"sent counts that were dropped: its reply {flaw}")
            return None
        if model and are_groups(payload.get("groups"), len(model.classes)):
            sums["groups"] = payload["groups"]
        return sums

    def facts(self) -> Metrics:
        facts: Metrics = {}
        if self._on_rows:
            members = self._roster.membership.members
            facts["train_rows"] = sum(member.rows for member in members if member.name != self._roster.tester)
        return facts | {"absent": self._absent_at_the_end, "evaluation_bytes": self._bytes}

    def snapshot(self) -> State:
        return {"evaluation_bytes": self._bytes}

    def restore(self, snapshot: State) -> None:
        self._bytes = snapshot["evaluation_bytes"]
