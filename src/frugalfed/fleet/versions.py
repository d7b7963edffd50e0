"""The few versions of its state that a device keeps, so that the server's word decides which one counts.

An attempt is one round's or one probe's requests. Each request names the version that the server last
accepted, and the one that its last checkpoint knows. The device keeps those two, and what the attempt in
progress makes. So a lost reply, a dropped round and a server that resumes all need no further message.
"""

from frugalfed.core.notices import log
from frugalfed.core.types import State
from frugalfed.runtime.clients import ClientState

EMPTY = 0


def version_after(attempt: int, *, refused: bool) -> int:
    return 2 * attempt + refused


class Versions:
    def __init__(self, saved: State | None = None) -> None:
        # With each, its era: how often the server had then dropped all clients' method state.
        self._held: dict[int, tuple[ClientState, int]] = {
            int(number): (ClientState(own["method"], own["store"]), own["era"]) for number, own in (saved or {}).items()
        }
        self._base = ClientState({}, {})

    def state(self, version: int, era: int) -> ClientState:
        if version != EMPTY and version not in self._held:
            self._held[version] = self._held[max(self._held)] if self._held else (ClientState({}, {}), era)
            if any(self._held[version][0]):
                log.warning("This device's state is not the one that the server knows; going on from what it has.")
        state, then = self._held.get(version, (ClientState({}, {}), era))
        return state if then == era else ClientState({}, state.store)

    def begin(self, base: int, saved: int, era: int) -> ClientState:
        self._base = self.state(base, era)
        self._held = {version: self._held[version] for version in (base, saved) if version in self._held}
        return self._base

    def keep(self, attempt: int, era: int, state: ClientState) -> bool:
        """Note the attempt's work so far. Returns whether that is anything to write down."""
        before = self._held.get(version_after(attempt, refused=False), (ClientState({}, {}), era))[0]
        self._held[version_after(attempt, refused=False)] = state, era
        self._held[version_after(attempt, refused=True)] = ClientState(self._base.method, state.store), era
        return any(
            old.keys() != new.keys() or any(old[name] is not new[name] for name in new)
            for old, new in zip(before, state, strict=True)
        )

    def snapshot(self) -> State:
        return {str(number): state._asdict() | {"era": era} for number, (state, era) in self._held.items()}
