"""Which devices fit a run, and the problem that the first of them make together."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

import msgspec
import numpy as np

from frugalfed.core.errors import RunFailed, SettingError
from frugalfed.core.notices import counted, log, some_of
from frugalfed.data import compatibility
from frugalfed.data.data_warnings import odd_columns
from frugalfed.data.dataset import DataSpec
from frugalfed.data.schema import Schema
from frugalfed.data.summaries import TableSummary
from frugalfed.fleet.black_box_spec import ProblemSpec
from frugalfed.fleet.messages import RunSpec, Summary
from frugalfed.fleet.remote_learning import RemoteLearning
from frugalfed.fleet.server.membership import Member, Membership
from frugalfed.fleet.server.presence import Presence
from frugalfed.io.names import in_order, plain_name
from frugalfed.privacy.policy import Policy
from frugalfed.problems.base import Problem
from frugalfed.problems.worst_class import WorstClass


def _only_listens(summary: Summary) -> bool:
    """A live device without labels takes the schema that the others agree on."""
    return isinstance(summary, TableSummary) and summary.live and not summary.rows


def _some(group: Mapping[str, Summary]) -> list[Summary]:
    """A few stand for a group, so that a large fleet need not compare every pair."""
    return list(islice(group.values(), 16))


def _is_within(schema: Schema, earlier: Schema) -> bool:
    def names(of: Schema) -> set[str]:
        return {plain_name(column.name) for column in (*of.columns, of.label)}

    same_task = (bool(schema.classes), schema.task) == (bool(earlier.classes), earlier.task)
    return same_task and names(schema) <= names(earlier) and set(schema.classes or ()) <= set(earlier.classes or ())


def _other_kind(summary: Summary, on_rows: bool) -> str | None:
    if isinstance(summary, TableSummary) == on_rows:
        return None
    return "it brings a black box, and the run is on rows" if on_rows else "it brings rows, and the run is a black box"


@dataclass(frozen=True)
class Admission:
    """What the server was asked to run, which decides whom it admits.

    Attributes:
        learning: The settings for devices with rows, if it takes those.
        boxes: Whether it takes devices with black boxes. With both, the first devices decide.
        black_box: The shared part of the black box, if the server has it.
        closed_because: Why no new device may join once the run has begun, if none may.
        boards_lack: Why no board with the C core can join, if none can.
        earlier_schema: Where they can: the encoding of the run that this one starts from, which they have built in.
    """

    learning: RemoteLearning | None
    boxes: bool
    black_box: ProblemSpec | None = None
    closed_because: str | None = None
    boards_lack: str | None = None
    earlier_schema: Schema | None = None

    def conflict(self, summary: Summary, others: list[Summary]) -> str | None:
        """Why a device cannot begin the run with these others."""
        first = others[0] if others else summary
        on_rows = isinstance(first, TableSummary) if self.learning and self.boxes else not self.boxes
        if fault := _other_kind(summary, on_rows):
            return fault
        if isinstance(summary, TableSummary):
            return compatibility.conflict(summary, [other for other in others if isinstance(other, TableSummary)])
        agreed = next(spec for spec in (self.black_box, *others, summary) if isinstance(spec, ProblemSpec))
        return summary.conflict(agreed)

    def largest_group(self, summaries: Mapping[str, Summary]) -> tuple[list[str], dict[str, str]]:
        """The largest group that fits together, or the earliest such, and why each of the others does not."""
        listeners = [name for name, summary in summaries.items() if _only_listens(summary)]
        trainers = {name: summary for name, summary in summaries.items() if not _only_listens(summary)}
        groups: list[dict[str, Summary]] = []
        for name, summary in trainers.items():
            group = next((group for group in groups if not self.conflict(summary, _some(group))), None)
            if group is not None:
                group[name] = summary
            elif not self.conflict(summary, []):
                groups.append({name: summary})
        best = max(groups, key=len, default={})
        faults = {name: self.conflict(summary, _some(best)) for name, summary in trainers.items() if name not in best}
        names = in_order([*best, *listeners]) if best or self.earlier_schema else []
        return names, {name: fault for name, fault in faults.items() if fault}

    def misfit(self, summary: Summary, run_spec: RunSpec, returning: bool) -> str | None:
        """Why a device cannot join a run that has begun."""
        if fault := _other_kind(summary, run_spec.schema is not None):
            return fault
        if self.closed_because and not returning:
            return self.closed_because
        if isinstance(summary, TableSummary):
            assert run_spec.schema
            return compatibility.misfit(summary, run_spec.schema)
        assert run_spec.black_box
        if summary.constrained and not run_spec.black_box.constrained:
            return "it has a constraint set, and the run began without any"
        return summary.conflict(run_spec.black_box)

    def agreement(self, run: str, summaries: Mapping[str, Summary], privacy: Policy, liars: int) -> Membership:
        """The membership of a new run with these devices, of which so many may lie."""
        members = [Member.of(name, summary) for name, summary in summaries.items()]
        if specs := [summary for summary in summaries.values() if isinstance(summary, ProblemSpec)]:
            constrained = any(spec.constrained for spec in [*specs, self.black_box] if spec)
            black_box = msgspec.structs.replace(specs[0], constrained=constrained)
            return Membership(run, RunSpec(black_box=black_box), members, len(members), [])
        learning = self.learning
        assert learning
        tables = self._training_tables(summaries)
        schema, notes = self._schema(list(tables.values()), len(tables) < len(summaries), privacy, liars)
        names = list(tables or summaries)
        notes.insert(1 if schema.classes else 0, f"Devices: {some_of(list(summaries))}.")
        problem = learning.problem(DataSpec(names=names, schema=schema))
        run_spec = RunSpec(schema, digest=problem.model_digest())
        if isinstance(problem, WorstClass):
            counts = [compatibility.class_counts(summary, schema) for summary in tables.values()]
            run_spec.rarity = problem.rarity_of(np.array(counts)).tolist()
        return Membership(run, run_spec, members, len(members), notes, odd_columns(tables) if tables else [])

    def _schema(
        self, tables: list[TableSummary], has_listeners: bool, privacy: Policy, liars: int
    ) -> tuple[Schema, list[str]]:
        """The earlier run's encoding is kept for boards, unless the first devices all bring rows that go beyond it."""
        assert self.learning
        earlier = self.earlier_schema
        kept = ["The columns, their scaling and the classes are those of the run that this one starts from."]
        if earlier and any(compatibility.misfit(table, earlier) for table in tables):
            earlier = None
        if earlier and has_listeners:
            return earlier, kept
        merged, notes = privacy.merged_schema(tables, self.learning.read_options(), self.learning.labels, liars)
        return (earlier, kept) if earlier and _is_within(merged, earlier) else (merged, notes)

    def _training_tables(self, summaries: Mapping[str, Summary]) -> dict[str, TableSummary]:
        tables = {
            name: summary
            for name, summary in summaries.items()
            if isinstance(summary, TableSummary) and not _only_listens(summary)
        }
        tester = self.learning.test_client if self.learning else None
        if tester is not None and (tables.pop(tester, None) is None or not tables):
            names = some_of(list(summaries))
            raise SettingError("test_client", f"must name one of several devices, which are {names}.")
        return tables

    def problem(self, membership: Membership) -> Problem:
        """The server's problem, which holds no data and calls no objective."""
        names = [member.name for member in membership.members]
        run_spec = membership.run_spec
        if run_spec.black_box:
            problem: Problem = run_spec.black_box.problem(names)
        else:
            assert self.learning and run_spec.schema
            problem = self.learning.problem(DataSpec(names=names, schema=run_spec.schema, doubts=membership.warnings))
        problem.names = names
        return problem


