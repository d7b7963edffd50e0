"""What carries a fleet's bytes. Both ends are given one: `mqtt/transport.py`, or `memory.py` in one process."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from frugalfed.core.errors import Error, RunFailed
from frugalfed.fleet.topics import topic_of


class Party(NamedTuple):
    """A server or a device, as a transport sees it.

    Attributes:
        name: What it logs in as.
        topics: What it listens to. A level may be `+` for any one, or the last `#` for any number.
        heard: Gets each topic and message, on the transport's thread.
        connected: Is called on that thread each time the link is made, since messages may have been missed.
        will: A topic and a message that are sent for it if it dies.
        may_block: Whether its own code may stop all its threads for long, which must not look like death.
    """

    name: str
    topics: list[str]
    heard: Callable[[str, bytes], None] = lambda topic, message: None
    connected: Callable[[], None] = lambda: None
    will: tuple[str, bytes] | None = None
    may_block: bool = False


class Link(ABC):
    """One party's end of a transport. Messages arrive in order, and may arrive twice."""

    def __init__(self) -> None:
        # An error on the transport's thread would go unseen, so it is kept for `check`.
        self._failure: BaseException | None = None

    @abstractmethod
    def opened(self) -> AbstractContextManager[Any]:
        """Connect, and on leaving let the last messages go out."""

    @abstractmethod
    def publish(self, topic: str, message: bytes) -> None:
        """Send without waiting."""

    def check(self) -> None:
        """Raise whatever has ended the link."""
        if isinstance(self._failure, Error):
            raise self._failure
        if self._failure:
            kind = type(self._failure).__name__
            raise RunFailed(f"The connection failed: {kind}: {self._failure}") from self._failure

    @property
    def idle(self) -> bool:
        """Whether it is connected, with nothing left to send."""
        return True

    @property
    def receiving(self) -> bool:
        """Whether a long message is on its way in."""
        return False

    def limit_messages(self, largest: int) -> None:
        """Put no message of more bytes together from pieces."""
        return


class Transport(ABC):
    """Carries one fleet's messages by topic."""

    fleet = "default"
    # Seconds within which a party that is there will have answered.
    round_trip = 0.3

    @abstractmethod
    def link(self, party: Party) -> Link: ...

    def name_of(self, name: str | None) -> str | None:
        """The name that a party must go by, if it asks for this one."""
        return name

    def settings(self) -> dict[str, Any] | None:
        """What a run's folder keeps, to reach the fleet again. It holds no secret."""
        return None

    def revoked(self) -> list[str]:
        """The devices whose way in has been withdrawn, as far as this party can see."""
        return []

    def topic(self, *levels: str) -> str:
        return topic_of(self.fleet, *levels)
