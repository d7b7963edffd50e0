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
from frugalfed.methods.search.trials import Batch, Found, Trials

_MOST_RETRIES, _MOST_OUTSIDE = 2, 1000


class _Search:
    """A search in progress. It cannot be saved, but sending it the log's values again makes it anew."""

    def __init__(self, state: State, server: Server) -> None:
        # It loads SciPy, which a device that only names this method must not.
        from frugalfed.methods.search.strategy import search

        self.first = state["first"]
        self.trials = Trials(Region(server.problem.space, state["origin"]), generator(state["key"], self.first))
        self._stages = search(self.trials)
        self.batch: Batch | None = next(self._stages)
        self.log = None

    def tell(self, points: Array, means: Array) -> None:
        try:
            self.batch = self._stages.send(Found(points, means))
        except StopIteration:
            self.batch = None

    def replay(self, state: State) -> bool:
        """Whether it asks for the points in the log. Under other versions of its libraries it may not."""
        while (done := self.first + self.trials.count) < len(state["asked"]):
            rows = slice(done, done + len(self.batch.points)) if self.batch else None
            if not (self.batch and np.array_equal(self.batch.points, state["asked"][rows])):
                return False
            self.tell(state["tried"][rows], state["means"][rows])
        return True


@dataclass(frozen=True)
class FedSearch(Method):
    """For a black box with up to about 100 costly parameters. The server proposes points, and clients return values.

    It takes quasi-Newton steps, hands their curvature to CMA-ES with a quadratic surrogate, and restarts. It notices
    noise. The answer is a point that every client has evaluated. It has no settings.

    Example:
        result = ff.run(ff.BlackBox(objectives, x0, bounds=(0, 10)), ff.FedSearch(), max_calls=600)
    """

    needs: ClassVar[Needs] = Needs(black_box=True, every_client=True, every_reply=True)

    def start(self, state: State, server: Server) -> State:
        """`asked`, `tried` and `means` are for replaying. `points`, `values` and `rounds` log the calls."""
        rows, key = np.empty((0, state["x"].size)), int(server.generator("search").integers(2**63))
        log = {"points": rows, "values": np.empty((0, server.clients)), "rounds": np.empty(0, np.int64)}
        return (
            state
            | log
            | {"origin": state["x"], "key": key, "first": 0, "asked": rows, "tried": rows, "means": np.empty(0)}
        )

    def _search(self, state: State, server: Server) -> tuple[_Search, State]:
        if (found := server.cache.get("search")) and found.log is state["means"]:
            return found, state
        if not (found := _Search(state, server)).replay(state):
            server.warn(
                "The search cannot be replayed under these library versions, so it starts anew from its best point."
            )
            found = _Search(state := state | {"origin": state["x"], "first": len(state["asked"])}, server)
        server.cache["search"] = found
        return found, state

    def round(self, state: State, server: Server) -> State:
        search, state = self._search(state, server)
        search.log = state["means"]
        if search.batch is None:
            raise Stop("exhausted")
        asked, samples = search.batch
        points, allowed = _within_sets(asked, search.trials.region, server)
        means, values = np.full(len(points), np.inf), np.empty((0, server.clients))
        if allowed.any():
            means[allowed], values = _evaluated(points[allowed], samples[allowed], server)
        elif not len(state["points"]) and len(state["asked"]) > _MOST_OUTSIDE:
            raise RunFailed("No point was found whose integers keep to every client's constraints. Give one as x0.")
        search.log = None
        search.tell(points, means)
        new = {"asked": asked, "tried": points, "means": means, "points": points[allowed], "values": values}
        new["rounds"] = np.full(len(values), server.round + 1)
        state = state | {name: np.concatenate([state[name], rows]) for name, rows in new.items()}
        search.log = state["means"]
        if np.isfinite(search.trials.best.value):
            state = _answering(state, state["tried"][search.first + search.trials.best.row])
            server.record(loss=float(state["costs"].mean()))
        return state

    def reply(self, state: State, request: Request, client: Client) -> tuple[State, Payload]:
        """A failed call is made again for as long as that tends to help: `mended` of the `retries` so far did."""
        if request.kind == "project":
            return state, projection_reply(client, request.payload["x"])
        points, samples, client = request.payload["points"], request.payload["samples"], cast(SearchClient, client)
        values, retries, mended = client.values(points, samples), state.get("retries", 0), state.get("mended", 0)
        for _ in range(_MOST_RETRIES):
            again = np.flatnonzero(np.isnan(values))[: max(4 * (mended + 1) - retries, 0)]
            values[again] = client.values(points[again], samples[again])
            retries, mended = retries + len(again), mended + int(np.isfinite(values[again]).sum())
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


def _evaluated(points: Array, samples: Array, server: Server) -> tuple[Array, Array]:
    """Each point's mean, and each client's value. Without one client's, a point must not look better."""
    expect = {"values": np.zeros(len(points)), "failed": np.zeros(len(points), bool)}
    replies = server.ask("values", {"points": points, "samples": samples}, expect=expect, everyone=True)
    if len(replies.clients) < server.clients:
        raise NoReplies
    failed = np.transpose(replies.each("failed"))
    return np.where(failed.any(axis=1), np.inf, replies.mean("values")), np.where(
        failed, np.nan, np.transpose(replies.each("values"))
    )


def _answering(state: State, x: Array) -> State:
    """The costs are means over every time that the point was evaluated."""
    rows = np.flatnonzero(state["points"][:, 0] == x[0])
    values = state["values"][rows[(state["points"][rows] == x).all(axis=1)]]
    return state | {"x": x.copy(), "costs": values[np.isfinite(values).all(axis=1)].mean(axis=0)}
