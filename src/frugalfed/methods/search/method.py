"""FedSearch as a method: a round is one batch of points, and the state is the log of all of them."""

from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np

from frugalfed.core.call_log import CallLog
from frugalfed.core.errors import RunFailed, SettingError, Stop
from frugalfed.core.messages import Request
from frugalfed.core.method import Client, Method, SearchClient, Server
from frugalfed.core.needs import Needs
from frugalfed.core.seeds import generator
from frugalfed.core.types import Array, Payload, State
from frugalfed.methods.feasibility import gaps_at, make_feasible, projection_reply
from frugalfed.methods.search.answer import doubt_about, record_answer
from frugalfed.methods.search.calls import ask_all, calls_in, calls_reply
from frugalfed.methods.search.penalty import penalised_means
from frugalfed.methods.search.region import Region
from frugalfed.methods.search.trials import Batch, Evaluated, Trials

# It keeps several matrices with a row and a column for each parameter.
_MOST_PARAMETERS = 5000
_MOST_RETRIES = 2
# The search gives up if more points than this have all been outside the clients' sets.
_MOST_OUTSIDE = 1000
# An answer that is so many times the size of the start has run away.
_RUNAWAY = 1e30


class _Search:
    """A search in progress. It cannot be saved, but it can be rebuilt by replaying the logged values."""

    def __init__(self, state: State, server: Server) -> None:
        # Imported late, so that a device that only names this method does not load SciPy.
        from frugalfed.methods.search.strategy import search

        # The row of the log at which this search began.
        self.first = state["first"]
        region = Region(server.problem.space, state["origin"])
        self.trials = Trials(region, generator(state["key"], self.first), follows_cma=state.get("follows_cma", False))
        self._stages = search(self.trials)
        self.batch: Batch | None = next(self._stages)
        # The state's "means" that this search is up to date with.
        self.log = None

    def tell(self, points: Array, means: Array) -> None:
        try:
            self.batch = self._stages.send(Evaluated(points, means))
        except StopIteration:
            self.batch = None

    def replay(self, state: State) -> bool:
        """Send it the logged values. Returns False if it asks for other points, as other library versions may."""
        while (done := self.first + self.trials.count) < len(state["asked"]):
            if self.batch is None:
                return False
            rows = slice(done, done + len(self.batch.points))
            if not np.array_equal(self.batch.points, state["asked"][rows]):
                return False
            self.tell(state["tried"][rows], state["means"][rows])
        return True


