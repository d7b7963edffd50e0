"""What FedRZO's single-level and bilevel forms share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.method import Client, Replies, Server
from frugalfed.core.types import Array, Payload, State
from frugalfed.methods.feasibility import make_feasible
from frugalfed.methods.local import Estimator
from frugalfed.methods.settings import LocalMethod

# What the server expects in the reply to a "slope" request.
SLOPE = {"square": 0.0}


@dataclass(frozen=True, kw_only=True)
class ZerothOrderMethod(LocalMethod):
    """The base of the methods that train from values alone.

    `radius` is the smoothing radius η. With `feasible`, the answer is moved into every client's constraint set.
    """

    radius: float = 0.01
    feasible: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive("radius", self.radius)
        checks.flag("feasible", self.feasible)

    def start(self, state: State, server: Server) -> State:
        if server.problem.offers.constraints and self.step_size != "auto" and float(self.step_size) > 2 * self.radius:
            raise SettingError(
                "step_size",
                f"is {self.step_size}, and with constraints the penalty step can diverge above twice the radius "
                f"({2 * self.radius:g}). Use a step of at most {self.radius:g}, a larger radius, or 'auto'.",
            )
        return state | {"x0": state["x"]} if server.problem.bounded else state

    def work(self, x: Array, server: Server) -> Payload:
        """The payload that asks a client for a round of local steps from x."""
        # The automatic step is γ = η on an objective multiplied by step / η.
        pull = 1.0 if self.step_size == "auto" else server.step_size / self.radius
        return {"x": x, "step": server.step_size, "pull": pull, "steps": self.steps_in(server.round)}

    def average(self, replies: Replies, server: Server) -> Array:
        x = server.problem.clip(replies.mean("x"))
        self.warn_if_flat(replies, server)
        if server.diagnosing:
            server.record(consensus_error=mean_square_distance(replies, x))
        return x

    def noting_failures(self, state: State, replies: Replies, server: Server) -> State:
        """The state with a record of failed calls.

        "sound" is the last point at which every client had a value. "has_holes" is set once some client has had no
        value in a whole round.
        """
        if not (server.problem.offers.black_box or server.problem.offers.lower_level):
            return state
        if _some_client_failed(replies):
            return state | {"has_holes": True}
        return state | {"sound": state["x"]} if server.problem.offers.black_box else state

    def stepped(self, state: State, x: Array, replies: Replies, server: Server) -> State:
        """The next state, at x. If some client had no value in this round, it is at the last sound point instead."""
        state = self.noting_failures(state, replies, server)
        if _some_client_failed(replies):
            x = state.get("sound", x)
        return state | {"x": x}

    def warn_if_flat(self, replies: Replies, server: Server) -> None:
        if not any(replies.each("informative")) and replies.each("loss"):
            server.warn(
                f"Every difference in round {server.round + 1} was zero. Either the objective is flat here, or the "
                f"radius ({self.radius:g}) is too small for its precision; try a larger radius.",
                topic="flat",
            )

    def slope_reply(self, client: Client, x: Array) -> Payload:
        """The gradient's squared length. One direction's estimate is √n times as long as the gradient."""
        estimates = [Estimator(self.radius)(client, x, sample)[0] for sample in range(3)]
        return {"square": float(np.square(estimates, dtype=np.float64).mean())}

    def step_for_slope(self, slopes: Replies, size: int, server: Server) -> float:
        """The step at which one round's random walk covers a third of a unit."""
        square = slopes.mean("square")
        return 0.3 / (math.sqrt(square) * math.sqrt(size * self.steps_in(server.round))) if square > 0 else 1e-3

    def measure(self, state: State, points: Sequence[Array], server: Server, effort: int) -> list[float]:
        return super().measure(state, self.as_answers(points, server), server, effort)

    def as_answers(self, points: Sequence[Array], server: Server) -> Sequence[Array]:
        """The points, moved into the clients' sets. A lower loss outside them would hide real progress."""
        return [make_feasible(x, server) for x in points] if server.problem.offers.constraints else points

    def finish(self, state: State, server: Server) -> State:
        if state.get("has_holes"):
            state = state | {"x": state.get("sound", state["x"])}
        if server.round >= 10 and 0 < np.abs(state["x"] - state.get("x0", state["x"])).max() < self.radius:
            server.warn(
                f"The answer is nearer to the start than the radius ({self.radius:g}), so it may be rough. The radius "
                "is in units of the scale, which is the bounds' widths unless you give one."
            )
        if self.feasible and server.problem.offers.constraints:
            return state | {"x": make_feasible(state["x"], server)}
        return state


def _some_client_failed(replies: Replies) -> bool:
    """Whether a reply has no loss, which means that its client had no value in the whole round."""
    return len(replies.each("loss")) < len(replies.clients)


def mean_square_distance(replies: Replies, point: Array) -> float:
    return float(np.mean([np.square(x - point, dtype=np.float64).sum() for x in replies.each("x")]))


def loss_entry(loss: float) -> Payload:
    """A reply's "loss" entry. It is left out if the loss is NaN, since a reply with NaN in it is dropped whole."""
    return {} if not isinstance(loss, np.ndarray) and math.isnan(loss) else {"loss": loss}
