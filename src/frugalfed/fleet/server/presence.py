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
    new_rows: bool = True
    # Another process that claims the name, and since when.
    rival: tuple[int, float] | None = None
    work: Work | None = None
    greeted: float = 0.0


@dataclass
class Pending:
    """The exchange in progress. A reply that cannot be used is None."""

    sequence: int = 0
    largest: int = 0
    waiting: set[str] = field(default_factory=set)
    replies: dict[str, bytes | None] = field(default_factory=dict)


class Presence:
    """`settings` are those for any device. `complain` gets the device's name for each message that is dropped."""

    def __init__(self, broker: Broker, settings: RemoteSettings, complain: Callable[[str, str], None]) -> None:
        self.session = secrets.randbelow(2**32 - 1) + 1
        self.settings, self.complain = msgspec.structs.replace(settings, session=self.session), complain
        self.devices: dict[str, DeviceStatus] = {}
        # Devices that have told their summary, and wait to be admitted.
        self.applying: dict[str, Summary] = {}
        self.pending = Pending()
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
        device = self.devices[name]
        device.number = number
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
            elif message.instance == device.instance:
                self._left(device, message) if isinstance(message, Gone) else self._answered(device, message)

    def _left(self, device: DeviceStatus, gone: Gone) -> None:
        if gone.why in ("lost", "stopped"):
            log.warning("Device %r %s.", device.name, "was lost" if gone.why == "lost" else "has left")
        else:
            self.complain(device.name, f"stopped with an error ({gone.why!r}); its own log has the cause")
        self._vacate(device)

    def _answered(self, device: DeviceStatus, answer: Answer) -> None:
        pending = self.pending
        if answer.session != self.session or device.work is None or answer.sequence != device.work.sequence:
            return
        # Even a late answer shows that the device is free again.
        device.present, device.new_rows, device.work = True, answer.new_rows, None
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
        elif device.instance is None or device.instance == hello.instance:
            if device.rival:
                self.refuse(device.name, "another device with its name is already running", device.rival[0])
            device.instance, device.rival = hello.instance, None
            device.new_rows, device.greeted = hello.new_rows, time.monotonic()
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
        # A device that believes itself admitted, and is not, was taken for dead. It applies again.
        if hello.session != self.session or hello.ready != (device.number is not None):
            self._send_settings(device)
        elif device.number is None:
            if hello.summary is not None:
                self.applying[device.name] = hello.summary
        elif device.work and device.name in self.pending.waiting:
            self.send(device.name, device.work)
        elif not hello.busy:
            device.present = True
