"""A transport within one process, for tests and experiments that need a fleet but no network."""

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from frugalfed.fleet.transport import Link, Party, Transport


def _matches(pattern: str, topic: str) -> bool:
    wanted = pattern.split("/")
    levels = topic.split("/")
    if wanted[-1] == "#":
        wanted = wanted[:-1]
        levels = levels[: len(wanted)]
    return len(wanted) == len(levels) and all(want in ("+", level) for want, level in zip(wanted, levels, strict=True))


class MemoryTransport(Transport):
    """Hands each message to every open link that listens to its topic. It has no logins and no access list."""

    round_trip = 0.02

    def __init__(self) -> None:
        self.links: tuple[_MemoryLink, ...] = ()
        self.lock = threading.Lock()

    def link(self, party: Party) -> Link:
        return _MemoryLink(self, party)


class _MemoryLink(Link):
    def __init__(self, transport: MemoryTransport, party: Party) -> None:
        super().__init__()
        self._transport = transport
        self._party = party
        # The party's callbacks that are due. They run on a thread of their own, as a network's would.
        self._due: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    @contextmanager
    def opened(self) -> Iterator[None]:
        transport = self._transport
        self._due.put(self._party.connected)
        with transport.lock:
            transport.links += (self,)
        thread = threading.Thread(target=self._call_back, daemon=True)
        thread.start()
        try:
            yield
        finally:
            with transport.lock:
                transport.links = tuple(link for link in transport.links if link is not self)
            self._due.put(None)
            thread.join()

    def _call_back(self) -> None:
        for callback in iter(self._due.get, None):
            try:
                callback()
            except Exception as error:
                self._failure = self._failure or error

    def publish(self, topic: str, message: bytes) -> None:
        for link in self._transport.links:
            link.deliver(topic, message)

    def deliver(self, topic: str, message: bytes) -> None:
        if any(_matches(pattern, topic) for pattern in self._party.topics):
            self._due.put(partial(self._party.heard, topic, message))
