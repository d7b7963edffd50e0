"""Under `gather`, give each device that wakes its work, one device at a time, and send it back to sleep."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import msgspec

from frugalfed.core.messages import Reply, Request
from frugalfed.core.types import Payload, State
from frugalfed.fleet.messages import Down, Rest, Work
from frugalfed.fleet.server.device_status import DeviceStatus, Pending
from frugalfed.fleet.server.exchanges import decoded_reply
from frugalfed.fleet.server.presence import Presence
from frugalfed.fleet.state_versions import AcceptedVersions
from frugalfed.runtime.stages.model_copy import STALE
from frugalfed.storage import wire

# Seconds for which a round counts on a device that has its work, before it asks another in its place.
_COUNTED_ON = 2.0


class Answered(NamedTuple):
    """A device's reply, with the attempt that made it."""

    reply: Reply
    attempt: int


class Errand:
    """One piece of work that stays open for any device: a round's request, or an evaluation.

    Args:
        request_for: Gives a device's request, by its number.
        whole_model: Gives the extras for a device whose copy of the model is stale.
        training: Whether the work changes a device's state.
    """

    def __init__(self, request_for: Callable[[int], Request], whole_model: Callable[[], Payload], *, training: bool):
        self.request_for = request_for
        self.whole_model = whole_model
        self.training = training
        self.answers: dict[int, Answered] = {}
        # Devices that are not asked again: those that have answered, and those whose answer was of no use.
        self.done: set[int] = set()
        # Devices that had no row to train on. They are asked again once they have one.
        self.without_rows: set[int] = set()
        self.bytes_down = 0
        self.bytes_up = 0


class _Sent(NamedTuple):
    errand: Errand
    request: Request
    work: Work
    time: float
    has_whole_model: bool


class Dispatcher:
    """The work that devices have in hand. The caller holds the presence's lock.

    Args:
        presence: Sends the work, and receives the answers.
        names: The members' names, a list that grows as devices join.
        versions: Which of its states each device must start from.
        largest_reply: The bytes that a reply may have.
    """

    def __init__(self, presence: Presence, names: list[str], versions: AcceptedVersions, largest_reply: int) -> None:
        self._presence = presence
        self._names = names
        self._versions = versions
        self._pending = Pending(0, largest_reply)
        presence.expect(self._pending)
        self._sequence = 0
        self._sent: dict[int, _Sent] = {}
        # Devices that have had their round's work in this waking.
        self._trained: dict[int, int | None] = {}
        self.late_replies = 0

    def device(self, index: int) -> DeviceStatus:
        return self._presence.devices[self._names[index]]

    def idle(self) -> list[int]:
        """The devices that are awake, and have no work in hand."""
        return [index for index in sorted(self._presence.present) if index not in self._sent]

    def has_trained(self, index: int) -> bool:
        """Whether a device that is about to leave has done a round's work since it woke."""
        device = self.device(index)
        return device.leaves and self._trained.get(index) == device.instance

    def at_work(self, errand: Errand) -> int:
        since = time.monotonic() - _COUNTED_ON
        return sum(sent.errand is errand and sent.time > since for sent in self._sent.values())

    def give(self, index: int, errand: Errand, *, whole_model: bool = False) -> None:
        presence = self._presence
        device = self.device(index)
        assert device.instance is not None
        self._sequence += 1
        request = errand.request_for(index)
        extras = request.extras | (errand.whole_model() if whole_model else {})
        # A device would take a second request with the same number for a repeat.
        request = msgspec.structs.replace(request, exchange=self._sequence, extras=extras)
        attempt = self._versions.new_attempt() if errand.training else 0
        versions = self._versions.versions_for(index)
        device.work = Work(device.instance, presence.session, self._sequence, attempt, *versions, wire.encode(request))
        self._sent[index] = _Sent(errand, request, device.work, time.monotonic(), whole_model)
        self._pending.waiting.add(device.name)
        errand.bytes_down += len(device.work.request)
        presence.send(device.name, device.work)

    def collect(self, open_round: Errand | None, room: int) -> list[int]:
        """Take the answers that have come. Returns the devices, at most `room`, whose answers the open round got."""
        gathered: list[int] = []
        for index, sent in list(self._sent.items()):
            name = self._names[index]
            if name in self._pending.waiting:
                continue
            del self._sent[index]
            if name not in self._pending.replies:
                continue
            errand = sent.errand
            data = self._pending.replies.pop(name)
            errand.bytes_up += self._pending.sizes.pop(name)
            reply = decoded_reply(self._presence, name, data, sent.request)
            if reply and STALE in reply.extras and not sent.has_whole_model:
                if index in self._presence.present:
                    self.give(index, errand, whole_model=True)
                continue
            errand.done.add(index)
            if errand.training:
                self._trained[index] = sent.work.instance
            if reply is None or STALE in reply.extras:
                continue
            if not errand.training:
                errand.answers[index] = Answered(reply, 0)
            elif errand is not open_round or len(gathered) == room:
                self.late_replies += 1
            elif reply.weight > 0 or self.device(index).new_rows:
                errand.answers[index] = Answered(reply, sent.work.attempt)
                gathered.append(index)
            else:
                errand.done.remove(index)
                errand.without_rows.add(index)
        return gathered

    def send_off(self, index: int, farewell: Down | None = None) -> None:
        """Tell a device that wants to sleep that there is nothing more for it."""
        device = self.device(index)
        if device.leaves:
            self._presence.send(device.name, farewell or Rest(device.instance or 0))
            self._presence.vacate(device)

    def snapshot(self) -> State:
        return {"late_replies": self.late_replies}

    def restore(self, snapshot: Mapping[str, int]) -> None:
        self.late_replies = snapshot.get("late_replies", 0)
