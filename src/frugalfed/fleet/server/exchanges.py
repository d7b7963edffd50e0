"""Send requests to devices and collect their replies, within a deadline and a quorum."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import BelowQuorum, SettingError, Stop
from frugalfed.core.messages import Exchange, Reply, Request, Usage
from frugalfed.core.method import Method
from frugalfed.core.notices import log, some_of
from frugalfed.core.types import State
from frugalfed.fleet.messages import STOPPED, Work
from frugalfed.fleet.server.presence import DeviceStatus, Pending, Presence
from frugalfed.fleet.versions import EMPTY, version_after
from frugalfed.storage import wire


@dataclass(frozen=True, kw_only=True)
class Rules:
    """As in `serve`."""

    clients: int
    deadline: float = 60.0
    quorum: int | float | str | None = None
    round_interval: float | None = None

    def __post_init__(self) -> None:
        checks.whole("clients", self.clients)
        checks.positive("deadline", self.deadline)
        if self.round_interval is not None:
            checks.positive("round_interval", self.round_interval)
        quorum: Any = self.quorum
        if quorum not in ("all", None) and not (
            checks.is_number(quorum) and (0 < quorum < 1 or (quorum >= 1 and quorum % 1 == 0))
        ):
            raise SettingError("quorum", f"must be a number of devices, a share below 1, or 'all', not {quorum!r}.")

    def check_for(self, method: Method) -> None:
        if method.needs.every_reply and self.quorum not in ("all", None) and self.needed(self.clients) < self.clients:
            name = type(method).__name__
            raise SettingError("quorum", f"must be all for {name}: without one site's cost, a point would look better.")

    def counts_as_gone(self, why: str | None) -> bool:
        """Under a full quorum a device that was stopped is waited for, so that its restart changes no bit."""
        return why is not None and (why, self.quorum) != (STOPPED, "all")

    def needed(self, devices: int) -> int:
        if isinstance(self.quorum, str | None):
            return devices
        return min(int(self.quorum), devices) if self.quorum >= 1 else math.ceil(self.quorum * devices - 1e-9)


class Exchanges:
    """Devices keep their own state. This notes, for each, which version of it the server has accepted.

    `names` is the problem's own list, which grows as devices join. A reply may have `largest_reply` bytes, plus a
    multiple of its request's.
    """

    def __init__(self, presence: Presence, rules: Rules, names: list[str], largest_reply: int) -> None:
        self._presence, self._rules, self._names, self._largest_reply = presence, rules, names, largest_reply
        self._sequence, self.era, self._attempt = 0, 0, 1
        self._accepted: dict[int, int] = {}
        self._saved: dict[int, int] = {}
        # The process that each client began this attempt with.
        self._began: dict[int, int | None] = {}

    def status(self, index: int) -> DeviceStatus:
        return self._presence.devices.get(self._names[index]) or DeviceStatus(self._names[index])

    def collect(
        self, indices: Sequence[int], requests: Sequence[Request], check: Callable[[], None], *, training: bool
    ) -> Exchange:
        """The sound replies that come in time. Only `training` changes a device's state, and needs a quorum."""
        presence, down, attempt = self._presence, 0, self._attempt * training
        messages = {key: wire.encode(request) for key, request in {id(own): own for own in requests}.items()}
        self._sequence += 1
        pending = Pending(self._sequence, self._largest_reply + 4 * max(map(len, messages.values()), default=0))
        with presence.changed:
            presence.expect(pending)
            for index, request in zip(indices, requests, strict=True):
                if (device := self.status(index)).instance is None or not device.present:
                    continue
                # A device that has started again has lost its place in the attempt.
                if not training or self._began.setdefault(index, device.instance) == device.instance:
                    versions = self._accepted.get(index, EMPTY), self._saved.get(index, EMPTY), self.era
                    device.work = Work(
                        device.instance, presence.session, self._sequence, attempt, *versions, messages[id(request)]
                    )
                    pending.waiting.add(device.name)
                    presence.send(device.name, device.work)
                    down += len(device.work.request)
            try:
                self._await(pending, check, partial(self._needed, indices, training))
            finally:
                pending.waiting = set()
        replies = [self._reply(index, pending, request) for index, request in zip(indices, requests, strict=True)]
        exchange = Exchange(replies, down, sum(len(reply or b"") for reply in pending.replies.values()))
        if len(pending.replies) < self._needed(indices, training):
            raise BelowQuorum(exchange)
        return exchange

    def _needed(self, indices: Sequence[int], training: bool) -> int:
        left = self._presence.left
        staying = (
            [index for index in indices if not self._rules.counts_as_gone(left.get(self._names[index]))]
            if left
            else indices
        )
        return max(self._rules.needed(len(staying)), 1) * training

    def _await(self, pending: Pending, check: Callable[[], None], needed: Callable[[], int]) -> None:
        """Past the deadline only for devices that the quorum needs, and that still answer a roll call."""
        presence, called = self._presence, 0.0
        while True:
            deadline = time.monotonic() + self._rules.deadline
            while pending.waiting and (left := deadline - time.monotonic()) > 0:
                check()
                presence.wait(left)
            late = sorted(pending.waiting)
            # Where all are needed there is nothing better to do, and a simulator may keep its device from answering.
            awaited = [name for name in late if presence.devices[name].greeted >= called or self._rules.quorum == "all"]
            if not len(pending.replies) < needed() <= len(pending.replies) + len(awaited):
                break
            if not called:
                log.warning("Still waiting after %g s, for %s.", self._rules.deadline, some_of(awaited))
            called = time.monotonic()
            for name in awaited:
                presence.call_roll(name)
        for name in late:
            presence.complain(
                name, f"missed the deadline of {self._rules.deadline:g} s, and the run went on without it"
            )
            # It is left out until it shows that it is free, so that it costs one deadline and not one a round.
            presence.mark(presence.devices[name], False)
            presence.call_roll(name)

    def _reply(self, index: int, pending: Pending, request: Request) -> Reply | None:
        name = self._names[index]
        if (data := pending.replies.get(name)) is None:
            return None
        if not data and request.allowance >= 0:
            return Reply({}, {}, 0.0, Usage(request.allowance), Stop("max_calls"))
        try:
            return wire.decode_reply(data, request)
        except ValueError as error:
            self._presence.complain(name, f"sent a malformed reply, which was dropped: {str(error)[:200]}")
            return None

    def settle(self, accepted: bool, refused: Collection[int] = (), unheard: Collection[int] = ()) -> None:
        if accepted:
            for index in self._began.keys() - unheard:
                self._accepted[index] = version_after(self._attempt, refused=index in refused)
        self._attempt, self._began = self._attempt + 1, {}

    def snapshot(self) -> State:
        accepted = np.array([self._accepted.get(index, EMPTY) for index in range(len(self._names))], np.int64)
        return {"turn": self._attempt, "era": self.era, "accepted": accepted}

    def restore(self, snapshot: State) -> None:
        self._attempt, self.era = snapshot["turn"] + 1, snapshot["era"]
        self._accepted = dict(enumerate(snapshot["accepted"].tolist()))
        self.saved()

    def saved(self) -> None:
        self._saved = dict(self._accepted)
