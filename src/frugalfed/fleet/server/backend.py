"""Carry a run's requests to devices, within a deadline and a quorum."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import BelowQuorum, SettingError, Stop
from frugalfed.core.messages import Reply, Request, Usage
from frugalfed.core.notices import log, some_of
from frugalfed.core.types import State
from frugalfed.fleet.messages import Work
from frugalfed.fleet.server import presence
from frugalfed.fleet.server.presence import DeviceStatus, Presence
from frugalfed.fleet.versions import EMPTY, version_after
from frugalfed.runtime.backends.base import Backend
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

    def needed(self, devices: int) -> int:
        if isinstance(self.quorum, str | None):
            return devices
        return min(int(self.quorum), devices) if self.quorum >= 1 else math.ceil(self.quorum * devices - 1e-9)


class FleetBackend(Backend):
    """Devices keep their own state. This notes, for each, which version of it the server has accepted.

    `names` is the problem's own list, which grows as devices join the `founders`.
    `check` raises Stop when the run should end.
    """

    def __init__(
        self, devices: Presence, rules: Rules, names: list[str], founders: int, check: Callable[[], None]
    ) -> None:
        self._presence, self._rules, self._names, self._check = devices, rules, names, check
        self._founders, self.largest_reply = founders, 0
        self._sequence = self._era = 0
        self._turn = 1
        self._accepted: dict[int, int] = {}
        self._saved: dict[int, int] = {}
        # The process that each client began this turn with.
        self._began: dict[int, int | None] = {}

    def connected(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def _seat(self, index: int) -> DeviceStatus:
        return self._presence.seats.get(self._names[index]) or DeviceStatus(self._names[index])

    def present(self) -> list[int]:
        with self._presence.changed:
            return [index for index in range(len(self._names)) if self._seat(index).present]

    def available(self, clients: int, *, training: bool) -> Sequence[int]:
        present = self.present()
        # Measured against the founders, so that a late device that has gone again holds nobody up.
        counting = [index for index in present if index < self._founders or self._rules.quorum != "all"]
        if len(counting) < self._rules.needed(self._founders):
            raise BelowQuorum
        if training and self._rules.round_interval:
            present = [index for index in present if self._seat(index).news]
        return present

    def exchange(self, indices: Sequence[int], requests: Sequence[Request]) -> tuple[list[Reply | None], int, int]:
        replies, heard, down, up = self.collect(indices, requests, self._check, turn=self._turn)
        if heard < self._rules.needed(len(indices)):
            raise BelowQuorum((replies, down, up))
        return replies, down, up

    def collect(
        self, indices: Sequence[int], requests: Sequence[Request], check: Callable[[], None], turn: int = 0
    ) -> tuple[list[Reply | None], int, int, int]:
        """The sound replies that come in time, how many came, and the bytes down and up. Turn 0 changes no state."""
        devices, down, encoded = self._presence, 0, {id(request): request for request in requests}
        messages = {key: wire.encode(request) for key, request in encoded.items()}
        self._sequence += 1
        collection = presence.Collection(
            self._sequence, self.largest_reply + 4 * max(map(len, messages.values()), default=0)
        )
        with devices.changed:
            devices.collection = collection
            for index, request in zip(indices, requests, strict=True):
                seat = self._seat(index)
                # A device that has started again has lost its place in the turn.
                if (
                    seat.instance is not None
                    and seat.present
                    and (not turn or self._began.setdefault(index, seat.instance) == seat.instance)
                ):
                    versions = self._accepted.get(index, EMPTY), self._saved.get(index, EMPTY), self._era
                    seat.work = Work(
                        seat.instance, devices.session, self._sequence, turn, *versions, messages[id(request)]
                    )
                    collection.waiting.add(seat.name)
                    devices.send(seat.name, seat.work)
                    down += len(seat.work.request)
            try:
                self._await(collection, check, self._rules.needed(len(indices)) if turn else 0)
            finally:
                collection.waiting = set()
        replies = [self._reply(index, collection, request) for index, request in zip(indices, requests, strict=True)]
        up = sum(len(reply or b"") for reply in collection.replies.values())
        return replies, len(collection.replies), down, up

    def _await(self, collection: presence.Collection, check: Callable[[], None], needed: int) -> None:
        """Past the deadline only for devices that the quorum needs, and that still answer a roll call."""
        devices, called = self._presence, 0.0
        while True:
            deadline = time.monotonic() + self._rules.deadline
            while collection.waiting and (left := deadline - time.monotonic()) > 0:
                check()
                devices.wait(left)
            late = sorted(collection.waiting)
            awaited = [name for name in late if devices.seats[name].greeted >= called]
            if not len(collection.replies) < needed <= len(collection.replies) + len(awaited):
                break
            if not called:
                log.warning("Still waiting after %g s, for %s.", self._rules.deadline, some_of(awaited))
            called = time.monotonic()
            for name in awaited:
                devices.call_roll(name)
        for name in late:
            devices.complain(name, f"missed the deadline of {self._rules.deadline:g} s, and the run went on without it")
            # It is left out until it shows that it is free, so that it costs one deadline and not one a round.
            devices.seats[name].present = False
            devices.call_roll(name)

    def _reply(self, index: int, collection: presence.Collection, request: Request) -> Reply | None:
        name = self._names[index]
        if (data := collection.replies.get(name)) is None:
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
                self._accepted[index] = version_after(self._turn, refused=index in refused)
        self._turn, self._began = self._turn + 1, {}

    def forget(self) -> None:
        self._era += 1

    def snapshot(self) -> State:
        accepted = np.array([self._accepted.get(index, EMPTY) for index in range(len(self._names))], np.int64)
        return {"turn": self._turn, "era": self._era, "accepted": accepted}

    def restore(self, snapshot: State) -> None:
        self._turn, self._era = snapshot["turn"] + 1, snapshot["era"]
        self._accepted = dict(enumerate(snapshot["accepted"].tolist()))
        self.saved()

    def saved(self) -> None:
        self._saved = dict(self._accepted)
