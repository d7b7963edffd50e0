"""Who belongs to a run, and what its first devices agreed on."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

import msgspec
import numpy as np

from frugalfed.data import agreement as tables
from frugalfed.data.agreement import TableSummary
from frugalfed.data.names import in_order
from frugalfed.fleet.messages import Agreement, Summary
from frugalfed.fleet.problem_spec import ProblemSpec
from frugalfed.fleet.remote import RemoteLearning
from frugalfed.problems.base import Problem
from frugalfed.problems.worst_class import WorstClass


class Member(msgspec.Struct):
    name: str
    rows: int


class Membership(msgspec.Struct):
    """`members` are the founders in the order of their names, and then later devices as they came."""

    run: str
    agreement: Agreement
    members: list[Member]
    founders: int
    understood: list[str]


def member(name: str, summary: Summary) -> Member:
    return Member(name, summary.rows if isinstance(summary, TableSummary) and not summary.live else 0)


def _some(group: Mapping[str, Summary]) -> list[Summary]:
    """A few stand for a group, so that founding a large fleet does not compare every pair."""
    return list(islice(group.values(), 16))


@dataclass(frozen=True)
class Admission:
    """What the server was asked to run: rows for `learning`, black boxes, or whichever comes."""

    learning: RemoteLearning | None
    boxes: bool
    outline: ProblemSpec | None = None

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
            return tables.conflict(summary, [other for other in others if isinstance(other, TableSummary)])
        return summary.conflict(next(own for own in (self.outline, *others, summary) if isinstance(own, ProblemSpec)))

    def founders(self, summaries: Mapping[str, Summary]) -> tuple[list[str], dict[str, str]]:
        """The largest group that fits together, or the earliest such, and why each of the others does not."""
        groups: list[dict[str, Summary]] = []
        for name, summary in summaries.items():
            for group in [*groups, {}]:
                if not self.conflict(summary, _some(group)):
                    groups += [] if group else [group]
                    group[name] = summary
                    break
        best = max(groups, key=len, default={})
        faults = {name: self.conflict(own, _some(best)) for name, own in summaries.items() if name not in best}
        return in_order(best), {name: fault for name, fault in faults.items() if fault}

    def misfit(self, summary: Summary, agreement: Agreement, returning: bool) -> str | None:
        """Why a device cannot join a run that has begun."""
        if fault := self._other_kind(summary, agreement.schema is not None):
            return fault
        if isinstance(summary, TableSummary):
            assert agreement.schema and self.learning
            if self.learning.objective == "tune-l2" and not returning:
                return "tune-l2 has a weight for each of the devices that it began with, and takes no more"
            return tables.misfit(summary, agreement.schema)
        assert agreement.outline
        if summary.constrained and not agreement.outline.constrained:
            return "it has a constraint set, and the run began without any"
        return summary.conflict(agreement.outline)

    def found(self, run: str, summaries: Mapping[str, Summary]) -> Membership:
        members = [member(name, summary) for name, summary in summaries.items()]
        if outlines := [own for own in summaries.values() if isinstance(own, ProblemSpec)]:
            constrained = any(own.constrained for own in [*outlines, self.outline] if own)
            outline = msgspec.structs.replace(outlines[0], constrained=constrained)
            return Membership(run, Agreement(outline=outline), members, len(members), [])
        assert self.learning
        told = {name: own for name, own in summaries.items() if isinstance(own, TableSummary)}
        schema, notes = tables.agree(told, self.learning.reading(), self.learning.labels)
        agreement, problem = Agreement(schema), self.learning.without_rows(schema, list(told))
        if isinstance(problem, WorstClass):
            counts = [tables.class_counts(own, schema.classes or []) for own in told.values()]
            agreement.rarity = problem.rarity_of(np.array(counts)).tolist()
        return Membership(run, agreement, members, len(members), notes)

    def problem(self, membership: Membership) -> Problem:
        """The server's, which holds no data and calls no objective."""
        names, agreement = [own.name for own in membership.members], membership.agreement
        if agreement.outline:
            problem: Problem = agreement.outline.problem(names)
        else:
            assert self.learning and agreement.schema
            problem = self.learning.without_rows(agreement.schema, names)
        problem.names = names
        return problem
