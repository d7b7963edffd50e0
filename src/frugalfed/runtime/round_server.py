"""One round on the server: the `Server` that a method's server half is given."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from frugalfed.aggregation.base import Aggregator
from frugalfed.core.errors import Diverged, NoReplies
from frugalfed.core.messages import Reply, StackedReplies
from frugalfed.core.method import Replies
from frugalfed.core.seeds import generator
from frugalfed.core.types import Metrics, Payload, State
from frugalfed.runtime.client_faults import ClientFaults
from frugalfed.runtime.messenger import Messenger, client_failure
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.replies import NOT_FINITE, WRONG_SHAPE, Expectation, ReplySet, StackedSet, fault
from frugalfed.runtime.run_warnings import RunWarnings
from frugalfed.runtime.stages.base import Attachment
from frugalfed.runtime.stages.model_copy import STALE, model_update, model_updates


class RunContext(NamedTuple):
    """What all the rounds of a run share."""

    parts: Parts
    messenger: Messenger
    faults: ClientFaults
    warnings: RunWarnings
    cache: dict[str, Any]


@dataclass(slots=True)
class _Gathering:
    """One `ask`, as the aggregator sees it."""

    server: "RoundServer"
    kind: str
    sent: Payload
    expect: Payload
    clients: Sequence[int]
    copy_of: State | None
    cache: dict[str, Any]

    def send(self, clients: Sequence[int], extras: Payload) -> Mapping[int, Reply]:
        return self.server.send(self.kind, self.sent, clients, self.copy_of, extras)

    def ask(self, kind: str, clients: Sequence[int], payload: Payload) -> Mapping[int, Reply]:
        return self.server.exchange(kind, payload, clients, None)

    def ask_each(self, kind: str, payloads: Mapping[int, Payload]) -> Mapping[int, Reply]:
        return self.server.exchange(kind, {}, list(payloads), payloads)


class RoundServer:
    """Asks clients for work in one round, and hands the usable replies to the method.

    Args:
        context: What the run's rounds share.
        round: The round, counted from 0.
        step_size: The round's step.
        available: The clients that can be asked.
        aggregator: What combines their replies.
        attachments: What travels beside the method's payloads.
        probe: For work outside the rounds, which leaves no trace, a number that gives it draws of its own. The
            method's last word has 0, and so the draws and the warnings of a round.
        at_least: The fewest clients to draw, if so many are available.
        diagnosing: Whether this round's diagnostics will be read.
    """

    def __init__(
        self,
        context: RunContext,
        round: int,
        step_size: float,
        available: Sequence[int],
        aggregator: Aggregator,
        attachments: Sequence[Attachment],
        *,
        probe: int | None = None,
        at_least: int = 1,
        diagnosing: bool = False,
    ) -> None:
        parts = context.parts
        self.problem = parts.problem
        self.clients = len(parts.problem.names)
        self.round = round
        self.step_size = step_size
        self.diagnosing = diagnosing
        self.cache = context.cache
        self._context = context
        self._aggregator = aggregator
        self._attachments = attachments
        self._in_round = probe is None
        self._probe = probe or 0
        self._asked = 0
        self._available = available
        size = max(parts.cohort_size(len(available)), at_least)
        self._cohort = parts.privacy.cohort(round, available, size, self.generator)
        self.metrics: Metrics = {}
        # Clients whose reply was left out, and those from whom none came.
        self.refused: set[int] = set()
        self.unheard: set[int] = set()
        # For each client that the aggregator judged, whether it was set aside.
        self.set_aside: dict[int, bool] = {}

    def generator(self, purpose: str) -> np.random.Generator:
        return generator(self._context.parts.seed, purpose, self.round, self._probe)

    def record(self, **metrics: float) -> None:
        self.metrics.update(metrics)

    def warn(self, message: str, topic: str | None = None) -> None:
        if not self._probe:
            self._context.warnings.warn(message, topic)

    def ask(
        self,
        kind: str,
        payload: Payload,
        *,
        expect: Payload | None = None,
        everyone: bool = False,
        copy_of: State | None = None,
    ) -> Replies:
        self._context.parts.privacy.check_ask(self._asked, in_round=self._in_round)
        self._asked += 1
        clients = self._available if everyone else self._cohort
        if self.unheard:
            clients = [client for client in clients if client not in self.unheard]
        gathering = _Gathering(self, kind, payload, expect or {}, clients, copy_of, self.cache)
        usable = self._usable(self._aggregator.gather(gathering), gathering)
        if usable.clients and not self._probe:
            self._context.faults.clear_suspicion()
        loss = usable.mean("loss")
        if not math.isnan(loss):
            self.metrics["loss"] = float(loss)
        return usable

    def send(
        self, kind: str, payload: Payload, clients: Sequence[int], copy_of: State | None, more: Payload
    ) -> Mapping[int, Reply]:
        """A method's request, with its extras and `more`. A client whose copy of the model is stale is asked again."""
        if copy_of is None and not more and not self._attachments:
            return self.exchange(kind, payload, clients, None)
        method = self._context.parts.method
        updates = zip(clients, model_updates(method, copy_of, clients), strict=True)
        extras = {client: self._download(client) | update | more for client, update in updates}
        replies = self.exchange(kind, payload, clients, extras)
        if copy_of is None or isinstance(replies, StackedSet):
            return replies
        stale = [client for client, reply in replies.items() if STALE in reply.extras]
        if not stale:
            return replies
        whole_model = model_update(method, copy_of, None)
        again = self.exchange(kind, payload, stale, {client: extras[client] | whole_model for client in stale})
        return {client: reply for client, reply in {**replies, **again}.items() if client not in self.unheard}

    def _download(self, client: int) -> Payload:
        extras: Payload = {}
        for attachment in self._attachments:
            extras |= attachment.download(client)
        return extras

    def exchange(
        self, kind: str, payload: Payload, clients: Sequence[int], extras: Mapping[int, Payload] | None
    ) -> Mapping[int, Reply]:
        """The replies that came, by client. A client's error is raised here."""
        replies = self._context.messenger.exchange(self.round, self._probe, kind, payload, clients, extras)
        if isinstance(replies, StackedReplies) and replies.means:
            return StackedSet(clients, replies, self._aggregator)
        arrived = {}
        for client, reply in zip(clients, replies, strict=True):
            if reply is None:
                self._give_up_on(client)
            else:
                arrived[client] = reply
        for client, reply in arrived.items():
            name = self.problem.names[client]
            if reply.error is not None:
                raise client_failure(name, self.round, reply.error)
            if not self._probe:
                self._context.faults.count_calls(name, reply.usage, self.round)
        return arrived

    def _give_up_on(self, client: int) -> None:
        self.unheard.add(client)
        for attachment in self._attachments:
            attachment.drop(client)

    def _usable(self, replies: Mapping[int, Reply], gathering: _Gathering) -> Replies:
        """Leave out each reply that is misshapen or not finite, and name its client."""
        if isinstance(replies, StackedSet):
            return replies
        expectation = Expectation(gathering.sent, gathering.expect, replies, self._aggregator)
        usable = ReplySet.of(self._aggregator, gathering.sent, self._note_set_aside)
        faults = {}
        for client, reply in replies.items():
            flaw = expectation.fault(reply.payload) if reply.weight > 0 else None
            if reply.extras and not flaw:
                flaw = self._take_extras(client, reply)
            if flaw:
                faults[client] = flaw
            elif reply.weight > 0:
                usable.add(client, reply)
        # An aggregator that needs no clients, as under privacy by client, answers anyway.
        too_few = not usable.clients and self._aggregator.needs.least_cohort > 0
        if too_few and self._blames_the_model([client for client in faults if faults[client] == NOT_FINITE]):
            raise Diverged("every reply held NaN or infinity")
        for client, flaw in faults.items():
            self.refused.add(client)
            name = self.problem.names[client]
            message = f"The reply of client {name!r} in round {self.round + 1} {flaw}, and was left out."
            self.warn(message, f"client {name}")
        if too_few:
            raise NoReplies
        return usable

    def _take_extras(self, client: int, reply: Reply) -> str | None:
        """Hand a reply's extras to the attachments, or else say what is wrong with them."""
        if flaw := fault(reply.extras, {}):
            return flaw
        if not all(attachment.accepts(reply) for attachment in self._attachments):
            return WRONG_SHAPE
        for attachment in self._attachments:
            attachment.keep(client, reply)
        return None

    def _blames_the_model(self, senders_of_nan: list[int]) -> bool:
        if len(senders_of_nan) == 1 and not self._probe and self.clients > 1:
            return self._context.faults.blames_the_model(senders_of_nan[0])
        return bool(senders_of_nan)

    def _note_set_aside(self, judged: list[int], distrusted: list[int]) -> None:
        for client in judged:
            self.set_aside[client] = client in distrusted or self.set_aside.get(client, False)
