"""The few versions of its state that a device keeps, so that the server's word decides which one counts.

An attempt is one round's or one probe's requests. Each request names the version that the server last
accepted, and the one that its last checkpoint knows. The device keeps those two, and what the attempt in
progress makes. So a lost reply, a dropped round and a server that resumes all need no further message.

The generation counts how often the server has gone back to an earlier model. A state of an earlier generation keeps
its store, and loses the method's part.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from frugalfed.core.notices import log
from frugalfed.core.types import State
from frugalfed.runtime.clients import ClientState
from frugalfed.runtime.population import ClientStates

_EMPTY = 0


def _version_after(attempt: int, *, refused: bool) -> int:
    return 2 * attempt + refused


class _Version(NamedTuple):
    state: ClientState
    generation: int


class Versions:
    """A device's side: its states by version. `saved` is an earlier `snapshot`."""

    def __init__(self, saved: State | None = None) -> None:
        self._held = {
            int(number): _Version(ClientState(entry["method"], entry["store"]), entry["era"])
            for number, entry in (saved or {}).items()
        }
        self._base = ClientState({}, {})

    def state(self, version: int, generation: int) -> ClientState:
        empty = _Version(ClientState({}, {}), generation)
        if version != _EMPTY and version not in self._held:
            self._held[version] = self._held[max(self._held)] if self._held else empty
            if any(self._held[version].state):
                log.warning("This device's state is not the one that the server knows; going on from what it has.")
        held = self._held.get(version, empty)
        return held.state if held.generation == generation else ClientState({}, held.state.store)

    def begin(self, base: int, saved: int, generation: int) -> ClientState:
        """The state that an attempt starts from. All versions but these two are dropped."""
        self._base = self.state(base, generation)
        self._held = {version: self._held[version] for version in (base, saved) if version in self._held}
        return self._base

    def keep(self, attempt: int, generation: int, state: ClientState) -> bool:
        """Note the attempt's work so far. Returns whether that is anything to write down."""
        accepted = _version_after(attempt, refused=False)
        refused = _version_after(attempt, refused=True)
        before = self._held[accepted].state if accepted in self._held else ClientState({}, {})
        self._held[accepted] = _Version(state, generation)
        self._held[refused] = _Version(ClientState(self._base.method, state.store), generation)
        return any(
            old.keys() != new.keys() or any(old[name] is not new[name] for name in new)
            for old, new in zip(before, state, strict=True)
        )

    def snapshot(self) -> State:
        return {str(number): held.state._asdict() | {"era": held.generation} for number, held in self._held.items()}


class AcceptedVersions(ClientStates):
    """The server's side: which version of each device's state counts. `names` grows as devices join."""

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self.attempt = 1
        self._generation = 0
        self._accepted: dict[int, int] = {}
        self._saved: dict[int, int] = {}
        # The process that each client began this attempt with.
        self._instances: dict[int, int] = {}
        # For each client whose work awaits the round's end, the attempt that made it.
        self._attempts: dict[int, int] = {}

    def versions_for(self, client: int) -> tuple[int, int, int]:
        """The `base`, `saved` and `generation` of a client's next work."""
        return self._accepted.get(client, _EMPTY), self._saved.get(client, _EMPTY), self._generation

    def enter(self, client: int, instance: int) -> bool:
        """Note that a client works in this attempt. False if it has restarted since it began, and lost its place."""
        self.count(client, self.attempt)
        return self._instances.setdefault(client, instance) == instance

    def new_attempt(self) -> int:
        """Where devices work one at a time, each has an attempt of its own."""
        self.attempt += 1
        return self.attempt

    def count(self, client: int, attempt: int) -> None:
        self._attempts[client] = attempt

    def settle(self, accepted: bool, refused: Collection[int] = (), unheard: Collection[int] = ()) -> None:
        if accepted:
            for client in self._attempts.keys() - unheard:
                self._accepted[client] = _version_after(self._attempts[client], refused=client in refused)
        self.attempt += 1
        self._instances = {}
        self._attempts = {}

    def forget(self) -> None:
        self._generation += 1

    def saved(self) -> None:
        self._saved = dict(self._accepted)

    def snapshot(self) -> State:
        accepted = np.array([self._accepted.get(client, _EMPTY) for client in range(len(self._names))], np.int64)
        return {"clients": {"turn": self.attempt, "era": self._generation, "accepted": accepted}}

    def restore(self, snapshot: State) -> None:
        self.attempt = snapshot["clients"]["turn"] + 1
        self._generation = snapshot["clients"]["era"]
        self._accepted = dict(enumerate(snapshot["clients"]["accepted"].tolist()))
        self.saved()
