"""Answer a request for many simulated clients at once, where that gives each the reply it would give alone."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from frugalfed.aggregation.base import Stack
from frugalfed.core.errors import Stop
from frugalfed.core.messages import Reply, Request, StackedReplies, Usage
from frugalfed.core.types import State
from frugalfed.kernels.crew import Crew
from frugalfed.kernels.layouts import BEGIN, DIRECTION_KEY, END, KEY
from frugalfed.problems.cohort import Cohort, PooledRows
from frugalfed.runtime.clients import Clients, ClientState, client_key
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.replies import fault
from frugalfed.runtime.stages.model_copy import ModelCopyStage
from frugalfed.runtime.stages.store import StoreStage, Supply
from frugalfed.selection.stores import Stores


class Cohorts:
    """A short cut past `Clients`. Each stage that has work does it for the whole cohort, and so does the method."""

    def __init__(self, parts: Parts, pooled: PooledRows, clients: Clients, stores: Stores) -> None:
        self._parts = parts
        self._pooled = pooled
        self._clients = clients
        self._copies = ModelCopyStage(parts)
        self._stores = StoreStage(parts, stores)
        self.keeps_state = self._copies.needed or self._stores.needed
        self._batch_size = int(getattr(parts.method, "batch_size", 32))
        keys = [client_key(parts.seed, name, 0) for name in parts.problem.names]
        self._members = np.empty((len(keys), 4), np.int64)
        self._members[:, END] = np.cumsum(pooled.counts)
        self._members[:, BEGIN] = self._members[:, END] - pooled.counts
        self._members[:, KEY] = keys
        self._members[:, DIRECTION_KEY] = keys

    @classmethod
    def of(cls, parts: Parts, clients: Clients, stores: Stores) -> "Cohorts | None":
        """None unless every part allows the short cut."""
        # What a method's base class says of itself need not hold for the method.
        if "fits_cohort" not in vars(type(parts.method)):
            return None
        if parts.aggregator.changes_replies or not parts.privacy.passes_replies:
            return None
        if parts.problem.stream and not stores.fits_cohort:
            return None
        pooled = parts.problem.pooled_rows()
        return None if pooled is None else cls(parts, pooled, clients, stores)

    def can_serve(self, requests: Sequence[Request]) -> bool:
        """Extras must be those of the two stages that are known here."""
        first = requests[0]
        is_plain = first is requests[-1] and not first.extras
        return (is_plain or self.keeps_state) and self._parts.method.fits_cohort(first)

    def serve(self, indices: Sequence[int], requests: Sequence[Request], crew: Crew) -> Sequence[Reply] | None:
        """None if some client's copy of the model is stale, which each must then find for itself."""
        state: State | None = self._shared_copy(indices, requests) if self._copies.needed else {}
        if state is None:
            return None
        if self._stores.needed:
            supplies = self._stores.supply_cohort(indices, requests, state.get("x"), crew)
            return self._serve_from_stores(indices, requests[0], state, supplies, crew)
        weights = self._pooled.weights
        if len(indices) < len(weights):
            weights = [weights[index] for index in indices]
        return self._replies(self._cohort(indices, requests[0], crew), state, requests[0], weights)

    def _shared_copy(self, indices: Sequence[int], requests: Sequence[Request]) -> State | None:
        copies = [self._clients.working(index).method for index in indices]
        copy = self._copies.shared_by(copies, requests)
        if copy is not None:
            for index in indices:
                self._clients.adopt(index, ClientState(copy, {}))
        return copy

    def _cohort(self, indices: Sequence[int], request: Request, crew: Crew) -> Cohort:
        """The clients, with all their rows."""
        members = self._members.take(indices, axis=0) if len(indices) < len(self._members) else self._members.copy()
        if request.probe:
            names = self._parts.problem.names
            keys = [client_key(self._parts.seed, names[index], request.probe) for index in indices]
            members[:, KEY] = keys
            members[:, DIRECTION_KEY] = keys
        return Cohort(
            self._pooled.network,
            self._pooled.held,
            members,
            request.round,
            request.round,
            self._batch_size,
            allowance=request.allowance,
            crew=crew,
            keeps_models=self._parts.method.reads_last_iterate,
        )

    def _serve_from_stores(
        self, indices: Sequence[int], request: Request, state: State, supplies: list[Supply], crew: Crew
    ) -> Sequence[Reply]:
        """A client with no weight does no work, but its selector's upload still goes."""
        places = [place for place, supply in enumerate(supplies) if supply.weight > 0]
        working = [supplies[place] for place in places]
        replies: Sequence[Reply] = []
        if working:
            cohort = self._cohort([indices[place] for place in places], request, crew)
            cohort.hold([supply.rows for supply in working], [supply.weights for supply in working])
            if any(supply.start is not None for supply in working):
                x = request.payload["x"]
                starts = np.array([x if supply.start is None else supply.start for supply in working])
                request = msgspec.structs.replace(request, payload=request.payload | {"x": starts})
            replies = self._replies(cohort, state, request, [supply.weight for supply in working])
        if len(working) == len(supplies) and not any(supply.extras for supply in supplies):
            return replies
        every = [Reply({}, {}, supply.weight, Usage()) for supply in supplies]
        for place, reply in zip(places, replies, strict=True):
            every[place] = reply
        for reply, supply in zip(every, supplies, strict=True):
            if reply.error is None:
                reply.extras = supply.extras
        return every

    def _replies(self, cohort: Any, state: State, request: Request, weights: list[float]) -> Sequence[Reply]:
        try:
            _, payload = self._parts.method.reply(dict(state), request, cohort)
        except Stop as stop:
            return [Reply({}, {}, 0.0, cohort.usage, stop) for _ in weights]
        return StackedReplies(payload, weights, cohort.usage)

    def add_means(self, replies: Sequence[Reply], crew: Crew) -> None:
        """Work the means out on the crew's threads, so that the server need not look at each reply."""
        from frugalfed.kernels.means import weighted_mean

        aggregator = self._parts.aggregator
        if not (aggregator.is_plain_mean and isinstance(replies, StackedReplies)):
            return
        shares = np.array(replies.weights) / sum(replies.weights)
        means = {name: weighted_mean(rows, shares, crew) for name, rows in replies.payload.items() if rows.ndim > 1}
        means["loss"] = aggregator.combine(Stack("loss", replies.payload["loss"].tolist(), replies.weights))
        # A number that is not finite in any reply shows in the mean.
        if fault(means, {}) is None:
            replies.means = means
