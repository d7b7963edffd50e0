"""FedSearch as a method: a round is one batch of points, and the state is the log of all of them."""

from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np

from frugalfed.core.errors import NoReplies, RunFailed, Stop
from frugalfed.core.messages import Request
from frugalfed.core.method import Client, Method, SearchClient, Server
from frugalfed.core.needs import Needs
from frugalfed.core.seeds import generator
from frugalfed.core.types import Array, Payload, State
from frugalfed.methods.feasibility import gaps_at, make_feasible, projection_reply
from frugalfed.methods.search.region import Region
from frugalfed.methods.search.trials import Batch, Evaluated, Trials

_MOST_RETRIES = 2
# The search gives up if more points than this have all been outside the clients' sets.
_MOST_OUTSIDE = 1000


class _Search:
    """A search in progress. It cannot be saved, but it can be rebuilt by replaying the logged values."""

    def __init__(self, state: State, server: Server) -> None:
        # Imported late, so that a device that only names this method does not load SciPy.
        from frugalfed.methods.search.strategy import search

        # The row of the log at which this search began.
        self.first = state["first"]
        self.trials = Trials(Region(server.problem.space, state["origin"]), generator(state["key"], self.first))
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
    """A method for a black box with up to about 100 parameters, whose calls are costly.

    The server proposes points, and clients return values. The search takes quasi-Newton steps, hands their curvature to
    CMA-ES with a quadratic surrogate, and restarts. It detects noise by itself. The answer is a point that every client
    has evaluated. The method has no settings.

    Example:
        result = ff.run(ff.BlackBox(objectives, x0, bounds=(0, 10)), ff.FedSearch(), max_calls=600)
    """

    needs: ClassVar[Needs] = Needs(black_box=True, every_client=True, every_reply=True)

    def start(self, state: State, server: Server) -> State:
        """`asked`, `tried` and `means` are for replaying. `points`, `values` and `rounds` log the calls."""
        no_rows = np.empty((0, state["x"].size))
        key = int(server.generator("search").integers(2**63))
        calls = {"points": no_rows, "values": np.empty((0, server.clients)), "rounds": np.empty(0, np.int64)}
        beginning = {"origin": state["x"], "key": key, "first": 0}
        for_replay = {"asked": no_rows, "tried": no_rows, "means": np.empty(0)}
        return state | calls | beginning | for_replay

    def _search(self, state: State, server: Server) -> tuple[_Search, State]:
        """The search that belongs to this state: the cached one, or else one rebuilt from the log."""
        cached = server.cache.get("search")
        if cached and cached.log is state["means"]:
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
        points, allowed = _within_sets(asked, search.trials.region, server)
        means = np.full(len(points), np.inf)
        values = np.empty((0, server.clients))
        if allowed.any():
            means[allowed], values = _evaluate(points[allowed], samples[allowed], server)
        elif not len(state["points"]) and len(state["asked"]) > _MOST_OUTSIDE:
            raise RunFailed("No point was found whose integers keep to every client's constraints. Give one as x0.")
        # Until the new state is made, the search matches no state. An interruption here then leads to a replay.
        search.log = None
        search.tell(points, means)
        new = {"asked": asked, "tried": points, "means": means, "points": points[allowed], "values": values}
        new["rounds"] = np.full(len(values), server.round + 1)
        state = state | {name: np.concatenate([state[name], rows]) for name, rows in new.items()}
        search.log = state["means"]
        if np.isfinite(search.trials.best.value):
            state = _with_answer(state, state["tried"][search.first + search.trials.best.row])
            server.record(loss=float(state["costs"].mean()))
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
        values = client.values(points, samples)
        retries = state.get("retries", 0)
        mended = state.get("mended", 0)
        for _ in range(_MOST_RETRIES):
            allowance = max(4 * (mended + 1) - retries, 0)
            again = np.flatnonzero(np.isnan(values))[:allowance]
            values[again] = client.values(points[again], samples[again])
            retries = retries + len(again)
            mended = mended + int(np.isfinite(values[again]).sum())
        return {"retries": retries, "mended": mended}, {"values": np.nan_to_num(values), "failed": np.isnan(values)}


def _within_sets(points: Array, region: Region, server: Server) -> tuple[Array, Array]:
    """Each point moved into the clients' sets, and whether it is still there once its integers are rounded."""
    allowed = np.ones(len(points), bool)
    if server.problem.offers.constraints:
        points = np.array([make_feasible(x, server) for x in points])
        if region.grain.any():
            points = region.x(region.of(points))
            allowed = np.array([np.abs(gaps_at(x, server)).max() < 1e-11 for x in points])
    return points, allowed


def _evaluate(points: Array, samples: Array, server: Server) -> tuple[Array, Array]:
    """Each point's mean, and each client's value. If a client failed, the mean is infinite, so that it cannot win."""
    expect = {"values": np.zeros(len(points)), "failed": np.zeros(len(points), bool)}
    replies = server.ask("values", {"points": points, "samples": samples}, expect=expect, everyone=True)
    if len(replies.clients) < server.clients:
        raise NoReplies
    failed = np.transpose(replies.each("failed"))
    means = np.where(failed.any(axis=1), np.inf, replies.mean("values"))
    values = np.where(failed, np.nan, np.transpose(replies.each("values")))
    return means, values


def _with_answer(state: State, x: Array) -> State:
    """The state with x as its answer. Each client's cost is its mean over all the evaluations of x."""
    rows = np.flatnonzero(state["points"][:, 0] == x[0])
    values = state["values"][rows[(state["points"][rows] == x).all(axis=1)]]
    return state | {"x": x.copy(), "costs": values[np.isfinite(values).all(axis=1)].mean(axis=0)}
