"""Simulated clients that sleep, so that each round is made by the first few who wake."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.seeds import generator
from frugalfed.core.types import State
from frugalfed.runtime.fair_shares import FairShares
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.population import Attendance
from frugalfed.selection.stores import Stores


@dataclass(frozen=True)
class Sleep:
    """The arguments `gather` and `awake` of `run`."""

    gather: int
    awake: Sequence[float] | None = None

    def __post_init__(self) -> None:
        checks.whole("gather", self.gather)
        if self.awake is None:
            return
        if np.ndim(self.awake) != 1:
            raise SettingError("awake", f"must be a list with a share for each client, not {self.awake!r}.")
        for share in self.awake:
            checks.share("awake", share)
        object.__setattr__(self, "awake", [float(share) for share in self.awake])


class Sleepers(Attendance):
    """Clients wake at random, each as often as its share says, and are held to their turns as in a fleet."""

    def __init__(self, parts: Parts, sleep: Sleep, stores: Stores) -> None:
        clients = len(parts.problem.names)
        self._shares = np.ones(clients) if sleep.awake is None else np.array(sleep.awake)
        if len(self._shares) != clients:
            raise SettingError(
                "awake", f"needs a share for each of the {clients:,} clients, not {len(self._shares):,}."
            )
        self._gather = sleep.gather
        self._seed = parts.seed
        self._stores = stores
        self._fair_shares = FairShares()
        # The last round that was drawn, and its clients. A round that is made again has the same ones.
        self._round = -1
        self._gathered: list[int] = []

    @property
    def can_probe(self) -> bool:
        return False

    def begin_round(self, round: int, state: State) -> None:
        self._stores.begin_round(round, state)
        if round != self._round:
            self._round = round
            self._gathered = self._first_to_wake(generator(self._seed, "waking", round))

    def _first_to_wake(self, rng: np.random.Generator) -> list[int]:
        clients = len(self._shares)
        gathered: list[int] = []
        while len(gathered) < self._gather:
            chances = self._shares * [self._fair_shares.has_turn(client) for client in range(clients)]
            chances[gathered] = 0
            if chances.any():
                gathered.append(int(rng.choice(clients, p=chances / chances.sum())))
                self._fair_shares.take(gathered[-1], clients)
            else:
                self._fair_shares.give_everyone_one()
        return sorted(gathered)

    def available(self, *, training: bool) -> Sequence[int]:
        return self._gathered

    def snapshot(self) -> State:
        return self._fair_shares.snapshot() | {
            "gathered": {"round": self._round, "clients": np.array(self._gathered, int)}
        }

    def restore(self, snapshot: State) -> None:
        self._fair_shares.restore(snapshot)
        self._round = snapshot["gathered"]["round"]
        self._gathered = snapshot["gathered"]["clients"].tolist()
