"""The backend whose clients are devices."""

from collections.abc import Callable, Sequence
from functools import partial

from frugalfed.core.messages import Exchange, Reply, Request
from frugalfed.fleet.server.exchanges import Exchanges
from frugalfed.fleet.server.membership import Membership
from frugalfed.fleet.server.presence import Presence
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.population import Backend


class FleetBackend(Backend):
    """Runs a round's requests on real devices, through a transport.

    `check` gets a request's kind, and raises `Stop` once the run should end.
    """

    def __init__(
        self,
        parts: Parts,
        exchanges: Exchanges,
        presence: Presence,
        membership: Membership,
        check: Callable[[str], None],
    ) -> None:
        self._exchanges = exchanges
        self._presence = presence
        self._members = membership.members
        self._check = check
        # A selector or an aggregator weighs clients in its own way.
        reweighed = parts.problem.stream is not None or parts.aggregator.changes_replies
        self._weights_are_rows = parts.privacy.weighs_by_rows and not reweighed

    def exchange(self, indices: Sequence[int], requests: Sequence[Request]) -> Exchange:
        exchange = self._exchanges.collect(indices, requests, partial(self._check, requests[0].kind), training=True)
        if not self._weights_are_rows:
            return exchange
        return exchange._replace(replies=list(map(self._unless_overweight, indices, exchange.replies)))

    def _unless_overweight(self, index: int, reply: Reply | None) -> Reply | None:
        """A device cannot count for more than the rows that it joined with."""
        member = self._members[index]
        most = max(member.rows, 1)
        if reply is None or reply.weight <= most:
            return reply
        complaint = f"claims a weight of {reply.weight:g}, over the {most:,} that it joined with, and is left out"
        self._presence.complain(member.name, complaint)
        return None
