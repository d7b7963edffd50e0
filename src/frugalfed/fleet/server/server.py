"""A server's life: listen, gather the first devices, make a population of them, and tell them when the run is over."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import msgspec

from frugalfed.aggregation.base import Aggregator
from frugalfed.core.errors import Error, Stop
from frugalfed.core.messages import Exchange, Request
from frugalfed.core.notices import log, warn
from frugalfed.core.types import Metrics
from frugalfed.fleet.messages import End, RemoteSettings
from frugalfed.fleet.server.admission import Admission, wait_for_initial_members
from frugalfed.fleet.server.attendance import FleetAttendance
from frugalfed.fleet.server.backend import FleetBackend
from frugalfed.fleet.server.dispatcher import Dispatcher
from frugalfed.fleet.server.exchanges import Exchanges
from frugalfed.fleet.server.gateway import Gateway
from frugalfed.fleet.server.gathered_scorer import GatheredScorer
from frugalfed.fleet.server.gathering import GatheringAttendance
from frugalfed.fleet.server.membership import Membership
from frugalfed.fleet.server.order_desk import OrderDesk
from frugalfed.fleet.server.presence import Presence
from frugalfed.fleet.server.roster import Roster
from frugalfed.fleet.server.round_rules import RoundRules
from frugalfed.fleet.server.scorer import FleetScorer
from frugalfed.fleet.state_versions import AcceptedVersions
from frugalfed.fleet.transport import Transport
from frugalfed.privacy.policy import Policy
from frugalfed.problems.evaluation import COUNTED
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.loop import Loop
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.population import Population
from frugalfed.runtime.run_warnings import RunWarnings
from frugalfed.storage.folder import RunFolder
from frugalfed.storage.outcome import Solution

# A reply may have this many bytes, plus so many times the model's.
_SPARE_BYTES = 2**16
_MODELS = 4


class FleetServer:
    """The server of one run. Within `listening`, call `members`, build the loop on `population`, and then `run` it.

    Args:
        transport: Carries the messages.
        settings: What devices are told before the run has its members.
        admission: Says who fits the run.
        rules: When a round begins and ends.
        folder: Keeps the membership and the status, and brings an operator's orders.
        membership: That of a run that goes on. A new run has none yet.
    """

    def __init__(
        self,
        transport: Transport,
        settings: RemoteSettings,
        admission: Admission,
        rules: RoundRules,
        folder: RunFolder | None,
        membership: Membership | None,
    ) -> None:
        self._admission = admission
        self._rules = rules
        self._folder = folder
        self._membership = membership
        self._warnings: RunWarnings | None = None
        self._loop: Loop | None = None
        self._attendance: FleetAttendance | GatheringAttendance
        if membership:
            settings = _with_agreement(settings, membership)
        self._presence = Presence(transport, settings, self._complain)
        schema = membership.run_spec.schema if membership else admission.earlier_schema
        self._gateway = Gateway(self._presence, schema, admission.boards_lack)
        self._presence.door = self._gateway
        self._presence.left = dict(membership.left) if membership else {}

    @contextmanager
    def listening(self) -> Iterator[None]:
        presence = self._presence
        self._desk = self._folder and OrderDesk(self._folder.path, presence, self._progress, self._save_membership)
        with presence.line.opened(), self._desk.attending() if self._desk else nullcontext():
            try:
                yield
            except Error as error:
                # Devices go on waiting for a server that can be resumed.
                if not (self._folder and self._loop):
                    self._end(End(presence.session, "failed", str(error)))
                raise

    def members(self, privacy: Policy, aggregator: Aggregator) -> Membership:
        """The run's membership. A new run waits here for its first devices."""
        if self._membership is None:
            summaries = wait_for_initial_members(self._presence, self._admission, self._rules.clients)
            liars = aggregator.liars(len(summaries))
            self._membership = self._admission.agreement(self._presence.settings.run, summaries, privacy, liars)
            if self._membership.understood:
                log.info("%s", "\n".join(self._membership.understood))
        return self._membership

    def population(self, parts: Parts, budget: Budget, warnings: RunWarnings) -> Population:
        """The members in the four roles that the loop needs."""
        presence = self._presence
        membership = self._membership
        assert membership is not None
        names = parts.problem.names
        rules = replace(self._rules, quorum=self._quorum(parts))
        admission = replace(self._admission, closed_because=_closed_because(parts))

        def check(kind: str = "") -> None:
            budget.check_for(kind)
            if presence.finishing and not budget.concluding:
                raise Stop("operator")

        first_state = parts.problem.start(parts.seed) | parts.problem.first_buffers()
        largest_reply = _SPARE_BYTES + _MODELS * sum(array.nbytes for array in first_state.values())
        versions = AcceptedVersions(names)
        exchanges = Exchanges(presence, rules, names, versions, largest_reply)
        least_cohort = parts.aggregator.needs.least_cohort
        roster = Roster(presence, admission, membership, rules, names, least_cohort, self._save_membership)
        self._warnings = warnings
        if rules.gather:
            dispatcher = Dispatcher(presence, names, versions, largest_reply)
            gathering = GatheringAttendance(
                presence, roster, dispatcher, versions, rules, parts.method, check, budget.check_interrupt
            )
            gathered_scorer = GatheredScorer(parts, exchanges, presence, roster, budget, warnings)
            gathered_scorer.gather_from(gathering, dispatcher)
            self._attendance = gathering
            backend = FleetBackend(parts, gathering.collect, presence, membership)
            return Population(backend, gathering, versions, gathered_scorer)

        def collect(indices: Sequence[int], requests: Sequence[Request]) -> Exchange:
            return exchanges.collect(indices, requests, partial(check, requests[0].kind), training=True)

        scorer = FleetScorer(parts, exchanges, presence, roster, budget, warnings)
        self._attendance = FleetAttendance(presence, roster, scorer, rules, check, budget.check_interrupt)
        return Population(FleetBackend(parts, collect, presence, membership), self._attendance, versions, scorer)

    def _save_membership(self) -> bool:
        """False until the run has begun. The caller holds the presence's lock."""
        if self._membership is None or self._loop is None:
            return False
        self._membership.left = dict(self._presence.left)
        self._membership.write(self._folder)
        return True

    def _quorum(self, parts: Parts) -> int | float | str:
        if parts.method.needs.every_reply:
            return "all"
        # Without one site a black box is another problem, where a model is only a little worse.
        return self._rules.quorum or ("all" if parts.problem.offers.black_box else 0.5)

    def run(self, loop: Loop, settings: RemoteSettings, description: Metrics, progress: bool) -> Solution:
        """Tell the devices the run's final `settings`, and drive it to its end."""
        presence = self._presence
        assert self._membership is not None
        self._loop = loop
        self._gateway.begin(loop.parts, loop.method_state)
        presence.announce(_with_agreement(settings, self._membership))
        solution = loop.run(description, progress)
        status = solution.summary["status"]
        if status != "interrupted":
            self._end(End(presence.session, status, solution.summary.get("message", ""), solution.summary["rounds"]))
        return solution

    def _end(self, end: End) -> None:
        self._presence.send(None, end)
        self._gateway.see_off()
        if self._desk:
            self._desk.note_finished()

    def _complain(self, name: str, complaint: str, topic: str) -> None:
        message = f"Device {name!r} {complaint}."
        if self._warnings is None:
            warn(message)
        else:
            self._warnings.warn(message, f"client {name} {topic}", update=topic in COUNTED)

    def _progress(self) -> Metrics:
        loop = self._loop
        if loop is None:
            return {"round": 0, "figures": {}, "doing": "waiting for its devices", "removable": True, "members": []}
        return {
            "round": loop.round,
            "figures": loop.latest,
            "doing": self._attendance.doing,
            "removable": not loop.parts.method.needs.every_reply,
            "members": loop.parts.problem.names,
        }


def _with_agreement(settings: RemoteSettings, membership: Membership) -> RemoteSettings:
    run_spec = membership.run_spec
    return msgspec.structs.replace(settings, black_box=run_spec.black_box, frozen=True, run_spec=run_spec)


def _closed_because(parts: Parts) -> str | None:
    if parts.method.needs.every_reply:
        return "the run's method compares points on the devices that it began with, and takes no more"
    return parts.problem.closed_because or parts.privacy.closed_because
