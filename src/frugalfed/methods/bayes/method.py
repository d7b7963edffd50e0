"""FedBayes as a method: a round makes the calls of one plan, until FedSearch takes over."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from frugalfed.core.call_log import MOST_LIMITS, CallLog
from frugalfed.core.errors import SettingError, Stop
from frugalfed.core.messages import Request
from frugalfed.core.method import Client, SearchClient, Server
from frugalfed.core.types import Payload, State
from frugalfed.methods.bayes.plan import Plan
from frugalfed.methods.search.answer import record_answer
from frugalfed.methods.search.calls import ask_all, calls_in, calls_reply
from frugalfed.methods.search.method import FedSearch

MOST_PARAMETERS = 50
MOST_SITES = 100
# Each round has a draw of its own. They are numbered from here, so that FedSearch repeats none.
_FIRST_SAMPLE = 1 << 32


def modelled_points(parameters: int) -> int:
    """The calls a site after which FedSearch takes over, if there is no noise."""
    return 30 + 10 * parameters


def check_size(parameters: int, sites: int) -> None:
    if parameters > MOST_PARAMETERS:
        raise SettingError(
            "bounds", f"has {parameters:,} parameters, over the limit of {MOST_PARAMETERS} for FedBayes."
        )
    if sites > MOST_SITES:
        raise SettingError("sites", f"are {sites:,}, over the limit of {MOST_SITES} for FedBayes.")


@dataclass(frozen=True)
class FedBayes(FedSearch):
    """A method for a black box that allows only a few dozen calls at each site.

    It models each site's cost with a Gaussian process. Similar sites try different points in one round, and all try
    the most promising point in the next. The answer is a point that every site has evaluated. Once calls are no longer
    few, `FedSearch` goes on from that answer. It does so at once if a client has a private set. There are no settings.

    Example:
        result = ff.run(ff.BlackBox(objectives, x0, bounds=(0, 10)), ff.FedBayes(), max_calls=120)
    """

    def start(self, state: State, server: Server) -> State:
        """`plan` has the next round's calls. `earlier`, if it is there, is the log of an earlier search."""
        check_size(state["x"].size, server.clients)
        state = super().start(state, server)
        if server.problem.offers.constraints:
            return state
        return state | {"plan": vars(Plan.first(state["key"], state["x"], server.clients))}

    def calls_ahead(self, state: State) -> int | None:
        return len(state["plan"]["sites"]) if state.get("plan") else super().calls_ahead(state)

    def round(self, state: State, server: Server) -> State:
        if not state.get("plan"):
            return super().round(state, server)
        # Imported late, so that a device that only names this method does not load SciPy.
        from frugalfed.methods.bayes.planner import Planner

        plan = Plan(**state["plan"])
        if not len(plan.sites):
            raise Stop("exhausted")
        log = _after_calls(plan, CallLog.of(state), server)
        earlier = CallLog.of(state["earlier"]) if "earlier" in state else None
        planner = Planner(server.problem.space, plan, log, earlier)
        plan = planner.following()
        state = state | log._asdict() | {"plan": vars(plan)}
        if planner.best is not None:
            state = state | log.answer_at(planner.best)
            if not state["violation"] and _has_done_its_part(plan, log):
                state = state | {"plan": None, "origin": state["x"], "calls_ahead": server.clients}
        record_answer(state, server)
        return state

    def reply(self, state: State, request: Request, client: Client) -> tuple[State, Payload]:
        """Evaluate the point that the request has under this client's name, if it has one."""
        if request.kind != "own point":
            return super().reply(state, request, client)
        point = request.payload.get(_entry_for(client.name))
        if point is None:
            return state, calls_reply(np.zeros(1), np.full((1, MOST_LIMITS), np.nan))
        samples = np.array([request.payload["sample"]])
        return state, calls_reply(*cast(SearchClient, client).values(point[None], samples))


def _entry_for(site: str) -> str:
    return f"point for {site}"


def _after_calls(plan: Plan, log: CallLog, server: Server) -> CallLog:
    names = server.problem.names
    # Equal points are one array, which a message then holds only once.
    distinct, places = np.unique(plan.points, axis=0, return_inverse=True)
    points = list(distinct)
    payload: Payload = {_entry_for(names[site]): points[place] for site, place in zip(plan.sites, places, strict=True)}
    (values,), (limits,) = calls_in(ask_all(server, "own point", payload | {"sample": _FIRST_SAMPLE + plan.number}, 1))
    rounds = np.full(len(plan.sites), server.round + 1)
    return log.with_calls(plan.points, plan.sites, values[plan.sites], limits[plan.sites], rounds)


def _has_done_its_part(plan: Plan, log: CallLog) -> bool:
    """Noise takes more calls to average out, and a model does that better."""
    points = modelled_points(plan.origin.size) * (3 if log.noisy else 1)
    return bool(len(plan.sites)) and (plan.converged or log.calls.sum() >= points * log.values.shape[1])
