"""The server's ear: which devices are there, and what they have answered.

Messages come in on paho's thread. Everything here is guarded by `changed`, on which the run's own thread waits.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec

from frugalfed.core.errors import InputError
from frugalfed.core.notices import log
from frugalfed.core.release import RELEASE
from frugalfed.fleet import messages
from frugalfed.fleet.broker import SERVER, Broker, is_name
from frugalfed.fleet.connection import Connection
from frugalfed.fleet.messages import Answer, Down, Gone, Hello, Refusal, RemoteSettings, RollCall, Summary, Work

# Seconds: for a device to show that it still has its name, and for an earlier server to show that it is there.
_CHALLENGE, _LISTEN = 3.0, 0.3
LARGEST_HELLO = 2**24


@dataclass
class DeviceStatus:
    name: str
    # The process that has this name now.
    instance: int | None = None
    # Its number among the clients, once its summary has been found fit.
    number: int | None = None
    # Ready for work, and not behind with any.
    present: bool = False
    news: bool = True
    # Another process that claims the name, and since when.
    rival: tuple[int, float] | None = None
    work: Work | None = None
    greeted: float = 0.0


@dataclass
class Collection:
    """The exchange in progress. A reply that cannot be used is None."""

    sequence: int = 0
    largest: int = 0
    waiting: set[str] = field(default_factory=set)
    replies: dict[str, bytes | None] = field(default_factory=dict)


class Presence:
    """`remote` are those for any device; `complain` is told of each message that is dropped, with the device's name."""

    def __init__(self, broker: Broker, remote: RemoteSettings, complain: Callable[[str, str], None]) -> None:
        self.session = secrets.randbelow(2**32 - 1) + 1
        self.remote, self.complain = msgspec.structs.replace(remote, session=self.session), complain
        self.seats: dict[str, DeviceStatus] = {}
        # Devices that have told their summary, and wait to be admitted.
        self.applying: dict[str, Summary] = {}
        self.collection = Collection()
        self.changed = threading.Condition()
        self._broker, self._call, self._answering = broker, RollCall(self.session, time.time()), False
        topics = [broker.topic("from", "+"), broker.topic("all")]
        self._connection = Connection(broker, SERVER, topics, self._heard, self.call_roll)

    @contextmanager
    def listening(self) -> Iterator[None]:
        with self._connection.opened():
            time.sleep(_LISTEN)
            self._connection.check()
            self._answering = True
            self.call_roll()
            yield

    def wait(self, seconds: float) -> None:
        """Hold `changed`. Returns early on any change."""
        self._connection.check()
        self.changed.wait(min(max(seconds, 0), 0.1))

    def send(self, name: str | None, message: Down) -> None:
        topic = self._broker.topic("all") if name is None else self._broker.topic("to", name)
        self._connection.publish(topic, messages.encode(message))

    def call_roll(self, name: str | None = None) -> None:
        self.send(name, self._call)

    def admit(self, name: str, number: int) -> None:
        seat = self.seats[name]
        seat.number = number
        del self.applying[name]
        self._send_settings(seat)

    def refuse(self, name: str, reason: str, instance: int | None = None) -> None:
        """Without an `instance`, the one that has the seat."""
        if instance is None:
            instance = self.seats[name].instance
            self._vacate(self.seats[name])
        self.send(name, Refusal(instance or 0, reason))
        self.complain(name, f"was refused: {reason}")

    def _send_settings(self, seat: DeviceStatus) -> None:
        agreement = None if seat.number is None else self.remote.agreement
        own = {"instance": seat.instance, "seat": seat.number, "agreement": agreement}
        self.send(seat.name, msgspec.structs.replace(self.remote, **own))

    def _vacate(self, seat: DeviceStatus) -> None:
        self.seats[seat.name] = DeviceStatus(seat.name)
        self.applying.pop(seat.name, None)
        self.collection.waiting.discard(seat.name)

    def _heard(self, topic: str, data: bytes) -> None:
        # The broker vouches for the topic, so that is where a device's name is taken from.
        name = topic.rpartition("/")[2]
        if topic == self._broker.topic("all"):
            self._heard_server(data)
        elif self._answering and is_name(name) and name != SERVER:
            with self.changed:
                self._heard_device(name, data)
                self.changed.notify()

    def _heard_server(self, data: bytes) -> None:
        try:
            call = messages.decode_down(data)
        except ValueError:
            return
        if isinstance(call, RollCall) and call.session != self.session:
            if not self._answering and (call.since, call.session) < (self._call.since, self.session):
                raise InputError(
                    f"Another server is running the fleet {self._broker.fleet!r}. Stop it, or set `fleet`."
                )
            if call.since > self._call.since:
                self.call_roll()

    def _heard_device(self, name: str, data: bytes) -> None:
        collection = self.collection
        try:
            if len(data) > max(collection.largest, LARGEST_HELLO):
                raise ValueError(f"it has {len(data):,} bytes")
            message = messages.decode_up(data)
        except messages.OtherVersion as error:
            self.refuse(name, str(error), 0)
        except ValueError as error:
            self.complain(name, f"sent a message that was dropped: {str(error)[:200]}")
        else:
            seat = self.seats.setdefault(name, DeviceStatus(name))
            if isinstance(message, Hello):
                self._greeted(seat, message)
            elif message.instance == seat.instance:
                self._left(seat, message) if isinstance(message, Gone) else self._answered(seat, message)

    def _left(self, seat: DeviceStatus, gone: Gone) -> None:
        if gone.why in ("lost", "stopped"):
            log.warning("Device %r %s.", seat.name, "was lost" if gone.why == "lost" else "has left")
        else:
            self.complain(seat.name, f"stopped with an error ({gone.why!r}); its own log has the cause")
        self._vacate(seat)

    def _answered(self, seat: DeviceStatus, answer: Answer) -> None:
        collection = self.collection
        if answer.session != self.session or seat.work is None or answer.sequence != seat.work.sequence:
            return
        # Even a late answer shows that the device is free again.
        seat.present, seat.news, seat.work = True, answer.news, None
        if answer.sequence == collection.sequence and seat.name in collection.waiting:
            collection.waiting.remove(seat.name)
            collection.replies[seat.name] = answer.reply
            if len(answer.reply) > collection.largest:
                collection.replies[seat.name] = None
                self.complain(seat.name, f"sent an oversized reply ({len(answer.reply):,} bytes), which was dropped")

    def _greeted(self, seat: DeviceStatus, hello: Hello) -> None:
        if hello.release != RELEASE:
            reason = f"it runs frugalfed {hello.release!r}, and the server {RELEASE!r}"
            self.refuse(seat.name, reason, hello.instance)
        elif seat.instance is None or seat.instance == hello.instance:
            if seat.rival:
                self.refuse(seat.name, "another device with its name is already running", seat.rival[0])
            seat.instance, seat.rival, seat.news, seat.greeted = hello.instance, None, hello.news, time.monotonic()
            self._bring_on(seat, hello)
        elif seat.rival is None or seat.rival[0] != hello.instance:
            if seat.rival is None or time.monotonic() > seat.rival[1] + 2 * _CHALLENGE:
                seat.rival = hello.instance, time.monotonic()
                self.call_roll(seat.name)
        elif time.monotonic() > seat.rival[1] + _CHALLENGE:
            self._vacate(seat)
            self._greeted(self.seats[seat.name], hello)

    def _bring_on(self, seat: DeviceStatus, hello: Hello) -> None:
        """Send whatever the device needs for its next step."""
        # A device that thinks it is seated and is not has been taken for dead, and applies again.
        if hello.session != self.session or hello.ready != (seat.number is not None):
            self._send_settings(seat)
        elif seat.number is None:
            if hello.summary is not None:
                self.applying[seat.name] = hello.summary
        elif seat.work and seat.name in self.collection.waiting:
            self.send(seat.name, seat.work)
        elif not hello.busy:
            seat.present = True