def wait_for_initial_members(presence: Presence, admission: Admission, clients: int) -> dict[str, Summary]:
    """Wait until so many devices fit together, and return their summaries."""
    log.info("Waiting for %s.", counted(clients, "device"))
    seen: set[str] = set()
    last_notice = 0.0
    with presence.changed:
        while not presence.finishing:
            here = presence.applying
            if len(here) != len(seen) and (clients <= 20 or time.monotonic() > last_notice + 2):
                log.info("%d of %d are here: %s.", len(here), clients, some_of(list(here)) or "none")
                last_notice = time.monotonic()
            changed = here.keys() != seen
            seen = set(here)
            if changed and len(here) >= clients:
                names = _sort_out(presence, admission, clients)
                if len(names) >= clients:
                    return {name: here[name] for name in names}
            presence.let_applicants_rest()
            presence.wait(1)
    raise RunFailed("The run was finished before it had its devices, so there is no model.")


def _sort_out(presence: Presence, admission: Admission, clients: int) -> list[str]:
    """Refuse the applicants that do not fit the largest group, and return that group."""
    names, misfits = admission.largest_group(presence.applying)
    for name, reason in misfits.items():
        # One against one does not show which is the odd one, so both wait for a third.
        if len(names) >= min(2, clients) or admission.conflict(presence.applying[name], []):
            presence.refuse(name, reason)
        else:
            presence.complain(name, f"and {some_of(names)} do not fit together, so more are awaited: {reason}")
    return names
