"""Backends carry requests and replies, count their bytes, and know where each client's state is."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any

from frugalfed.core.messages import Reply, Request
from frugalfed.core.types import State
from frugalfed.runtime.clients import Clients
from frugalfed.storage import wire


class Backend(ABC):
    @abstractmethod
    def connected(self) -> AbstractContextManager[Any]:
        """Held for the length of a run."""

    def available(self, clients: int, *, training: bool) -> Sequence[int]:
        """The clients that can be asked now. For `training` on streams, one with no new rows may sit out."""
        return range(clients)

    @abstractmethod
    def exchange(self, indices: Sequence[int], requests: Sequence[Request]) -> tuple[list[Reply | None], int, int]:
        """A reply for each client, or None where none came; then the bytes down and up."""

    @abstractmethod
    def settle(self, accepted: bool, refused: Collection[int] = (), unheard: Collection[int] = ()) -> None:
        """Decide whether the clients' work since the last call counts; see `Clients.settle`."""

    @abstractmethod
    def forget(self) -> None:
        """Drop the method's state at every client."""

    @abstractmethod
    def snapshot(self) -> State: ...

    @abstractmethod
    def restore(self, snapshot: State) -> None: ...


class Simulation(Backend):
    """A backend whose clients' data and state are in this process, wherever their work is done."""

    clients: Clients

    @abstractmethod
    def _serve(self, indices: Sequence[int], requests: Sequence[Request]) -> list[Reply | None]: ...

    def exchange(self, indices: Sequence[int], requests: Sequence[Request]) -> tuple[list[Reply | None], int, int]:
        replies = self._serve(indices, requests)
        shared = requests[0] is requests[-1]
        down = wire.size(requests[0]) * len(requests) if shared else sum(map(wire.size, requests))
        return replies, down, sum([wire.size(reply, requests[0]) for reply in replies if reply is not None])

    def settle(self, accepted: bool, refused: Collection[int] = (), unheard: Collection[int] = ()) -> None:
        self.clients.settle(accepted, refused, unheard)

    def forget(self) -> None:
        self.clients.forget()

    def snapshot(self) -> State:
        return self.clients.snapshot()

    def restore(self, snapshot: State) -> None:
        self.clients.restore(snapshot)
