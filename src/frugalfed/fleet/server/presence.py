"""Receive devices' messages, and track which of them are connected.

Messages come in on the transport's thread. Everything here is guarded by `changed`, on which the run's thread waits.
"""

import secrets
import threading
import time
from collections.abc import Callable
from typing import Protocol

import msgspec

from frugalfed.core.notices import log
from frugalfed.fleet import messages
from frugalfed.fleet.abilities import PROBES, lack_of
from frugalfed.fleet.messages import (
    LOST,
    PROTOCOL,
    REMOVED,
    REVOKED,
    STOPPED,
    Answer,
    Down,
    Gone,
    Hello,
    Refusal,
    RemoteSettings,
    Rest,
    Summary,
    Up,
)
from frugalfed.fleet.server.device_status import DeviceStatus, Pending
from frugalfed.fleet.server.line import Line
from frugalfed.fleet.transport import Transport

# Seconds for a device to show that it still has its name.
_CHALLENGE = 3.0
LARGEST_HELLO = 2**24


def _include(members: set[int], number: int, included: bool) -> None:
    if included:
        members.add(number)
    else:
        members.discard(number)


class Door(Protocol):
    """Stands between the server and devices that do not speak its messages. It is called with the lock held."""

    def heard(self, name: str, data: bytes) -> bool:
        """Whether this came from such a device."""

    def passes_on(self, name: str | None, message: Down) -> bool:
        """Whether this was for such a device alone."""


