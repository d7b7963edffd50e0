"""The server's line to its devices, on which no second server may speak."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from frugalfed.core.errors import InputError
from frugalfed.fleet import messages
from frugalfed.fleet.messages import RollCall
from frugalfed.fleet.topics import SERVER, is_name
from frugalfed.fleet.transport import Party, Transport


class Line:
    """Carries bytes to and from devices by name.

    Args:
        transport: Carries the messages.
        session: This server's number.
        heard: Gets a device's name and what it sent, on the transport's thread.
        call_roll: Sends `roll_call` to everybody.
    """

    def __init__(
        self, transport: Transport, session: int, heard: Callable[[str, bytes], None], call_roll: Callable[[], None]
    ) -> None:
        self.roll_call = RollCall(session, time.time())
        self._transport = transport
        self._heard_device = heard
        self._call_roll = call_roll
        self._answering = False
        topics = [transport.topic("from", "+"), transport.topic("all")]
        self.link = transport.link(Party(SERVER, topics, self._heard, call_roll))

    @contextmanager
    def opened(self) -> Iterator[None]:
        with self.link.opened():
            # An earlier server of this fleet shows itself by answering our first roll call.
            time.sleep(self._transport.round_trip)
            self.link.check()
            self._answering = True
            self._call_roll()
            yield

    def publish(self, name: str | None, data: bytes) -> None:
        """Without a `name`, to everybody."""
        self.link.publish(self._transport.topic("all") if name is None else self._transport.topic("to", name), data)

    def revoked_at_the_broker(self) -> list[str]:
        return self._transport.revoked()

    def _heard(self, topic: str, data: bytes) -> None:
        # The broker vouches for the topic, so that is where a device's name is taken from.
        name = topic.rpartition("/")[2]
        if topic == self._transport.topic("all"):
            self._heard_server(data)
        elif self._answering and is_name(name) and name != SERVER:
            self._heard_device(name, data)

    def _heard_server(self, data: bytes) -> None:
        try:
            theirs = messages.decode_down(data)
        except ValueError:
            return
        ours = self.roll_call
        if isinstance(theirs, RollCall) and theirs.session != ours.session:
            if not self._answering and (theirs.since, theirs.session) < (ours.since, ours.session):
                raise InputError(
                    f"Another server is running the fleet {self._transport.fleet!r}. Stop it, or set `fleet`."
                )
            if theirs.since > ours.since:
                self._call_roll()
