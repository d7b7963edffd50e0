"""Receives devices' messages and tracks which are connected.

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
from frugalfed.fleet.messages import (
    LOST,
    REVOKED,
    STOPPED,
    Answer,
    Down,
    Gone,
    Hello,
    Refusal,
    RemoteSettings,
    RollCall,
    Summary,
    Work,
)

# Seconds: for a device to show that it still has its name, and for an earlier server to show that it is there.
_CHALLENGE, _LISTEN = 3.0, 0.3
LARGEST_HELLO = 2**24
REMOVED = "removed"


@dataclass
class DeviceStatus:
    name: str
    # The process that has this name now.
    instance: int | None = None
    # Its number among the clients, once its summary has been found fit.
    number: int | None = None
    # Ready for work, and not behind with any.
    present: bool = False
    new_rows: bool = True
    # Another process that claims the name, and since when.
    rival: tuple[int, float] | None = None
    work: Work | None = None
    greeted: float = 0.0
    busy: bool = False
    # Greetings in a row that show that it has not had the settings.
    unheard: int = 0


@dataclass
class Pending:
    """The exchange in progress. A reply that cannot be used is None."""

    sequence: int = 0
    largest: int = 0
    waiting: set[str] = field(default_factory=set)
    replies: dict[str, bytes | None] = field(default_factory=dict)


class Presence:
    """`settings` are those for any device. `complain` gets a device's name, what it did, and a topic."""

    def __init__(self, broker: Broker, settings: RemoteSettings, complain: Callable[[str, str, str], None]) -> None:
        self.session = secrets.randbelow(2**32 - 1) + 1
        self.settings, self._complain = msgspec.structs.replace(settings, session=self.session), complain
        self.devices: dict[str, DeviceStatus] = {}
        # Devices that have told their summary, and wait to be admitted.
        self.applying: dict[str, Summary] = {}
        # Members by number, so that a round need not look at each: those that are ready for work, that have new rows,
        # that predict, and that wait for their first model.
        self.present, self.fresh, self.predicting, self.lacking = set[int](), set[int](), set[int](), set[int]()
        # By name: why it is no longer a member, when it last answered, and its latest warnings by topic.
        self.left: dict[str, str] = {}
        self.answered: dict[str, float] = {}
        self.warnings: dict[str, dict[str, str]] = {}
        self.pending, self.finishing, self.membership_changed = Pending(), False, False
        self.changed = threading.Condition()
        self._broker, self._call, self._answering = broker, RollCall(self.session, time.time()), False
        topics = [broker.topic("from", "+"), broker.topic("all")]
        self._connection = Connection(broker, SERVER, topics, self._heard, self.call_roll)
        self.expect(self.pending)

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

    def expect(self, pending: Pending) -> None:
        self.pending, self._connection.inbox.largest = pending, max(pending.largest, LARGEST_HELLO)

    def complain(self, name: str, complaint: str, topic: str | None = None) -> None:
        topic = topic or complaint[:16]
        self.warnings.setdefault(name, {})[topic] = f"It {complaint}."
        self._complain(name, complaint, topic)

    def mark(self, device: DeviceStatus, present: bool) -> None:
        device.present = present
        if device.number is not None:
            for members, among in ((self.present, present), (self.fresh, present and device.new_rows)):
                (members.add if among else members.discard)(device.number)

    def dismiss(self, name: str, why: str) -> None:
        """It no longer counts toward the quorum. Only a device that was removed is refused if it comes back."""
        if self.left.get(name) != REMOVED:
            self.left[name], self.membership_changed = why, True
        if device := self.devices.get(name):
            if why != STOPPED:
                log.warning("Device %r was %s.", name, why)
                self.send(name, Refusal(device.instance or 0, f"it was {why} by the fleet's operator"))
            self._vacate(device)

    def send(self, name: str | None, message: Down) -> None:
        topic = self._broker.topic("all") if name is None else self._broker.topic("to", name)
        self._connection.publish(topic, messages.encode(message))

    def call_roll(self, name: str | None = None) -> None:
        self.send(name, self._call)

    def admit(self, name: str, number: int) -> None:
        device = self.devices[name]
        device.number = number
        self.membership_changed |= self.left.pop(name, None) is not None
        del self.applying[name]
        self._send_settings(device)

    def refuse(self, name: str, reason: str, instance: int | None = None) -> None:
        """Without an `instance`, the process that has the name."""
        if instance is None:
            instance = self.devices[name].instance
            self._vacate(self.devices[name])
        self.send(name, Refusal(instance or 0, reason))
        self.complain(name, f"was refused: {reason}")

    def _send_settings(self, device: DeviceStatus) -> None:
        run_spec = None if device.number is None else self.settings.run_spec
        own = {"instance": device.instance, "number": device.number, "run_spec": run_spec}
        self.send(device.name, msgspec.structs.replace(self.settings, **own))

    def _vacate(self, device: DeviceStatus) -> None:
        self.mark(device, False)
        self.devices[device.name] = DeviceStatus(device.name)
        self.applying.pop(device.name, None)
        self.pending.waiting.discard(device.name)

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
        pending = self.pending
        try:
            if len(data) > max(pending.largest, LARGEST_HELLO):
                raise ValueError(f"it has {len(data):,} bytes")
            message = messages.decode_up(data)
        except messages.OtherVersion as error:
            self.refuse(name, str(error), 0)
        except ValueError as error:
            self.complain(name, f"sent a message that was dropped: {str(error)[:200]}")
        else:
            device = self.devices.setdefault(name, DeviceStatus(name))
            if isinstance(message, Hello):
                self._greeted(device, message)
            elif isinstance(message, Gone) and message.why == REVOKED:
                self.dismiss(name, REVOKED)
            elif message.instance == device.instance:
                self._left(device, message) if isinstance(message, Gone) else self._answered(device, message)

    def _left(self, device: DeviceStatus, gone: Gone) -> None:
        if gone.why == STOPPED:
            log.warning("Device %r has left.", device.name)
            self.dismiss(device.name, STOPPED)
        elif gone.why == LOST:
            log.warning("Device %r was lost.", device.name)
        else:
            self.complain(device.name, f"stopped with an error ({gone.why!r}); its own log has the cause")
        self._vacate(device)

    def _answered(self, device: DeviceStatus, answer: Answer) -> None:
        pending = self.pending
        if answer.session != self.session or device.work is None or answer.sequence != device.work.sequence:
            return
        # Even a late answer shows that the device is free again.
        device.new_rows, device.work, device.busy, self.answered[device.name] = (
            answer.new_rows,
            None,
            False,
            time.time(),
        )
        self.mark(device, True)
        if answer.sequence == pending.sequence and device.name in pending.waiting:
            pending.waiting.remove(device.name)
            pending.replies[device.name] = answer.reply
            if len(answer.reply) > pending.largest:
                pending.replies[device.name] = None
                self.complain(device.name, f"sent an oversized reply ({len(answer.reply):,} bytes), which was dropped")

    def _greeted(self, device: DeviceStatus, hello: Hello) -> None:
        if hello.release != RELEASE:
            reason = f"it runs frugalfed {hello.release!r}, and the server {RELEASE!r}"
            self.refuse(device.name, reason, hello.instance)
        elif self.left.get(device.name) == REMOVED:
            self.send(device.name, Refusal(hello.instance, "it was removed by the fleet's operator"))
        elif device.instance is None or device.instance == hello.instance:
            if device.rival:
                self.refuse(device.name, "another device with its name is already running", device.rival[0])
            device.instance, device.rival = hello.instance, None
            device.new_rows, device.busy, device.greeted = hello.new_rows, hello.busy, time.monotonic()
            self._bring_on(device, hello)
        elif device.rival is None or device.rival[0] != hello.instance:
            if device.rival is None or time.monotonic() > device.rival[1] + 2 * _CHALLENGE:
                device.rival = hello.instance, time.monotonic()
                self.call_roll(device.name)
        elif time.monotonic() > device.rival[1] + _CHALLENGE:
            self._vacate(device)
            self._greeted(self.devices[device.name], hello)

    def _bring_on(self, device: DeviceStatus, hello: Hello) -> None:
        """Send whatever the device needs for its next step."""
        device.unheard = 0 if hello.session else device.unheard + 1
        if device.unheard == 10:
            self.complain(device.name, "does not seem to hear the server. The broker's access list must let it read")
        # A device that believes itself admitted, and is not, was taken for dead. It applies again.
        if hello.session != self.session or hello.ready != (device.number is not None):
            self._send_settings(device)
        elif device.number is None:
            if hello.summary is not None:
                self.applying[device.name] = hello.summary
        else:
            for members, among in ((self.predicting, hello.predicts), (self.lacking, hello.lacks_model)):
                (members.add if among else members.discard)(device.number)
            awaited = device.work and device.name in self.pending.waiting
            if device.work and awaited and not hello.busy:
                self.send(device.name, device.work)
            self.mark(device, device.present or not (awaited or hello.busy))