class Presence:
    """The server's end of the conversation with each device, from its first greeting to its goodbye.

    Args:
        transport: Carries the messages.
        settings: What every device is told of the run.
        complain: Gets a device's name, what it did wrong, and a topic.
    """

    def __init__(
        self, transport: Transport, settings: RemoteSettings, complain: Callable[[str, str, str], None]
    ) -> None:
        self.changed = threading.Condition()
        self.session = secrets.randbelow(2**32 - 1) + 1
        self.announce(settings)
        self.devices: dict[str, DeviceStatus] = {}
        # Devices that have told their summary, and wait to be admitted.
        self.applying: dict[str, Summary] = {}
        # Each member's number, once the run has begun.
        self.numbers: dict[str, int] = {}
        # Members by number, so that a round need not look at each one.
        self.present: set[int] = set()
        self.with_new_rows: set[int] = set()
        self.predicting: set[int] = set()
        self.lacking_model: set[int] = set()
        # By name: why it is no longer a member, when it last answered, and its latest warnings by topic.
        self.left: dict[str, str] = {}
        self.answered: dict[str, float] = {}
        self.warnings: dict[str, dict[str, str]] = {}
        self.membership_changed = False
        # Set by an operator's order to finish.
        self.finishing = False
        self.door: Door | None = None
        self._complain = complain
        self.line = Line(transport, self.session, self._heard, self.call_roll)
        self.expect(Pending())

    def announce(self, settings: RemoteSettings) -> None:
        """From now on, tell devices these settings."""
        with self.changed:
            self.settings = msgspec.structs.replace(settings, session=self.session)

    def wait(self, seconds: float) -> None:
        """Hold `changed`. Returns early on any change."""
        self.line.link.check()
        self.changed.wait(min(max(seconds, 0), 0.1))

    def expect(self, pending: Pending) -> None:
        self.pending = pending
        self.line.link.limit_messages(max(pending.largest, LARGEST_HELLO))

    def complain(self, name: str, complaint: str, topic: str | None = None) -> None:
        topic = topic or complaint[:16]
        self.warnings.setdefault(name, {})[topic] = f"It {complaint}."
        self._complain(name, complaint, topic)

    def mark(self, device: DeviceStatus, present: bool) -> None:
        device.present = present
        if device.number is not None:
            _include(self.present, device.number, present)
            _include(self.with_new_rows, device.number, present and device.new_rows)

    def dismiss(self, name: str, why: str) -> None:
        """It no longer counts toward the quorum. Only a device that was removed is refused if it comes back."""
        if self.left.get(name) != REMOVED:
            self.left[name] = why
            self.membership_changed = True
        if device := self.devices.get(name):
            if why != STOPPED:
                log.warning("Device %r was %s.", name, why)
                self.send(name, Refusal(device.instance or 0, f"it was {why} by the fleet's operator"))
            self.vacate(device)
            self.applying.pop(name, None)

    def send(self, name: str | None, message: Down) -> None:
        with self.changed:
            if not (self.door and self.door.passes_on(name, message)):
                self.line.publish(name, messages.encode(message))

    def call_roll(self, name: str | None = None) -> None:
        self.send(name, self.line.roll_call)

    def admit(self, name: str, number: int) -> None:
        device = self.devices[name]
        self.membership_changed |= self.left.pop(name, None) is not None
        del self.applying[name]
        # It may have gone to sleep since it applied.
        if device.instance is not None and device.number is None:
            device.number = number
            self._send_settings(device)

    def let_applicants_rest(self) -> None:
        """A device that wants to sleep does not wait for the others that the run needs to begin."""
        for name in list(self.applying):
            device = self.devices[name]
            if device.leaves:
                self.send(name, Rest(device.instance or 0))
                self.vacate(device)

    def refuse(self, name: str, reason: str, instance: int | None = None) -> None:
        """Without an `instance`, the process that has the name."""
        if instance is None:
            instance = self.devices[name].instance
            self.vacate(self.devices[name])
            self.applying.pop(name, None)
        self.send(name, Refusal(instance or 0, reason))
        self.complain(name, f"was refused: {reason}")

    def _send_settings(self, device: DeviceStatus) -> None:
        run_spec = None if device.number is None else self.settings.run_spec
        addressed = {"instance": device.instance, "number": device.number, "run_spec": run_spec}
        self.send(device.name, msgspec.structs.replace(self.settings, protocol=device.protocol, **addressed))

    def vacate(self, device: DeviceStatus) -> None:
        """The process that had this name is no longer there."""
        self.mark(device, False)
        self.devices[device.name] = DeviceStatus(device.name)
        if not self.settings.gathers:
            self.applying.pop(device.name, None)
        self.pending.waiting.discard(device.name)

    def _heard(self, name: str, data: bytes) -> None:
        with self.changed:
            if not (self.door and self.door.heard(name, data)):
                self._heard_device(name, data)
            self.changed.notify()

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
            self.take(name, message)

    def take(self, name: str, message: Up) -> None:
        device = self.devices.setdefault(name, DeviceStatus(name))
        if isinstance(message, Hello):
            self._greeted(device, message)
        elif isinstance(message, Gone) and message.why == REVOKED:
            self.dismiss(name, REVOKED)
        elif message.instance != device.instance:
            return
        elif isinstance(message, Gone):
            self._left(device, message)
        else:
            self._answered(device, message)

    def _left(self, device: DeviceStatus, gone: Gone) -> None:
        if self.settings.gathers and gone.why in (STOPPED, LOST):
            log.debug("Device %r sleeps.", device.name)
        elif gone.why == STOPPED:
            log.warning("Device %r has left.", device.name)
            self.dismiss(device.name, STOPPED)
        elif gone.why == LOST:
            log.warning("Device %r was lost.", device.name)
        else:
            self.complain(device.name, f"stopped with an error ({gone.why!r}); its own log has the cause")
        self.vacate(device)

    def _answered(self, device: DeviceStatus, answer: Answer) -> None:
        pending = self.pending
        if answer.session != self.session or device.work is None or answer.sequence != device.work.sequence:
            return
        # Even a late answer shows that the device is free again.
        device.new_rows = answer.new_rows
        device.work = None
        device.busy = False
        self.answered[device.name] = time.time()
        self.mark(device, True)
        if answer.sequence >= pending.sequence and device.name in pending.waiting:
            pending.waiting.remove(device.name)
            pending.replies[device.name] = answer.reply
            pending.sizes[device.name] = answer.size
            if len(answer.reply) > pending.largest:
                pending.replies[device.name] = None
                pending.sizes[device.name] = 0
                self.complain(device.name, f"sent an oversized reply ({len(answer.reply):,} bytes), which was dropped")

    def _greeted(self, device: DeviceStatus, hello: Hello) -> None:
        if reason := lack_of(self.settings, hello.abilities):
            self.refuse(device.name, reason, hello.instance)
        elif self.left.get(device.name) == REMOVED:
            self.send(device.name, Refusal(hello.instance, "it was removed by the fleet's operator"))
        elif device.instance is None or device.instance == hello.instance:
            if device.rival:
                self.refuse(device.name, "another device with its name is already running", device.rival[0])
            device.instance = hello.instance
            device.rival = None
            device.new_rows = hello.new_rows
            device.busy = hello.busy
            device.protocol = min(hello.protocol, PROTOCOL)
            device.can_probe = PROBES in hello.abilities
            device.leaves = hello.leaves
            device.greeted = time.monotonic()
            self._send_next(device, hello)
        elif device.rival is None or device.rival[0] != hello.instance:
            if device.rival is None or time.monotonic() > device.rival[1] + 2 * _CHALLENGE:
                device.rival = hello.instance, time.monotonic()
                self.call_roll(device.name)
        elif time.monotonic() > device.rival[1] + _CHALLENGE:
            self.vacate(device)
            self._greeted(self.devices[device.name], hello)

    def _send_next(self, device: DeviceStatus, hello: Hello) -> None:
        """Send whatever the device needs for its next step."""
        device.unheard = 0 if hello.session else device.unheard + 1
        if device.unheard == 10:
            self.complain(device.name, "does not seem to hear the server. The broker's access list must let it read")
        if self._knows_the_run(device, hello):
            self._welcome_back(device, hello)
        # A device that believes itself admitted, and is not, was taken for dead. It applies again.
        elif hello.session != self.session or hello.ready != (device.number is not None):
            self._send_settings(device)
        elif device.number is None:
            if hello.summary is not None:
                self.applying[device.name] = hello.summary
        else:
            self._note(device.name, device.number, hello)
            awaited = device.work and device.name in self.pending.waiting
            if device.work and awaited and not hello.busy:
                self.send(device.name, device.work)
            self.mark(device, device.present or not (awaited or hello.busy))

    def _note(self, name: str, number: int, hello: Hello) -> None:
        _include(self.predicting, number, hello.predicts)
        _include(self.lacking_model, number, hello.lacks_model)
        if hello.summary is not None:
            # Its rows have changed since it joined.
            self.applying[name] = hello.summary

    def _knows_the_run(self, device: DeviceStatus, hello: Hello) -> bool:
        settings = self.settings
        returns = device.number is None and device.name in self.numbers and device.name not in self.left
        return settings.gathers and returns and settings.run_spec is not None and hello.run == settings.run

    def _welcome_back(self, device: DeviceStatus, hello: Hello) -> None:
        """A member that wakes need not apply again, and its work can follow the settings at once."""
        device.number = self.numbers[device.name]
        if hello.session != self.session or not hello.ready:
            self._send_settings(device)
        self._note(device.name, device.number, hello)
        self.mark(device, True)
