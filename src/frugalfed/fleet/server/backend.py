"""The backend whose clients are devices, so that all it knows of their rows is the sums that they send."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from frugalfed.aggregation.base import Stack, sends_as_it_is
from frugalfed.core.errors import BelowQuorum, Stop
from frugalfed.core.messages import Exchange, Reply, Request
from frugalfed.core.method import Replicating
from frugalfed.core.notices import log, some_of
from frugalfed.core.seeds import generator
from frugalfed.core.types import Metrics, Payload, State
from frugalfed.fleet.messages import EVALUATE
from frugalfed.fleet.server.exchanges import Exchanges, Rules
from frugalfed.fleet.server.membership import Admission, Membership
from frugalfed.fleet.server.presence import Presence
from frugalfed.fleet.server.roster import Roster
from frugalfed.problems.evaluation import LARGEST, MOST_JUDGED, SIGNED, figures, sum_shapes
from frugalfed.problems.ranking import are_groups
from frugalfed.runtime.backends.base import Backend
from frugalfed.runtime.extras import BUFFERS, NEWS, STALE, prefixed
from frugalfed.runtime.privacy import private_scores
from frugalfed.runtime.replies import fault
from frugalfed.runtime.training import Training

# A reply may be this many bytes, plus so many times the model.
_SPARE_BYTES, _MODELS = 2**16, 4
_SAMPLE = 100
_SKIPPED = {
    "malformed_rows": ("that it cannot use", "Its own log says why"),
    "unknown_labels": (
        "of a class that the run lacks",
        "Its own log names it. To learn it, begin a run that declares it in `labels`, with `start_from` this one",
    ),
}


class FleetBackend(Backend):
    """`enrolled` writes the membership down."""

    def __init__(
        self,
        presence: Presence,
        admission: Admission,
        membership: Membership,
        rules: Rules,
        enrolled: Callable[[], None],
    ) -> None:
        self._presence, self._admission, self._membership, self._enrolled = presence, admission, membership, enrolled
        self.live, self.doing = bool(rules.round_interval), "waiting for its devices"
        self._on_rows = membership.run_spec.schema is not None
        # Without one site a black box is another problem, where a model is only a little worse.
        self._rules = replace(rules, quorum=rules.quorum or (0.5 if self._on_rows else "all"))
        self._evaluation_bytes, self._next_round, self._short = 0, 0.0, False

    def attach(self, training: Training) -> None:
        super().attach(training)
        self._rules = replace(self._rules, quorum="all") if training.method.needs.every_reply else self._rules
        self._names, state = training.problem.names, training.state
        self._roster = Roster(
            self._presence, self._admission, self._membership, self._rules, self._names, self._enrolled
        )
        model = sum(array.nbytes for array in (*state.method.values(), *state.buffers.values()))
        self._exchanges = Exchanges(self._presence, self._rules, self._names, _SPARE_BYTES + _MODELS * model)
        self._absent_at_the_end: list[str] = []

    def _present(self) -> list[int]:
        with self._presence.changed:
            return sorted(self._presence.present)

    def available(self, *, training: bool) -> Sequence[int]:
        return self._roster.available(with_new_rows=training and self.live)

    def _can_begin(self) -> bool:
        if self._roster.gathering():
            return False
        try:
            ready, self._short = bool(self.available(training=True)), False
            self.doing = "training" if ready else "waiting for new rows"
        except BelowQuorum:
            if not self._short:
                log.warning("Waiting for a quorum. Absent: %s.", some_of(self._roster.absent()))
            ready, self._short, self.doing = False, True, "waiting for a quorum"
        return ready and time.monotonic() >= self._next_round

    def _check(self, kind: str = "") -> None:
        self.training.budget.check_for(kind)
        if self._presence.finishing and not self.concluding:
            raise Stop("operator")

    def wait(self) -> None:
        presence, training = self._presence, self.training
        with presence.changed:
            while True:
                self._roster.admit(training.state.round, closed=training.method.needs.every_reply)
                if training.state.round and (lacking := sorted(presence.lacking & presence.present)):
                    presence.lacking.difference_update(lacking)
                    self._ask_for_sums(training.served(training.state.method), False, lacking, whole=False)
                if not presence.finishing and self._can_begin():
                    return
                self._check()
                early = self._next_round - time.monotonic()
                presence.wait(early if early > 0 else 1)

    def begin_round(self) -> None:
        self._next_round = time.monotonic() + (self._rules.round_interval or 0)

    def exchange(self, indices: Sequence[int], requests: Sequence[Request]) -> Exchange:
        exchange = self._exchanges.collect(indices, requests, partial(self._check, requests[0].kind), training=True)
        replies = [own and self._weighed(index, own) for index, own in zip(indices, exchange.replies, strict=True)]
        return exchange._replace(replies=replies)

    def _weighed(self, index: int, reply: Reply) -> Reply | None:
        """A device cannot count for more than its rows, unless a selector or an aggregator weighs it."""
        training, rows = self.training, self._membership.members[index].rows if self._on_rows else 1
        plain = not (training.selector or training.parts.privacy) and sends_as_it_is(training.aggregator)
        if plain and reply.weight > max(rows, 1):
            self._presence.complain(
                self._names[index],
                f"claims a weight of {reply.weight:g}, over the {rows:,} that it joined with, and is left out",
            )
            return None
        return reply

    def settle(self, accepted: bool, refused: Collection[int] = (), unheard: Collection[int] = ()) -> None:
        self._exchanges.settle(accepted, refused, unheard)

    def forget(self) -> None:
        self._exchanges.era += 1

    def evaluate(self, state: State, *, final: bool) -> Metrics:
        training, found, total = self.training, dict[int, Payload](), Payload()
        if not (final or self._on_rows or training.problem.offers.constraints):
            return {}
        absent = self._absent_at_the_end = self._roster.absent() if final else []
        if final and absent and not self._on_rows:
            training.warn(f"The answer may ignore the objectives and constraints of absent devices: {some_of(absent)}.")
        with suppress(Stop):
            found = dict(sorted(self._ask_for_sums(state, final, self._evaluators(final), whole=False).items()))
        if (tester := self._roster.numbers.get(self._roster.tester)) in found:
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
            for kind, (rows, mend) in _SKIPPED.items():
                if own.get(kind):
                    self._presence.complain(
                        self._names[index], f"has skipped rows {rows}: {own[kind]:,} so far. {mend}", kind
                    )
        return figures(total, training.problem.trained(state, training.state.buffers), self._names, final=final)

    def _evaluators(self, final: bool) -> list[int]:
        """A large fleet is sampled until the end. Devices that predict get every model."""
        present, training = self._present(), self.training
        if final or len(present) <= _SAMPLE or not self._on_rows:
            return present
        drawn = generator(training.seed, "evaluators", training.state.round).choice(
            len(present), _SAMPLE, replace=False
        )
        with self._presence.changed:
            return sorted({present[place] for place in drawn} | (self._presence.predicting & self._presence.present))

    def evaluate_privately(self, state: State, *, paid: bool, final: bool) -> Metrics:
        """Devices are asked even when nothing is paid for, since the request brings them the model."""
        training, found, self._absent_at_the_end = self.training, {}, self._roster.absent()
        with suppress(Stop):
            found = self._ask_for_sums(state, paid, self._evaluators(final), whole=False)
        model, account = training.problem.trained(state, {}), training.parts.privacy
        pairs = [found[index]["private"] for index in sorted(found) if "private" in found[index]]
        return (
            private_scores(account, model, pairs, training.parts.secret) if paid and pairs and account and model else {}
        )

    def _ask_for_sums(self, state: State, final: bool, indices: list[int], *, whole: bool) -> dict[int, Payload]:
        training, buffers = self.training, prefixed(BUFFERS, self.training.state.buffers)
        head = training.run, training.state.round, training.budget.counts["exchanges"], EVALUATE
        # No device can make an average of the models from the scalars that it has.
        if isinstance(method := training.method, Replicating) and not training.state.average:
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
            {"train_rows": sum(own.rows for own in self._membership.members if own.name != self._roster.tester)}
            if self._on_rows
            else {}
        )
        return rows | {"absent": self._absent_at_the_end, "evaluation_bytes": self._evaluation_bytes}

    def snapshot(self) -> State:
        # Members that the first round is still waiting for are not known to be away.
        away = [
            self._roster.numbers[name]
            for name in self._roster.absent()
            if self._roster.numbers[name] not in self._roster.expected
        ]
        return {
            "clients": self._exchanges.snapshot(),
            "evaluation_bytes": self._evaluation_bytes,
            "away": np.array(away, np.int64),
        }

    def saved(self) -> None:
        self._exchanges.saved()

    def restore(self, snapshot: State) -> None:
        self._exchanges.restore(snapshot["clients"])
        self._evaluation_bytes = snapshot["evaluation_bytes"]
        self._roster.expected.difference_update(snapshot.get("away", np.empty(0)).tolist())
