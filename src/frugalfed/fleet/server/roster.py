"""A running fleet's members: who is admitted, who is there, and whether that makes a quorum."""

import time
from collections.abc import Callable

from frugalfed.core.errors import BelowQuorum
from frugalfed.core.notices import log
from frugalfed.data.data_warnings import late_warnings
from frugalfed.data.summaries import TableSummary
from frugalfed.fleet.messages import STOPPED, Summary
from frugalfed.fleet.server.admission import Admission
from frugalfed.fleet.server.membership import Member, Membership
from frugalfed.fleet.server.presence import Presence
from frugalfed.fleet.server.round_rules import RoundRules


class Roster:
    """The members of a run that has begun.

    Args:
        presence: Knows who is connected.
        admission: Says who fits the run.
        membership: The members so far.
        rules: The quorum and the deadline.
        names: The problem's own list of its clients, which grows as devices join.
        least_cohort: The fewest replies that the run's aggregator can use.
        save: Writes the membership down. It is called before a device is told of a change.
    """

    def __init__(
        self,
        presence: Presence,
        admission: Admission,
        membership: Membership,
        rules: RoundRules,
        names: list[str],
        least_cohort: int,
        save: Callable[[], object],
    ) -> None:
        self._presence = presence
        self._admission = admission
        self._rules = rules
        self._names = names
        self._least_cohort = least_cohort
        self._save = save
        self.membership = membership
        self.numbers = {name: number for number, name in enumerate(names)}
        presence.numbers = self.numbers
        # The device that only tests, if there is one.
        self.tester = (admission.learning and admission.learning.test_client) or ""
        # The first round waits for every member that is not known to be away, for one deadline at most.
        self.expected = set(range(len(names)))
        self._expected_by = time.monotonic() + rules.deadline

    def _gone(self) -> set[int]:
        left = self._presence.left
        return {self.numbers[name] for name in left if name in self.numbers and self._rules.counts_as_gone(left[name])}

    def members(self) -> list[int]:
        """All but those that were sent away."""
        with self._presence.changed:
            return sorted(set(range(len(self._names))) - self._gone())

    def trainers(self) -> list[int]:
        return [index for index in self.members() if self._names[index] != self.tester]

    def absent(self) -> list[str]:
        """The members that are not there, and were not sent away."""
        presence = self._presence
        with presence.changed:
            away = [name for number, name in enumerate(self._names) if number not in presence.present]
            return [name for name in away if presence.left.get(name) in (None, STOPPED)]

    def awaits_members(self) -> bool:
        """Whether the first round should still wait for some."""
        if self.expected and time.monotonic() < self._expected_by:
            self.expected -= self._presence.present | self._gone()
        else:
            self.expected.clear()
        return bool(self.expected)

    def is_anyone_on_the_way(self) -> bool:
        """Whether a member is coming back, and is not yet ready for work."""
        devices = (self._presence.devices.get(name) for name in self._names)
        return any(device and device.instance and not (device.present or device.work) for device in devices)

    def available(self, *, with_new_rows: bool) -> list[int]:
        """The members that can train now. Raises BelowQuorum if too few are there."""
        presence = self._presence
        with presence.changed:
            if not (presence.present and self._has_quorum()):
                raise BelowQuorum
            if len(presence.present - {self.numbers.get(self.tester)}) < self._least_cohort:
                raise BelowQuorum
            members = sorted(presence.with_new_rows if with_new_rows else presence.present)
        return [index for index in members if self._names[index] != self.tester] if self.tester else members

    def _has_quorum(self) -> bool:
        """A late member may take the place of an initial one that has left, and otherwise holds nobody up."""
        present = self._presence.present
        gone = self._gone()
        initial = self.membership.initial_members
        if self._rules.quorum == "all":
            return all(index in present or index in gone for index in range(initial))
        return len(present) >= self._rules.needed(min(initial, len(self._names) - len(gone)))

    def admit(self, round: int) -> bool:
        """Take in or refuse the devices that apply, and say if any was taken. The caller holds the presence's lock."""
        presence = self._presence
        admitted = []
        for name, summary in list(presence.applying.items()):
            returning = name in self.numbers
            if reason := self._admission.misfit(summary, self.membership.run_spec, returning):
                presence.refuse(name, reason)
                continue
            if returning:
                self.membership.members[self.numbers[name]] = Member.of(name, summary)
            else:
                self._add(name, summary)
            if not self.expected:
                log.info("Device %r has joined, in round %s.", name, f"{round + 1:,}")
            admitted.append(name)
        if admitted or presence.membership_changed:
            presence.membership_changed = False
            self._save()
        for name in admitted:
            presence.admit(name, self.numbers[name])
        return bool(admitted)

    def _add(self, name: str, summary: Summary) -> None:
        self.numbers[name] = len(self._names)
        self._names.append(name)
        self.membership.members.append(Member.of(name, summary))
        schema = self.membership.run_spec.schema
        if schema and isinstance(summary, TableSummary):
            for warning in late_warnings(summary, schema):
                self._presence.complain(name, f"has joined, but its {warning}")
