"""FedRZOnn: federated, randomised, zeroth-order training (Qiu, Shanbhag and Yousefian 2023)."""

import math
from dataclasses import dataclass
from functools import cached_property

from frugalfed.core import checks
from frugalfed.core.messages import Request
from frugalfed.core.method import Client, Server
from frugalfed.core.types import Array, Metrics, Payload, State
from frugalfed.methods.feasibility import projection_reply
from frugalfed.methods.local import Estimator, zeroth_order_steps
from frugalfed.methods.zeroth_order import SLOPE, ZerothOrderMethod, loss_entry


@dataclass(frozen=True, kw_only=True)
class FedRZO(ZerothOrderMethod):
    """Clients step along differences of values, and the server averages. The defaults are the paper's form.

    Args:
        step_size: As in `FedAvg`.
        local_steps: As in `FedAvg`.
        batch_size: As in `FedAvg`.
        participation: As in `FedAvg`.
        decay: As in `FedAvg`.
        decay_every: As in `FedAvg`.
        radius: η, the distance between the two points of a difference.
        feasible: Whether the answer is moved into every client's constraint set.
        directions: Directions averaged in a step.
        direction: `sphere` or `signs`.
        difference: `forward` or `central`.
        output: `last`, or `random` for an iterate drawn uniformly from all steps, which the analysis is about.
        diagnostic_samples: A client's draws for one estimate of stationarity.

    Example:
        ff.run(ff.BlackBox(objectives, x0), ff.FedRZO(), max_calls=20_000)
    """

    directions: int = 1
    direction: str = "sphere"
    difference: str = "forward"
    output: str = "last"
    diagnostic_samples: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.whole("directions", self.directions)
        checks.one_of("direction", self.direction, ("sphere", "signs"))
        checks.one_of("difference", self.difference, ("forward", "central"))
        checks.one_of("output", self.output, ("last", "random"))
        checks.whole("diagnostic_samples", self.diagnostic_samples, 2)

    @cached_property
    def estimator(self) -> Estimator:
        return Estimator(self.radius, int(self.directions), self.direction == "signs", self.difference == "central")

    def round(self, state: State, server: Server) -> State:
        work = self.work(state["x"], server)
        if self.output == "random":
            # A reservoir of one over all steps so far, so that the total need not be known.
            state = state | {"steps": state.get("steps", 0) + work["steps"]}
            drawn = int(server.generator("output").integers(state["steps"]))
            if drawn < work["steps"]:
                work["pause"] = drawn
        expect = {"x": state["x"], "informative": 0} | ({"paused": state["x"]} if "pause" in work else {})
        replies = server.ask("train", work, expect=expect)
        if "pause" in work:
            state = state | {"drawn": server.problem.clip(replies.mean("paused"))}
        return self.stepped(state, self.average(replies, server), replies, server)

    def reply(self, state: State, request: Request, client: Client) -> tuple[State, Payload]:
        work = request.payload
        if request.kind == "project":
            return state, projection_reply(client, work["x"])
        if request.kind == "slope":
            return state, self.slope_reply(client, work["x"])
        if request.kind == "stationarity":
            return state, self._two_gradients(client, work["x"])
        x, rule, reply = work["x"], (work["step"], work["pull"], self.estimator), {}
        if "pause" in work:
            x, loss, _, _ = zeroth_order_steps(client, x, range(work["pause"]), *rule)
            reply = {"paused": x} | (loss_entry(loss) if work["pause"] else {})
        x, loss, informative, _ = zeroth_order_steps(client, x, range(work.get("pause", 0), work["steps"]), *rule)
        return state, {"x": x, "informative": informative} | loss_entry(loss) | reply

    def first_step(self, state: State, server: Server) -> float:
        return self.step_for_slope(server.ask("slope", {"x": state["x"]}, expect=SLOPE), state["x"].size, server)

    def diagnose(self, state: State, server: Server) -> Metrics:
        x = state["x"]
        replies = server.ask("stationarity", {"x": x}, expect={"first": x, "second": x}, everyone=True)
        # Two independent estimates: their product has no upward bias from noise, as a square would.
        square = float(replies.mean("first") @ replies.mean("second"))
        return {"stationarity": math.sqrt(max(square, 0))}

    def _two_gradients(self, client: Client, x: Array) -> Payload:
        count = self.diagnostic_samples // 2
        penalty = (x - client.project(x)) / self.radius
        return {
            name: penalty + sum(self.estimator(client, x, first + sample)[0] for sample in range(count)) / count
            for name, first in (("first", 0), ("second", count))
        }

    def finish(self, state: State, server: Server) -> State:
        return super().finish(state | {"x": state.get("drawn", state["x"])}, server)
