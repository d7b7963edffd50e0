"""The backend whose clients are devices, so that all it knows of their rows is the sums that they send."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from frugalfed.aggregation.base import Stack
from frugalfed.core.errors import BelowQuorum, Stop
from frugalfed.core.messages import Exchange, Request
from frugalfed.core.method import Replicating
from frugalfed.core.notices import log, some_of
from frugalfed.core.types import Metrics, Payload, State
from frugalfed.fleet.messages import EVALUATE
from frugalfed.fleet.server.exchanges import Exchanges, Rules
from frugalfed.fleet.server.membership import Admission, Membership, member
from frugalfed.fleet.server.presence import Presence
from frugalfed.problems.evaluation import LARGEST, MOST_JUDGED, SIGNED, figures, sum_shapes
from frugalfed.problems.ranking import are_groups
from frugalfed.runtime.backends.base import Backend
from frugalfed.runtime.extras import BUFFERS, NEWS, STALE, prefixed
from frugalfed.runtime.privacy import private_scores
from frugalfed.runtime.replies import fault
from frugalfed.runtime.training import Training

# A reply may be this many bytes, plus so many times the model.
_SPARE_BYTES, _MODELS = 2**16, 4


class FleetBackend(Backend):
    """`enrolled` is called when the membership has gained a member, before the device is told."""

    def __init__(
        self,
        presence: Presence,
        admission: Admission,
        membership: Membership,
        rules: Rules,
        enrolled: Callable[[], None],
    ) -> None:
        self._presence, self._admission, self._membership, self._enrolled = presence, admission, membership, enrolled
        self._tester = (admission.learning and admission.learning.test_client) or ""
        self._on_rows = membership.run_spec.schema is not None
        # Without one site a black box is another problem, where a model is only a little worse.
        self._rules = replace(rules, quorum=rules.quorum or (0.5 if self._on_rows else "all"))
        self._evaluation_bytes, self._next_round, self._short = 0, 0.0, False
        # The first round waits for every member, for a deadline at most, and not only for a quorum.
        self._all_present_by = time.monotonic() + rules.deadline

    def attach(self, training: Training) -> None:
        super().attach(training)
        self._rules = replace(self._rules, quorum="all") if training.method.needs.every_reply else self._rules
        self._names, state = training.problem.names, training.state
        self._numbers = {name: number for number, name in enumerate(self._names)}
        model = sum(array.nbytes for array in (*state.method.values(), *state.buffers.values()))
        self._exchanges = Exchanges(self._presence, self._rules, self._names, _SPARE_BYTES + _MODELS * model)
        self._absent_at_the_end: list[str] = []

    def _present(self) -> list[int]:
        with self._presence.changed:
            return [index for index in range(len(self._names)) if self._exchanges.status(index).present]

    def _absent(self) -> list[str]:
        return [name for index, name in enumerate(self._names) if not self._exchanges.status(index).present]

    def available(self, *, training: bool) -> Sequence[int]:
        present, founders = self._present(), self._membership.founders
        # Measured against the founders, so that a late device that has gone again holds nobody up.
        if sum(index < founders or self._rules.quorum != "all" for index in present) < self._rules.needed(founders):
            raise BelowQuorum
        present = [index for index in present if self._names[index] != self._tester]
        everyone = not (training and self._rules.round_interval)
        return [index for index in present if everyone or self._exchanges.status(index).new_rows]

    def _admit(self) -> None:
        for name, summary in list(self._presence.applying.items()):
            reason = self._admission.misfit(summary, self._membership.run_spec, name in self._numbers)
            if not reason and name not in self._numbers and self.training.method.needs.every_reply:
                reason = "the run's method compares points on the devices that it began with, and takes no more"
            if reason:
                self._presence.refuse(name, reason)
                continue
            if name not in self._numbers:
                self._numbers[name] = len(self._numbers)
                self._names.append(name)
                self._membership.members.append(member(name, summary))
                self._enrolled()
            if not self._all_present_by:
                log.info("Device %r has joined, in round %s.", name, f"{self.training.state.round + 1:,}")
            self._presence.admit(name, self._numbers[name])

    def _can_begin(self) -> bool:
        if time.monotonic() < self._all_present_by and self._absent():
            return False
        self._all_present_by = 0.0
        try:
            ready, self._short = bool(self.available(training=True)), False
        except BelowQuorum:
            if not self._short:
                log.warning("Waiting for a quorum. Absent: %s.", some_of(self._absent()))
            ready, self._short = False, True
        return ready and time.monotonic() >= self._next_round

    def wait(self) -> None:
        with self._presence.changed:
            self._admit()
            while not self._can_begin():
                self.training.budget.check()
                early = self._next_round - time.monotonic()
                self._presence.wait(early if early > 0 else 1)
                self._admit()

    def begin_round(self) -> None:
        self._next_round = time.monotonic() + (self._rules.round_interval or 0)

    def exchange(self, indices: Sequence[int], requests: Sequence[Request]) -> Exchange:
        return self._exchanges.collect(
            indices, requests, partial(self.training.budget.check_for, requests[0].kind), training=True
        )

    def settle(self, accepted: bool, refused: Collection[int] = (), unheard: Collection[int] = ()) -> None:
        self._exchanges.settle(accepted, refused, unheard)

    def forget(self) -> None:
        self._exchanges.era += 1

    def evaluate(self, state: State, *, final: bool) -> Metrics:
        training, found, total = self.training, dict[int, Payload](), Payload()
        if not (final or self._on_rows or training.problem.offers.constraints):
            return {}
        absent = self._absent_at_the_end = self._absent()
        if final and absent and not self._on_rows:
            training.warn(f"The answer may ignore the objectives and constraints of absent devices: {some_of(absent)}.")
        with suppress(Stop):
            found = dict(sorted(self._ask_for_sums(state, final, self._present(), whole=False).items()))
        if (tester := self._numbers.get(self._tester)) in found:
            found[tester].pop("loss", None)
        for name in set().union(*found.values()) - {"ranking"}:
            values = [own[name] for own in found.values() if name in own]
            if name in LARGEST or name == "groups":
                total[name] = max(values) if name in LARGEST else np.concatenate(values)
            else:
                total[name] = training.aggregator.total(Stack(name, values, [1.0] * len(values)))
        total["of_clients"] = {index: found[index] for index in list(found)[: MOST_JUDGED * final]}
        total["by_client"] = np.zeros((2, len(self._names)))
        for index, own in found.items():
            total["by_client"][:, index] = own.get("overall", 0)
            if own.get("malformed_rows") or own.get("unknown_labels"):
                name = self._names[index]
                training.warn(
                    f"Device {name!r} has skipped rows that it cannot use; its own log says why.",
                    f"client {name} skips",
                )
        return figures(total, training.problem.trained(state, training.state.buffers), self._names, final=final)

    def evaluate_privately(self, state: State, *, paid: bool, final: bool) -> Metrics:
        """Devices are asked even when nothing is paid for, since the request brings them the model."""
        training, found, self._absent_at_the_end = self.training, {}, self._absent()
        with suppress(Stop):
            found = self._ask_for_sums(state, paid, self._present(), whole=False)
        model, account = training.problem.trained(state, {}), training.parts.privacy
        pairs = [found[index]["private"] for index in sorted(found) if "private" in found[index]]
        return (
            private_scores(account, model, pairs, training.parts.secret) if paid and pairs and account and model else {}
        )

    def _ask_for_sums(self, state: State, final: bool, indices: list[int], *, whole: bool) -> dict[int, Payload]:
        training, buffers = self.training, prefixed(BUFFERS, self.training.state.buffers)
        head = training.run, training.state.round, training.budget.counts["exchanges"], EVALUATE
        if isinstance(method := training.method, Replicating):
            news = [prefixed(NEWS, method.news(state, None if whole else index)) for index in indices]
            requests = [Request(*head, {"final": final}, buffers | own) for own in news]
        else:
            model = {name: state[name] for name in ("x", "y") if name in state}
            requests = [Request(*head, model | {"final": final}, buffers)] * len(indices)
        exchange = self._exchanges.collect(indices, requests, training.budget.check_interrupt, training=False)
        self._evaluation_bytes += exchange.bytes_down + exchange.bytes_up
        trained = training.problem.trained(state, training.state.buffers)
        found, stale, shapes = {}, [], sum_shapes(trained)
        for index, reply in zip(indices, exchange.replies, strict=True):
            if reply is None:
                continue
            sums = {name: value for name, value in reply.payload.items() if name in shapes}
            if STALE in reply.extras:
                stale.append(index)
            elif flaw := fault(sums, {}, shapes) or (
                any(np.min(sums[name]) < 0 for name in sums.keys() - SIGNED) and "has a count below zero"
            ):
                self._presence.complain(self._names[index], f"sent counts that were dropped: its reply {flaw}")
            else:
                groups = reply.payload.get("groups")
                found[index] = sums | (
                    {"groups": groups} if trained and are_groups(groups, len(trained.classes)) else {}
                )
        return found | (self._ask_for_sums(state, final, stale, whole=True) if stale and not whole else {})

    def facts(self) -> Metrics:
        rows = (
            {"train_rows": sum(own.rows for own in self._membership.members if own.name != self._tester)}
            if self._on_rows
            else {}
        )
        return rows | {"absent": self._absent_at_the_end, "evaluation_bytes": self._evaluation_bytes}

    def snapshot(self) -> State:
        return {"clients": self._exchanges.snapshot(), "evaluation_bytes": self._evaluation_bytes}

    def saved(self) -> None:
        self._exchanges.saved()

    def restore(self, snapshot: State) -> None:
        self._exchanges.restore(snapshot["clients"])
        self._evaluation_bytes = snapshot["evaluation_bytes"]
