"""Who belongs to a run, and what its first devices agreed on."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

import msgspec
import numpy as np

from frugalfed.aggregation.accounting import Account
from frugalfed.core.errors import RunFailed, SettingError
from frugalfed.core.notices import counted, log, some_of
from frugalfed.core.secrets import Secret
from frugalfed.data import compatibility
from frugalfed.data.dataset import DataSpec
from frugalfed.data.doubts import odd_columns
from frugalfed.data.merging import merge
from frugalfed.data.summaries import TableSummary
from frugalfed.fleet.messages import RunSpec, Summary
from frugalfed.fleet.private_summaries import private_merge
from frugalfed.fleet.problem_spec import ProblemSpec
from frugalfed.fleet.remote import RemoteLearning
from frugalfed.fleet.server.presence import Presence
from frugalfed.io.names import in_order
from frugalfed.problems.base import Problem
from frugalfed.problems.worst_class import WorstClass


class Member(msgspec.Struct):
    name: str
    rows: int


class Membership(msgspec.Struct):
    """`members` are the founders in the order of their names, and then later devices as they came."""

    run: str
    run_spec: RunSpec = msgspec.field(name="agreement")
    members: list[Member]
    founders: int
    understood: list[str]
    doubts: list[str] = []
    # By name, why a device is no longer a member.
    left: dict[str, str] = {}


def member(name: str, summary: Summary) -> Member:
    return Member(name, summary.rows if isinstance(summary, TableSummary) and not summary.live else 0)


def _only_listens(summary: Summary) -> bool:
    """A live device without labels takes the schema that the others agree on."""
    return isinstance(summary, TableSummary) and summary.live and not summary.rows


def _some(group: Mapping[str, Summary]) -> list[Summary]:
    """A few stand for a group, so that founding a large fleet does not compare every pair."""
    return list(islice(group.values(), 16))


@dataclass(frozen=True)
class Admission:
    """What the server was asked to run: rows for `learning`, black boxes, or whichever comes."""

    learning: RemoteLearning | None
    boxes: bool
    black_box: ProblemSpec | None = None
    privacy: Account | None = None

    def _other_kind(self, summary: Summary, rows: bool) -> str | None:
        if isinstance(summary, TableSummary) == rows:
            return None
        return "it brings a black box, and the run is on rows" if rows else "it brings rows, and the run is a black box"

    def conflict(self, summary: Summary, others: list[Summary]) -> str | None:
        """Why a device cannot found the run with these others."""
        rows = isinstance(others[0] if others else summary, TableSummary)
        if fault := self._other_kind(summary, rows if self.learning and self.boxes else not self.boxes):
            return fault
        if isinstance(summary, TableSummary):
            return compatibility.conflict(summary, [other for other in others if isinstance(other, TableSummary)])
        return summary.conflict(next(own for own in (self.black_box, *others, summary) if isinstance(own, ProblemSpec)))

    def founders(self, summaries: Mapping[str, Summary]) -> tuple[list[str], dict[str, str]]:
        """The largest group that fits together, or the earliest such, and why each of the others does not."""
        listeners = [name for name, own in summaries.items() if _only_listens(own)]
        summaries = {name: own for name, own in summaries.items() if not _only_listens(own)}
        groups: list[dict[str, Summary]] = []
        for name, summary in summaries.items():
            for group in [*groups, {}]:
                if not self.conflict(summary, _some(group)):
                    groups += [] if group else [group]
                    group[name] = summary
                    break
        best = max(groups, key=len, default={})
        faults = {name: self.conflict(own, _some(best)) for name, own in summaries.items() if name not in best}
        return in_order([*best, *listeners * bool(best)]), {name: fault for name, fault in faults.items() if fault}

    def misfit(self, summary: Summary, run_spec: RunSpec, returning: bool) -> str | None:
        """Why a device cannot join a run that has begun."""
        if fault := self._other_kind(summary, run_spec.schema is not None):
            return fault
        if isinstance(summary, TableSummary):
            assert run_spec.schema and self.learning
            if self.learning.objective == "tune-l2" and not returning:
                return "tune-l2 has a weight for each of the devices that it began with, and takes no more"
            if self.privacy and not returning:
                return "the run's privacy was planned for the devices that it began with, and it takes no more"
            return compatibility.misfit(summary, run_spec.schema)
        assert run_spec.black_box
        if summary.constrained and not run_spec.black_box.constrained:
            return "it has a constraint set, and the run began without any"
        return summary.conflict(run_spec.black_box)

    def found(self, run: str, summaries: Mapping[str, Summary], secret: Secret) -> Membership:
        members = [member(name, summary) for name, summary in summaries.items()]
        if specs := [own for own in summaries.values() if isinstance(own, ProblemSpec)]:
            constrained = any(own.constrained for own in [*specs, self.black_box] if own)
            black_box = msgspec.structs.replace(specs[0], constrained=constrained)
            return Membership(run, RunSpec(black_box=black_box), members, len(members), [])
        assert self.learning
        told = {
            name: own for name, own in summaries.items() if isinstance(own, TableSummary) and not _only_listens(own)
        }
        if (tester := self.learning.test_client) is not None and (told.pop(tester, None) is None or not told):
            raise SettingError(
                "test_client", f"must name one of several devices, which are {some_of(list(summaries))}."
            )
        if self.privacy:
            schema, notes = private_merge(list(told.values()), self.learning, self.privacy, secret), list[str]()
        else:
            schema, notes = merge(
                told.values(), self.learning.read_options(), "The devices' data", self.learning.labels
            )
        notes.insert(bool(schema.classes), f"Devices: {some_of(list(told))}.")
        run_spec, problem = RunSpec(schema), self.learning.problem(DataSpec(names=list(told), schema=schema))
        run_spec.digest = problem.network.digest()
        if isinstance(problem, WorstClass):
            counts = [compatibility.class_counts(own, schema) for own in told.values()]
            run_spec.rarity = problem.rarity_of(np.array(counts)).tolist()
        return Membership(run, run_spec, members, len(members), notes, odd_columns(told))

    def problem(self, membership: Membership) -> Problem:
        """The server's, which holds no data and calls no objective."""
        names, run_spec = [own.name for own in membership.members], membership.run_spec
        if run_spec.black_box:
            problem: Problem = run_spec.black_box.problem(names)
        else:
            assert self.learning and run_spec.schema
            problem = self.learning.problem(DataSpec(names=names, schema=run_spec.schema, doubts=membership.doubts))
        problem.names = names
        return problem


def wait_for_founders(presence: Presence, admission: Admission, clients: int, secret: Secret) -> Membership:
    """Wait for enough devices that fit together."""
    log.info("Waiting for %s.", counted(clients, "device"))
    told, said, known = 0, 0.0, set[str]()
    with presence.changed:
        while not presence.finishing:
            here = presence.applying
            if len(here) != told and (clients <= 20 or time.monotonic() > said + 2):
                log.info("%d of %d are here: %s.", len(here), clients, some_of(list(here)) or "none")
                said = time.monotonic()
            changed, told, known = here.keys() != known, len(here), set(here)
            if changed and told >= clients:
                names, misfits = admission.founders(here)
                for name, reason in misfits.items():
                    # One against one does not show which is the odd one, so both wait for a third.
                    if len(names) >= min(2, clients) or admission.conflict(here[name], []):
                        presence.refuse(name, reason)
                    else:
                        presence.complain(
                            name, f"and {some_of(names)} do not fit together, so more are awaited: {reason}"
                        )
                if len(names) >= clients:
                    return admission.found(presence.settings.run, {name: here[name] for name in names}, secret)
            presence.wait(1)
    raise RunFailed("The run was finished before it had its devices, so there is no model.")
