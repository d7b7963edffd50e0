"""What the backends of simulated clients share."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext

from frugalfed.core.messages import Exchange, Reply, Request
from frugalfed.kernels.crew import ALONE
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.clients import Clients
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.population import Backend
from frugalfed.selection.stores import Stores
from frugalfed.storage import wire


class SimulatedBackend(Backend):
    """Has simulated clients answer, and counts the bytes that their messages would have on a wire."""

    # This process's threads for the kernels, while the backend is connected.
    crew = ALONE

    def attach(self, parts: Parts, clients: Clients, stores: Stores, budget: Budget) -> None:
        """Called once, before the backend is connected."""
        self.parts = parts
        self.clients = clients
        self.stores = stores
        # Only users' functions can hang. A model's kernels may be compiling, which must not be broken off.
        self._calling = budget.calling if parts.problem.offers.black_box else nullcontext

    @abstractmethod
    def _serve(self, indices: Sequence[int], requests: Sequence[Request]) -> Sequence[Reply | None]: ...

    def exchange(self, indices: Sequence[int], requests: Sequence[Request]) -> Exchange:
        with self._calling():
            replies = self._serve(indices, requests)
        all_the_same = requests[0] is requests[-1]
        bytes_down = wire.size(requests[0]) * len(requests) if all_the_same else sum(map(wire.size, requests))
        return Exchange(replies, bytes_down, wire.total_size(replies, requests[0]))
