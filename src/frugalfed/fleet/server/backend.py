"""The backend whose clients are devices."""

import math
from collections.abc import Callable, Sequence

from frugalfed.core.messages import Exchange, Reply, Request
from frugalfed.fleet.server.membership import Membership
from frugalfed.fleet.server.odd_devices import OddDevices
from frugalfed.fleet.server.presence import Presence
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.population import Backend


class FleetBackend(Backend):
    """Runs a round's requests on real devices, through a transport.

    `collect` makes the exchange. Replies that would weigh too much in the model are then left out.
    """

    def __init__(
        self,
        parts: Parts,
        collect: Callable[[Sequence[int], Sequence[Request]], Exchange],
        presence: Presence,
        membership: Membership,
    ) -> None:
        self._collect = collect
        self._presence = presence
        self._members = membership.members
        self._odd_devices = OddDevices(presence, parts.problem)
        # A selector or an aggregator weighs clients in its own way.
        reweighed = parts.problem.stream is not None or parts.aggregator.changes_replies
        self._weights_are_rows = parts.privacy.weighs_by_rows and not reweighed

    def exchange(self, indices: Sequence[int], requests: Sequence[Request]) -> Exchange:
        exchange = self._collect(indices, requests)
        replies = dict(zip(indices, exchange.replies, strict=True))
        if self._weights_are_rows:
            replies = {index: self._unless_overweight(index, reply) for index, reply in replies.items()}
        if not requests[0].probe:
            losses = {index: reply.payload.get("loss") for index, reply in replies.items() if reply}
            finite = {index: loss for index, loss in losses.items() if isinstance(loss, float) and math.isfinite(loss)}
            replies |= dict.fromkeys(self._odd_devices.among(finite))
        return exchange._replace(replies=list(replies.values()))

    def _unless_overweight(self, index: int, reply: Reply | None) -> Reply | None:
        """A device cannot count for more than the rows that it joined with."""
        member = self._members[index]
        most = max(member.rows, 1)
        if reply is None or reply.weight <= most:
            return reply
        complaint = f"claims a weight of {reply.weight:g}, over the {most:,} that it joined with, and is left out"
        self._presence.complain(member.name, complaint)
        return None
