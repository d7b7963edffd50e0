"""A running fleet's members: who is admitted, who is there, and whether that makes a quorum."""

import time
from collections.abc import Callable

from frugalfed.core.errors import BelowQuorum
from frugalfed.core.notices import log
from frugalfed.data.doubts import late_doubts
from frugalfed.data.summaries import TableSummary
from frugalfed.fleet.server.exchanges import Rules
from frugalfed.fleet.server.membership import Admission, Membership, member
from frugalfed.fleet.server.presence import Presence


class Roster:
    """`names` is the problem's own list. `save` writes the membership down, before a device is told of a change."""

    def __init__(
        self,
        presence: Presence,
        admission: Admission,
        membership: Membership,
        rules: Rules,
        names: list[str],
        save: Callable[[], None],
    ) -> None:
        self._presence, self._admission, self.membership, self._rules, self._save = (
            presence,
            admission,
            membership,
            rules,
            save,
        )
        self.names, self.numbers = names, {name: number for number, name in enumerate(names)}
        self.tester = (admission.learning and admission.learning.test_client) or ""
        # The first round waits for every member that is not known to be away, for a deadline at most.
        self.expected, self._expected_by = set(range(len(names))), time.monotonic() + rules.deadline

    def _gone(self) -> set[int]:
        left = self._presence.left
        return {self.numbers[name] for name in left if name in self.numbers and self._rules.counts_as_gone(left[name])}

    def absent(self) -> list[str]:
        with self._presence.changed:
            away = set(range(len(self.names))) - self._presence.present
            return [
                self.names[index]
                for index in sorted(away)
                if self._presence.left.get(self.names[index]) in (None, "stopped")
            ]

    def gathering(self) -> bool:
        if self.expected:
            self.expected -= (
                self._presence.present | self._gone() if time.monotonic() < self._expected_by else self.expected.copy()
            )
        return bool(self.expected)

    def available(self, *, with_new_rows: bool) -> list[int]:
        """A late member may take the place of a founder that has left, and otherwise holds nobody up."""
        presence, founders = self._presence, self.membership.founders
        with presence.changed:
            gone, present = self._gone(), presence.present
            if self._rules.quorum == "all":
                short = any(index not in present and index not in gone for index in range(founders))
            else:
                short = len(present) < self._rules.needed(min(founders, len(self.names) - len(gone)))
            if short or not present:
                raise BelowQuorum
            chosen = sorted(presence.fresh if with_new_rows else present)
        return [index for index in chosen if self.names[index] != self.tester] if self.tester else chosen

    def admit(self, round: int, *, closed: bool) -> None:
        """Hold the presence's lock. A `closed` run takes no new members."""
        presence, run_spec, admitted = self._presence, self.membership.run_spec, []
        for name, summary in list(presence.applying.items()):
            reason = self._admission.misfit(summary, run_spec, known := name in self.numbers)
            if not reason and not known and closed:
                reason = "the run's method compares points on the devices that it began with, and takes no more"
            if reason:
                presence.refuse(name, reason)
                continue
            if not known:
                self.numbers[name] = len(self.names)
                self.names.append(name)
                self.membership.members.append(member(name, summary))
                for doubt in (
                    late_doubts(summary, run_spec.schema)
                    if run_spec.schema and isinstance(summary, TableSummary)
                    else ()
                ):
                    presence.complain(name, f"has joined, but its {doubt}")
            if not self.expected:
                log.info("Device %r has joined, in round %s.", name, f"{round + 1:,}")
            self.membership.members[self.numbers[name]] = member(name, summary)
            admitted.append(name)
        if admitted or presence.membership_changed:
            self.membership.left, presence.membership_changed = dict(presence.left), False
            self._save()
        for name in admitted:
            presence.admit(name, self.numbers[name])
