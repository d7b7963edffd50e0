"""Send requests to devices and collect their replies, within a deadline and a quorum."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from frugalfed.core.errors import BelowQuorum, Stop
from frugalfed.core.messages import Exchange, Reply, Request, Usage
from frugalfed.core.notices import log, some_of
from frugalfed.fleet.messages import Work
from frugalfed.fleet.server.device_status import Pending
from frugalfed.fleet.server.presence import Presence
from frugalfed.fleet.server.round_rules import RoundRules
from frugalfed.fleet.state_versions import AcceptedVersions
from frugalfed.storage import wire


class Exchanges:
    """Makes one exchange at a time, for training or for an evaluation.

    Args:
        presence: Sends the work, and receives the answers.
        rules: The deadline and the quorum.
        names: The members' names, a list that grows as devices join.
        versions: Which of its states each device must start from.
        largest_reply: The bytes that a reply may have, beyond a multiple of its request's.
    """

    def __init__(
        self, presence: Presence, rules: RoundRules, names: list[str], versions: AcceptedVersions, largest_reply: int
    ) -> None:
        self._presence = presence
        self._rules = rules
        self._names = names
        self._versions = versions
        self._largest_reply = largest_reply
        self._sequence = 0

    def collect(
        self, indices: Sequence[int], requests: Sequence[Request], check: Callable[[], None], *, training: bool
    ) -> Exchange:
        """The sound replies that come in time. Only `training` changes a device's state, and needs a quorum."""
        distinct = {id(request): request for request in requests}
        encoded = {key: wire.encode(request) for key, request in distinct.items()}
        self._sequence += 1
        pending = Pending(self._sequence, self._largest_reply + 4 * max(map(len, encoded.values()), default=0))
        bytes_down = 0
        with self._presence.changed:
            self._presence.expect(pending)
            for index, request in zip(indices, requests, strict=True):
                if self._send(index, encoded[id(request)], training):
                    pending.waiting.add(self._names[index])
                    bytes_down += len(encoded[id(request)])
            try:
                self._await(pending, check, partial(self._needed, indices, training))
            finally:
                pending.waiting = set()
        replies = [
            decoded_reply(self._presence, self._names[index], pending.replies.get(self._names[index]), request)
            for index, request in zip(indices, requests, strict=True)
        ]
        exchange = Exchange(replies, bytes_down, sum(pending.sizes.values()))
        # A reply that cannot be used still counts, or a device that always sends such would hold the run up for ever.
        if len(pending.replies) < self._needed(indices, training):
            raise BelowQuorum(exchange)
        return exchange

    def _send(self, index: int, request: bytes, training: bool) -> bool:
        """False if the device cannot be asked."""
        presence = self._presence
        device = presence.devices.get(self._names[index])
        if device is None or device.instance is None or not device.present:
            return False
        if training and not self._versions.enter(index, device.instance):
            return False
        attempt = self._versions.attempt if training else 0
        versions = self._versions.versions_for(index)
        device.work = Work(device.instance, presence.session, self._sequence, attempt, *versions, request)
        presence.send(device.name, device.work)
        return True

    def _needed(self, indices: Sequence[int], training: bool) -> int:
        if not training:
            return 0
        left = self._presence.left
        gone = sum(self._rules.counts_as_gone(left.get(self._names[index])) for index in indices) if left else 0
        return max(self._rules.needed(len(indices) - gone), 1)

    def _await(self, pending: Pending, check: Callable[[], None], needed: Callable[[], int]) -> None:
        """Wait until the deadline. Past it, wait only for devices that the quorum needs and that answer a roll call."""
        presence = self._presence
        last_roll_call = 0.0
        while True:
            deadline = time.monotonic() + self._rules.deadline
            while pending.waiting and time.monotonic() < deadline:
                check()
                presence.wait(deadline - time.monotonic())
            late = sorted(pending.waiting)
            awaited = [name for name in late if presence.devices[name].greeted >= last_roll_call]
            if self._rules.quorum == "all":
                # There is nothing better to do, and a simulator may keep its device from answering.
                awaited = late
            if not len(pending.replies) < needed() <= len(pending.replies) + len(awaited):
                break
            if not last_roll_call:
                log.warning("Still waiting after %g s, for %s.", self._rules.deadline, some_of(awaited))
            last_roll_call = time.monotonic()
            for name in awaited:
                presence.call_roll(name)
        for name in late:
            complaint = f"missed the deadline of {self._rules.deadline:g} s, and the run went on without it"
            presence.complain(name, complaint)
            # It is left out until it shows that it is free, so that it costs one deadline and not one a round.
            presence.mark(presence.devices[name], False)
            presence.call_roll(name)


def decoded_reply(presence: Presence, name: str, data: bytes | None, request: Request) -> Reply | None:
    """None if nothing came, or nothing that can be used."""
    if data is None:
        return None
    if not data and request.allowance >= 0:
        return Reply({}, {}, 0.0, Usage(request.allowance), Stop("max_calls"))
    try:
        return wire.decode_reply(data, request)
    except ValueError as error:
        presence.complain(name, f"sent a malformed reply, which was dropped: {str(error)[:200]}")
        return None
