"""Keep a client that is often awake from drowning the rest."""

import numpy as np

from frugalfed.core.types import State

# A client may give at most so many times its fair share of the replies, and save up so many turns.
_MOST_SHARE = 2.0
_MOST_SAVED = 3.0


class FairShares:
    """A reply costs its client one turn, and earns every client a fraction of one."""

    def __init__(self) -> None:
        self._saved = np.empty(0)

    def saved_by(self, client: int) -> float:
        return float(self._saved[client]) if client < len(self._saved) else _MOST_SAVED

    def has_turn(self, client: int) -> bool:
        return self.saved_by(client) >= 1

    def take(self, client: int, members: int) -> None:
        """Note a reply, in a run with so many members."""
        newcomers = max(client + 1 - len(self._saved), 0)
        saved = np.append(self._saved, np.full(newcomers, _MOST_SAVED))
        saved[client] -= 1
        self._saved = np.minimum(saved + _MOST_SHARE / members, _MOST_SAVED)

    def give_everyone_one(self) -> None:
        """For when those who have turns do not come."""
        self._saved = np.maximum(self._saved, 1)

    def snapshot(self) -> State:
        return {"turns": self._saved}

    def restore(self, snapshot: State) -> None:
        self._saved = snapshot.get("turns", self._saved)
