"""Evaluation in a fleet, where all that the server knows of the rows is the sums that devices send."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from frugalfed.aggregation.base import Stack
from frugalfed.core.errors import NoReplies, Stop
from frugalfed.core.messages import Reply, Request
from frugalfed.core.notices import some_of
from frugalfed.core.seeds import generator
from frugalfed.core.types import Metrics, Payload, State
from frugalfed.fleet.server.exchanges import Exchanges
from frugalfed.fleet.server.odd_devices import OddDevices
from frugalfed.fleet.server.presence import Presence
from frugalfed.fleet.server.questioning import Questioning
from frugalfed.fleet.server.roster import Roster
from frugalfed.fleet.server.tempered_scores import contradicts_itself, overstated
from frugalfed.fleet.summed_scores import from_totals, summed_shapes
from frugalfed.models.trained import TrainedModel
from frugalfed.problems.evaluation import LARGEST, SIGNED, Question, merged_sums
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.population import Scorer
from frugalfed.runtime.replies import fault
from frugalfed.runtime.run_warnings import RunWarnings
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
        self._odd_devices = OddDevices(presence, parts.problem)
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
        questioning = self._questioning(question, self._evaluators(question))
        with suppress(Stop):
            if self._parts.aggregator.needs.only_sums:
                return self._masked_sums(question, questioning)
            return self._open_sums(question, questioning)
        return {}

    def send_model(self, question: Question, indices: Sequence[int]) -> None:
        self._questioning(question, indices).send(indices, {})

    def _replies(self, question: Question, questioning: Questioning) -> dict[int, Reply]:
        return questioning.send(questioning.clients, {})

    def _open_sums(self, question: Question, questioning: Questioning) -> Payload:
        """Each device's own sums, checked and then added up."""
        model = self._parts.problem.trained(question.state, question.buffers)
        shapes = self._parts.privacy.sum_shapes(model, question)
        replies = self._replies(question, questioning)
        checked = {index: self._checked(index, reply.payload, shapes, model) for index, reply in replies.items()}
        by_device = {index: sums for index, sums in checked.items() if sums is not None}
        losses = {
            index: sums["loss"][0] / max(sums["loss"][1], 1) for index, sums in by_device.items() if "loss" in sums
        }
        for index in self._odd_devices.among(losses):
            del by_device[index]
        if liars := self._parts.aggregator.liars(len(by_device)):
            for index in sorted(overstated(by_device, liars)):
                del by_device[index]
                self._presence.complain(self.names()[index], "sent scores far beyond the others', which were left out")
        for index in sorted(by_device):
            self._report_skipped_rows(index, by_device[index])
        return merged_sums(by_device, len(self.names()), self._total, final=question.final)

    def _masked_sums(self, question: Question, questioning: Questioning) -> Payload:
        """Only the total is seen. With too few devices for that there is none, but they still get the model."""
        model = self._parts.problem.trained(question.state, question.buffers)
        assert model is not None
        shapes = summed_shapes(self._parts.privacy.sum_shapes(model, question), model, final=question.judging)
        replies: list[Reply] = []
        if shapes:
            with suppress(NoReplies):
                gathered = self._parts.aggregator.gather(questioning).values()
                replies = [reply for reply in gathered if reply.payload.keys() == shapes.keys()]
        if others := [index for index in questioning.clients if index not in questioning.reached]:
            questioning.send(others, {})
        if not replies or fault(replies[0].payload, {}, shapes):
            if shapes and question.judging:
                self._warnings.warn("The masked sum of the devices' scores could not be opened, so there are none.")
            return {}
        sums = from_totals({name: np.multiply(mean, len(replies)) for name, mean in replies[0].payload.items()})
        for name in LARGEST:
            if told := [reply.extras[name] for reply in replies if type(reply.extras.get(name)) is int]:
                sums[name] = max(told)
        return sums | {"by_client": np.zeros((2, len(self.names())))}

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

    def _questioning(self, question: Question, indices: Sequence[int]) -> Questioning:
        head = (self._roster.membership.run[:8], question.round, self._budget.counts["exchanges"])
        # The keys are asked for anew each time, since a device that has restarted may have another.
        return Questioning(question, indices, self._parts.method, head, self._collect, {})

    def _collect(self, indices: Sequence[int], requests: Sequence[Request]) -> dict[int, Reply]:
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
        if not flaw and model and contradicts_itself(sums, marks_are_shares=model.task.metric == "accuracy"):
            flaw = "contradicts itself"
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
