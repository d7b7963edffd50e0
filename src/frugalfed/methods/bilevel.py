"""FedRZObl: bilevel and minimax problems with no hypergradient and no Hessian."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, cast

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import Diverged, SettingError, Stop
from frugalfed.core.messages import Request
from frugalfed.core.method import BilevelClient, Client, Server
from frugalfed.core.needs import Needs
from frugalfed.core.types import Array, Payload, State
from frugalfed.methods.curvature import Curvature, curvature_reply, estimate_curvature
from frugalfed.methods.feasibility import projection_reply
from frugalfed.methods.local import Estimator, penalty_step, zeroth_order_steps
from frugalfed.methods.lower import LFD, LowerSolver, accelerated_reply, local_reply
from frugalfed.methods.zeroth_order import SLOPE, ZerothOrderMethod, loss_entry, mean_square_distance

# The most iterations that a lower level's condition number alone can call for.
_MOST_BY_CONDITION = 100
# The final solve is so many times as long as a round's.
_FINAL_EFFORT = 20


@dataclass(frozen=True, kw_only=True)
class FedRZOBilevel(ZerothOrderMethod):
    """A zeroth-order method for bilevel and minimax problems.

    Each round draws a direction v, and solves the lower level at x and at x + v. Clients then step along v, with both
    solutions frozen.

    Args:
        step_size: The size of a local step, or `auto` to have it found.
        local_steps: The number of steps that a client takes in a round. It can also be a list by round, whose last
            entry repeats, or a function of the round.
        batch_size: The number of rows in one step's minibatch.
        participation: The share of the clients that take part in a round.
        decay: The factor that multiplies a step size that you give, every `decay_every` rounds.
        decay_every: The number of rounds between two decays of the step size.
        radius: η, the distance between the two points of a difference.
        feasible: Whether the answer is moved into every client's constraint set.
        lower: The lower level's solver: `LFD()`, `LocalSGD()` or `FedAc()`.
        lower_iterations: The iterations of every solve. Left out, they grow with the rounds.
        lower_floor: The fewest iterations. Left out, it follows the lower level's condition number.
        lower_growth: A solve in round r with m clients has this times (r + 1)^⅔ / m iterations.
        warm_start: Whether a solve starts from the last one's answer.
        common_samples: Whether a round's two solves use the same draws.
        own_directions: Whether each step draws its own direction. Then v serves only for the change that comes through
            y. This is not in the paper. Left out, it is on for `WorstClass`.
    """

    needs: ClassVar[Needs] = Needs(lower_level=True)

    local_steps: int | Sequence[int] | Callable[[int], int] = 5
    lower: LowerSolver = field(default_factory=LFD)
    lower_iterations: int | None = None
    lower_floor: int | None = None
    lower_growth: float = 1.0
    warm_start: bool = True
    common_samples: bool = True
    own_directions: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.lower, LowerSolver):
            raise SettingError("lower", f"must be ff.LocalSGD(), ff.FedAc() or ff.LFD(), not {self.lower!r}.")
        for name in ("lower_iterations", "lower_floor"):
            if getattr(self, name) is not None:
                checks.whole(name, getattr(self, name))
        checks.positive("lower_growth", self.lower_growth, or_zero=True)
        for name in ("warm_start", "common_samples"):
            checks.flag(name, getattr(self, name))
        checks.flag("own_directions", self.own_directions or False)

    def start(self, state: State, server: Server) -> State:
        state = self._with_curvature(super().start(state, server) | {"y0": state["y"]}, server)
        return state | {"y": self._solve(state, state["x"], server, effort=4)}

    def _with_curvature(self, state: State, server: Server) -> State:
        curvature = estimate_curvature(state["x"], state["y"], server)
        return state | curvature._asdict() | {"measured_at": state["x"], "measured_in": server.round}

    def _stale(self, state: State, server: Server) -> bool:
        """Whether the curvature was measured too long ago, or too far from here."""
        age = server.round - state["measured_in"]
        moved = np.abs(state["x"] - state["measured_at"]).max()
        return bool(age > max(state["measured_in"], 4) or moved > 0.5)

    def iterations(self, state: State, server: Server) -> int:
        """The number of iterations in one of this round's solves."""
        if self.lower_iterations:
            return self.lower_iterations
        condition = state["smoothness"] / (self.lower.mu or state["mu"])
        floor = self.lower_floor
        if not floor:
            by_condition = min(math.ceil(4 * condition), _MOST_BY_CONDITION)
            floor = max(by_condition, server.problem.bilevel_hints.lower_iterations)
        by_round = math.ceil(self.lower_growth * (server.round + 1) ** (2 / 3) / server.clients)
        return max(floor, by_round)

    def _solve(self, state: State, x: Array, server: Server, *, effort: int = 1, first: int = 0) -> Array:
        start = state["y" if self.warm_start else "y0"]
        curvature = Curvature(state["mu"], state["smoothness"])
        try:
            y = self.lower.solve(x, start, effort * self.iterations(state, server), curvature, server, first)
            if not np.abs(y).max() < 1e12 * (1 + np.abs(state["y0"]).max()):
                raise Diverged("")
        except Diverged:
            raise Diverged("the lower level diverged", self._lower_advice(curvature)) from None
        return y

    def _lower_advice(self, curvature: Curvature) -> str:
        if self.lower.step_size == "auto":
            return "Check that the lower level is strongly convex in y, or give its solver a small step_size."
        return f"Give the lower solver a smaller step_size, such as {1 / curvature.smoothness:.2g}, or 'auto'."

    def _differences(self, state: State, server: Server) -> Payload:
        """The shared direction and the two frozen solutions."""
        v = server.generator("direction").standard_normal(state["x"].size)
        v = (self.radius / np.linalg.norm(v) * v).astype(state["x"].dtype)
        first_sample = 0 if self.common_samples else self.iterations(state, server)
        y = self._solve(state, state["x"], server)
        y_plus = self._solve(state, state["x"] + v, server, first=first_sample)
        return {"v": v, "y": y, "y_plus": y_plus}

    def round(self, state: State, server: Server) -> State:
        if self._stale(state, server):
            state = self._with_curvature(state, server)
        hints = server.problem.bilevel_hints
        own_directions = hints.own_directions if self.own_directions is None else self.own_directions
        kind = "own directions" if own_directions else "upper"
        work = self.work(state["x"], server) | self._differences(state, server)
        replies = server.ask(kind, work, expect={"x": state["x"], "informative": 0})
        if server.diagnosing:
            server.record(delay=mean_square_distance(replies, state["x"]))
        x = self.average(replies, server)
        move = np.abs(x - state["x"]).max()
        if move > hints.largest_move:
            x = state["x"] + hints.largest_move / move * (x - state["x"])
        return self.stepped(state, x, replies, server) | {"y": work["y"]}

    def reply(self, state: State, request: Request, client: Client) -> tuple[State, Payload]:
        work = request.payload
        client = cast(BilevelClient, client)
        match request.kind:
            case "lower":
                return state, local_reply(client.lower(work["x"]), work)
            case "accelerated":
                return state, accelerated_reply(client.lower(work["x"]), work)
            case "upper":
                return state, self._steps_on_shared_direction(client, work)
            case "own directions":
                return state, self._steps_on_own_directions(client, work)
            case "curvature":
                return state, curvature_reply(client, client.lower(work["x"]), work["y"])
            case "upper loss":
                return state, {"losses": client.reported([client.upper_loss(work["x"], work["y"], work["effort"])])}
            case "slope":
                difference = float(np.nan_to_num(self._difference(client, work["x"], work, 0)[0]))
                return state, {"square": work["x"].size * (difference / self.radius) ** 2}
        return state, projection_reply(client, work["x"])

    def _difference(self, client: BilevelClient, x: Array, work: Payload, sample: int) -> tuple[float, float]:
        """The change in the upper loss from x to x + v, and the loss at x. A failed call gives NaN."""
        low = client.upper(x, work["y"], sample)
        if math.isnan(low):
            return low, low
        high = client.upper(x + work["v"], work["y_plus"], sample)
        return high - low, low

    def _steps_on_shared_direction(self, client: BilevelClient, work: Payload) -> Payload:
        x = work["x"]
        first_loss = math.nan
        informative = 0
        for sample in range(work["steps"]):
            difference, loss = self._difference(client, x, work, sample)
            if math.isnan(difference):
                difference = 0.0
            estimate = x.size / self.radius**2 * difference * work["v"]
            x = penalty_step(client, x, estimate, work["step"], work["pull"])
            if math.isnan(first_loss):
                first_loss = loss
            informative += difference != 0
        return {"x": x, "informative": informative} | loss_entry(first_loss)

    def _steps_on_own_directions(self, client: BilevelClient, work: Payload) -> Payload:
        x = work["x"]
        steps = work["steps"]
        through_y = client.upper_loss(x, work["y_plus"], 1) - client.upper_loss(x, work["y"], 1)
        shift = 0.0 if math.isnan(through_y) else steps * work["step"] * x.size / self.radius**2 * through_y
        x, loss, informative, _ = zeroth_order_steps(
            client.given(work["y"]), x, range(steps), work["step"], work["pull"], Estimator(self.radius)
        )
        return {"x": x - shift * work["v"], "informative": informative + (shift != 0)} | loss_entry(loss)

    def first_step(self, state: State, server: Server) -> float:
        slopes = server.ask("slope", {"x": state["x"]} | self._differences(state, server), expect=SLOPE)
        step = self.step_for_slope(slopes, state["x"].size, server)
        return max(step, server.problem.bilevel_hints.least_first_step / self.steps_in(server.round))

    def measure(self, state: State, points: Sequence[Array], server: Server, effort: int) -> list[float]:
        losses = []
        for x in self.as_answers(points, server):
            moved = np.abs(x - state["measured_at"]).max() > 0.5
            near = self._with_curvature(state | {"x": x}, server) if moved else state
            work = {"x": x, "y": self._solve(near, x, server, effort=4), "effort": effort}
            replies = server.ask("upper loss", work, expect={"losses": np.zeros(1)})
            losses.append(float(replies.mean("losses")[0]))
        return losses

    def finish(self, state: State, server: Server) -> State:
        """Solve for y at the final x. The solve is long and its step falls, which leaves the least noise and drift."""
        state = super().finish(state, server)
        try:
            state = self._with_curvature(state, server)
            exchanges = _FINAL_EFFORT * self.iterations(state, server) // 2
            careful = replace(self, lower=LFD(step_size=self.lower.step_size, mu=self.lower.mu, exchanges=exchanges))
            return state | {"y": careful._solve(state, state["x"], server, effort=_FINAL_EFFORT)}
        except Stop:
            server.warn("There was no time or call left for the final solve, so y is that of the last round.")
            return state