@dataclass(frozen=True)
class FedSearch(Method):
    """A method for a black box with up to about 100 parameters, and hundreds of calls at each site.

    The server proposes points, and clients return values. The search takes quasi-Newton steps, hands their curvature to
    CMA-ES with a quadratic surrogate, and restarts. It detects noise by itself. The answer is a point that every client
    has evaluated. The method has no settings.

    Example:
        result = ff.run(ff.BlackBox(objectives, x0, bounds=(0, 10)), ff.FedSearch(), max_calls=600)
    """

    needs: ClassVar[Needs] = Needs(black_box=True, every_client=True, every_reply=True)

    def start(self, state: State, server: Server) -> State:
        """`asked`, `tried` and `means` are for replaying. The fields of a `CallLog` are for the user."""
        if state["x"].size > _MOST_PARAMETERS:
            raise SettingError(
                "x0",
                f"has {state['x'].size:,} parameters, over FedSearch's limit of {_MOST_PARAMETERS:,}. Use FedRZO.",
            )
        no_rows = np.empty((0, state["x"].size))
        key = int(server.generator("search").integers(2**63))
        calls = CallLog.empty(state["x"].size, server.clients)._asdict()
        beginning = {"origin": state["x"], "key": key, "first": 0, "follows_cma": True}
        for_replay = {"asked": no_rows, "tried": no_rows, "means": np.empty(0)}
        return state | calls | beginning | for_replay

    def calls_ahead(self, state: State) -> int | None:
        return state.get("calls_ahead")

    def _search(self, state: State, server: Server) -> tuple[_Search, State]:
        """The search that belongs to this state: the cached one, or else one rebuilt from the log."""
        cached = server.cache.get("search")
        if cached and cached.log is state["means"] and cached.first == state["first"]:
            return cached, state
        search = _Search(state, server)
        if not search.replay(state):
            server.warn(
                "The search cannot be replayed under these library versions, so it starts anew from its best point."
            )
            state = state | {"origin": state["x"], "first": len(state["asked"])}
            search = _Search(state, server)
        server.cache["search"] = search
        return search, state

    def round(self, state: State, server: Server) -> State:
        search, state = self._search(state, server)
        search.log = state["means"]
        if search.batch is None:
            raise Stop("exhausted")
        asked, samples = search.batch
        points, inside = _within_sets(asked, search.trials.region, server)
        if not inside.any() and not len(state["points"]) and len(state["asked"]) > _MOST_OUTSIDE:
            raise RunFailed("No point was found whose integers keep to every client's constraints. Give one as x0.")
        means = np.full(len(points), np.inf)
        new = CallLog.empty(asked.shape[1], server.clients)
        if inside.any():
            new, means[inside] = _evaluate(points[inside], samples[inside], server)
        log = CallLog.of(state).with_rows(new)
        # A search whose start breaks a limit first minimises the violation, and then begins anew.
        repairing = state.get("repairing", False) or ("costs" not in state and new.violations[new.complete].any())
        if repairing:
            means[inside] = np.where(new.complete, new.violations, np.inf)
        elif new.violations.any():
            means[inside] = penalised_means(means[inside], new, log, search.trials.best.value)
        # Until the new state is made, the search matches no state. An interruption here then leads to a replay.
        search.log = None
        search.tell(points, means)
        for_replay = {"asked": asked, "tried": points, "means": means}
        state = state | log._asdict() | {name: np.concatenate([state[name], rows]) for name, rows in for_replay.items()}
        state["calls_ahead"] = len(search.batch.points) * server.clients if search.batch else 0
        state["repairing"] = bool(repairing and means.min() > 0)
        search.log = state["means"]
        if repairing and not state["repairing"]:
            state |= log.answer_at(points[means.argmin()])
            state |= {"origin": state["x"], "first": len(state["asked"]), "calls_ahead": server.clients}
        elif np.isfinite(search.trials.best.value):
            _check_not_running_away(search.trials)
            answer = log.answer_at(state["tried"][search.first + search.trials.best.row])
            # Under noise the search may favour a point that breaks a limit.
            state |= answer if repairing or not answer["violation"] else {}
        record_answer(state, server)
        return state

    def finish(self, state: State, server: Server) -> State:
        if len(state["points"]) and (doubt := doubt_about(state, state["points"][0])):
            server.warn(doubt)
        return state

    def reply(self, state: State, request: Request, client: Client) -> tuple[State, Payload]:
        """Evaluate the points, and retry failed calls for as long as that tends to help.

        The client's state counts its `retries` so far, and how many of them `mended` a failure.
        """
        if request.kind == "project":
            return state, projection_reply(client, request.payload["x"])
        client = cast(SearchClient, client)
        points = request.payload["points"]
        samples = request.payload["samples"]
        values, limits = client.values(points, samples)
        retries = state.get("retries", 0)
        mended = state.get("mended", 0)
        for _ in range(_MOST_RETRIES):
            allowance = max(4 * (mended + 1) - retries, 0)
            again = np.flatnonzero(np.isnan(values))[:allowance]
            values[again], limits[again] = client.values(points[again], samples[again])
            retries = retries + len(again)
            mended = mended + int(np.isfinite(values[again]).sum())
        return {"retries": retries, "mended": mended}, calls_reply(values, limits)


def _within_sets(points: Array, region: Region, server: Server) -> tuple[Array, Array]:
    """Each point moved into the clients' sets, and whether it is still there once its integers are rounded."""
    allowed = np.ones(len(points), bool)
    if server.problem.offers.constraints:
        points = np.array([make_feasible(x, server) for x in points])
        if region.grain.any():
            points = region.x(region.of(points))
            allowed = np.array([np.abs(gaps_at(x, server)).max() < 1e-11 for x in points])
    return points, allowed


def _evaluate(points: Array, samples: Array, server: Server) -> tuple[CallLog, Array]:
    """The calls, and each point's mean. If a client failed, the mean is infinite, so that it cannot win."""
    replies = ask_all(server, "values", {"points": points, "samples": samples}, len(points))
    values, limits = calls_in(replies)
    log = CallLog(points, np.full(len(points), server.round + 1), values, np.ones(values.shape, np.int8), limits)
    return log, np.where(log.complete, replies.mean("values"), np.inf)


def _check_not_running_away(trials: Trials) -> None:
    region = trials.region
    if (abs(trials.best.point) > _RUNAWAY * (1 + abs(region.start)))[np.isinf(region.high - region.low)].any():
        raise RunFailed(
            "The cost keeps falling as the parameters run away, so it has no minimum. Check its sign, or add bounds."
        )
