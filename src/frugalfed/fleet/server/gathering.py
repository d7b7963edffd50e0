"""Rounds that stay open until enough devices have answered, whoever they are."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from frugalfed.core.errors import BelowQuorum, InputError, Stop
from frugalfed.core.messages import Exchange, Request
from frugalfed.core.method import Method
from frugalfed.core.types import State
from frugalfed.fleet.messages import End
from frugalfed.fleet.server.dispatcher import Dispatcher, Errand
from frugalfed.fleet.server.presence import Presence
from frugalfed.fleet.server.questioning import Questioning
from frugalfed.fleet.server.roster import Roster
from frugalfed.fleet.server.round_rules import RoundRules
from frugalfed.fleet.state_versions import AcceptedVersions
from frugalfed.problems.evaluation import Question
from frugalfed.runtime.fair_shares import FairShares
from frugalfed.runtime.population import Attendance
from frugalfed.runtime.stages.model_copy import model_update


class GatheringAttendance(Attendance):
    """Decides what each device that wakes is given: an evaluation if one is due, the open round's work, and then rest.

    Args:
        presence: Knows who is awake.
        roster: Admits devices.
        dispatcher: Gives them work, and takes their answers.
        versions: Is told whose work counts.
        rules: How many answers make a round.
        method: The run's method, which may send its model as changes.
        check: Raises `Stop` once the run should end.
        check_interrupt: Raises it only once the user will not wait.
    """

    def __init__(
        self,
        presence: Presence,
        roster: Roster,
        dispatcher: Dispatcher,
        versions: AcceptedVersions,
        rules: RoundRules,
        method: Method,
        check: Callable[[], None],
        check_interrupt: Callable[[], None],
    ) -> None:
        self._presence = presence
        self._roster = roster
        self._dispatcher = dispatcher
        self._versions = versions
        self._rules = rules
        self._wanted = rules.gather or 1
        self._method = method
        self._check = check
        self._check_interrupt = check_interrupt
        self._fair_shares = FairShares()
        self._next_round = 0.0
        self._round = 0
        self._state: State = {}
        self._has_asked = False
        # The round that is open. It outlasts an exchange that is broken off to take a new member in.
        self._open: Errand | None = None
        # The latest evaluation, and the question about the present model.
        self._evaluation: Errand | None = None
        self._latest: Callable[[], Question] | None = None
        self._ends_well = False
        # For `fleet status`.
        self.doing = "waiting for its devices"

    @property
    def can_probe(self) -> bool:
        return False

    def wait(self, latest: Callable[[], Question]) -> None:
        self._latest = latest
        self._round = latest().round
        with self._presence.changed:
            self._roster.admit(self._round)
            while self._open is None and (too_early := self._next_round - time.monotonic()) > 0:
                self.doing = "waiting for the next round"
                self._check()
                self._roster.admit(self._round)
                self._dispatcher.collect(None, 0)
                self._attend()
                self._presence.wait(too_early)

    def begin_round(self, round: int, state: State) -> None:
        self._state = state
        self._has_asked = False
        if self._open is None:
            self._next_round = time.monotonic() + (self._rules.round_interval or 0)

    def available(self, *, training: bool) -> Sequence[int]:
        return self._roster.trainers()

    def collect(self, indices: Sequence[int], requests: Sequence[Request]) -> Exchange:
        """The open round's replies, once there are enough."""
        if self._has_asked or requests[0].probe:
            name = type(self._method).__name__
            raise InputError(f"{name} asks its clients more than once a round, which cannot go with `gather`.")
        self._has_asked = True
        errand = self._open or Errand(requests.__getitem__, dict, training=True)
        errand.request_for = dict(zip(indices, requests, strict=True)).__getitem__
        errand.whole_model = partial(model_update, self._method, self._state, None)
        self._open = errand
        with self._presence.changed:
            self._gather(errand, set(indices))
        self._open = None
        for index, answered in errand.answers.items():
            self._versions.count(index, answered.attempt)
        replies = [errand.answers[index].reply if index in errand.answers else None for index in indices]
        return Exchange(replies, errand.bytes_down, errand.bytes_up)

    def _gather(self, errand: Errand, asked: set[int]) -> None:
        last_reply = time.monotonic()
        while True:
            self._check()
            if self._roster.admit(self._round) and not asked.issuperset(self._roster.trainers()):
                # The round is begun again with a request for the new member, and keeps the answers that it has.
                raise BelowQuorum(Exchange([], 0, 0))
            for index in self._dispatcher.collect(errand, self._wanted - len(errand.answers)):
                self._fair_shares.take(index, len(asked))
                last_reply = time.monotonic()
            if len(errand.answers) == self._wanted:
                return
            if time.monotonic() > last_reply + self._rules.deadline:
                self._fair_shares.give_everyone_one()
                errand.done = set(errand.answers)
                last_reply = time.monotonic()
            self.doing = f"gathering replies, and has {len(errand.answers)} of {self._wanted}"
            self._attend(asked)
            self._presence.wait(1)

    def _attend(self, asked: frozenset[int] | set[int] = frozenset()) -> None:
        dispatcher = self._dispatcher
        for index in sorted(dispatcher.idle(), key=self._fair_shares.saved_by, reverse=True):
            if self._evaluation and self._should_score(index, self._evaluation):
                dispatcher.give(index, self._evaluation)
            elif self._open and index in asked and self._should_train(index, self._open):
                dispatcher.give(index, self._open)
            else:
                dispatcher.send_off(index)

    def _should_score(self, index: int, evaluation: Errand) -> bool:
        """A device that is about to leave scores first, so that it is not kept up afterwards."""
        if self._round and index in self._presence.lacking_model:
            self._presence.lacking_model.remove(index)
            return True
        return index not in evaluation.done and not self._dispatcher.has_trained(index)

    def _should_train(self, index: int, errand: Errand) -> bool:
        device = self._dispatcher.device(index)
        if index in errand.done or self._dispatcher.has_trained(index) or not self._fair_shares.has_turn(index):
            return False
        if (self._rules.round_interval or index in errand.without_rows) and not device.new_rows:
            return False
        # A device that stays awake can as well be asked later, if it is still needed then.
        return device.leaves or len(errand.answers) + self._dispatcher.at_work(errand) < self._wanted

    def evaluate(self, questioning: Callable[[Question], Questioning], last: Question | None) -> Errand:
        """Have each device score the model that it finds on waking. The `last` question stays open for a deadline."""

        def asking() -> Questioning:
            assert last or self._latest
            return questioning(last or self._latest())  # type: ignore[misc]

        errand = Errand(lambda index: asking().request_for(index), lambda: asking().whole_model(), training=False)
        self._evaluation = errand
        if last:
            with self._presence.changed, suppress(Stop):
                self._last_call(errand, last.round)
        return errand

    def _last_call(self, errand: Errand, round: int) -> None:
        presence = self._presence
        dispatcher = self._dispatcher
        self.doing = "finishing"
        farewell = End(presence.session, "finished", "", round) if self._ends_well else None
        give_up = time.monotonic() + self._rules.deadline
        while time.monotonic() < give_up:
            self._check_interrupt()
            self._roster.admit(round)
            dispatcher.collect(None, 0)
            for index in dispatcher.idle():
                if index in errand.done:
                    dispatcher.send_off(index, farewell)
                else:
                    dispatcher.give(index, errand)
            everyone_has_scored = errand.done.issuperset(self._roster.members())
            if everyone_has_scored or not (self._ends_well or dispatcher.at_work(errand)):
                return
            presence.wait(give_up - time.monotonic())

    def conclude(self, *, well: bool) -> None:
        self._ends_well = well

    def snapshot(self) -> State:
        return self._fair_shares.snapshot() | self._dispatcher.snapshot()

    def restore(self, snapshot: State) -> None:
        self._fair_shares.restore(snapshot)
        self._dispatcher.restore(snapshot)
