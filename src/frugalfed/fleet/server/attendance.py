"""When a fleet's next round can begin."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from frugalfed.core.errors import BelowQuorum, Stop
from frugalfed.core.notices import log, some_of
from frugalfed.core.types import State
from frugalfed.fleet.server.presence import Presence
from frugalfed.fleet.server.roster import Roster
from frugalfed.fleet.server.round_rules import RoundRules
from frugalfed.fleet.server.scorer import FleetScorer
from frugalfed.problems.evaluation import Question
from frugalfed.runtime.population import Attendance

_WAITING_FOR_QUORUM = "waiting for a quorum"


class FleetAttendance(Attendance):
    """Waits for a quorum, for new rows and for the round's time. Meanwhile it admits devices and sends them models.

    `check` raises `Stop` once the run should end, and `check_interrupt` only once the user will not wait.
    """

    def __init__(
        self,
        presence: Presence,
        roster: Roster,
        scorer: FleetScorer,
        rules: RoundRules,
        check: Callable[[], None],
        check_interrupt: Callable[[], None],
    ) -> None:
        self._presence = presence
        self._roster = roster
        self._scorer = scorer
        self._round_interval = rules.round_interval or 0
        self._deadline = rules.deadline
        self._round = 0
        self._check = check
        self._check_interrupt = check_interrupt
        self._next_round = 0.0
        # For `fleet status`.
        self.doing = "waiting for its devices"

    @property
    def can_probe(self) -> bool:
        with self._presence.changed:
            return all(device.can_probe for device in self._presence.devices.values())

    def available(self, *, training: bool) -> Sequence[int]:
        return self._roster.available(with_new_rows=training and self._round_interval > 0)

    def begin_round(self, round: int, state: State) -> None:
        self._next_round = time.monotonic() + self._round_interval

    def wait(self, latest: Callable[[], Question]) -> None:
        presence = self._presence
        question = latest()
        self._round = question.round
        with presence.changed:
            while True:
                self._roster.admit(question.round)
                if question.round and (lacking := sorted(presence.lacking_model & presence.present)):
                    presence.lacking_model.difference_update(lacking)
                    self._scorer.send_model(question, lacking)
                if not presence.finishing and self._can_begin():
                    return
                self._check()
                too_early = self._next_round - time.monotonic()
                presence.wait(too_early if too_early > 0 else 1)

    def _can_begin(self) -> bool:
        if self._roster.awaits_members():
            return False
        try:
            ready = bool(self.available(training=True))
        except BelowQuorum:
            if self.doing != _WAITING_FOR_QUORUM:
                log.warning("Waiting for a quorum. Absent: %s.", some_of(self._roster.absent()))
            self.doing = _WAITING_FOR_QUORUM
            return False
        self.doing = "training" if ready else "waiting for new rows"
        return ready and time.monotonic() >= self._next_round

    def conclude(self, *, well: bool) -> None:
        """Members that are coming back get one deadline, so that they end with the last model too."""
        give_up = time.monotonic() + self._deadline
        with self._presence.changed, suppress(Stop):
            while well and time.monotonic() < give_up:
                self._roster.admit(self._round)
                if not (self._roster.awaits_members() or self._roster.is_anyone_on_the_way()):
                    return
                self._check_interrupt()
                self._presence.wait(1)

    def snapshot(self) -> State:
        # Members that the first round is still waiting for are not known to be away.
        absent = {self._roster.numbers[name] for name in self._roster.absent()}
        return {"away": np.array(sorted(absent - self._roster.expected), np.int64)}

    def restore(self, snapshot: State) -> None:
        self._roster.expected.difference_update(snapshot.get("away", np.empty(0)).tolist())
