"""FedRZOnn: federated, randomised, zeroth-order training (Qiu, Shanbhag and Yousefian 2023)."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from frugalfed.core import checks
from frugalfed.core.declaration import Declaration
from frugalfed.core.messages import Request
from frugalfed.core.method import Client, Server
from frugalfed.core.types import Array, Metrics, Payload, State
from frugalfed.methods.feasibility import projection_reply
from frugalfed.methods.local import DIRECTIONS, Estimator, zeroth_order_steps
from frugalfed.methods.zeroth_order import SLOPE, ZerothOrderMethod, loss_entry


@dataclass(frozen=True, kw_only=True)
class FedRZO(ZerothOrderMethod):
    """A method that needs no gradients: clients step along differences of values, and the server averages.

    The defaults are the form in the paper (Qiu, Shanbhag and Yousefian 2023).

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
        directions: The number of random directions that are averaged in one step.
        direction: `sphere` to draw directions uniformly, or `signs` for directions whose entries differ only in sign.
            With `rank-one`, a linear layer's signs are an outer product, which makes several directions cheap.
        difference: `forward` to compare x + v with x, or `central` to compare it with x − v.
        output: `last` for the last iterate, or `random` for one drawn uniformly from all steps. The paper's analysis
            is about `random`.
        diagnostic_samples: The number of draws that a client makes for one estimate of stationarity.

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
        checks.one_of("direction", self.direction, DIRECTIONS)
        checks.one_of("difference", self.difference, ("forward", "central"))
        checks.one_of("output", self.output, ("last", "random"))
        checks.whole("diagnostic_samples", self.diagnostic_samples, 2)

    @cached_property
    def estimator(self) -> Estimator:
        return Estimator(self.radius, int(self.directions), DIRECTIONS[self.direction], self.difference == "central")

    def round(self, state: State, server: Server) -> State:
        work = self.work(state["x"], server)
        if self.output == "random":
            # Reservoir sampling picks one of all the steps so far, so that their total need not be known.
            state = state | {"steps": state.get("steps", 0) + work["steps"]}
            drawn = int(server.generator("output").integers(state["steps"]))
            if drawn < work["steps"]:
                work["pause"] = drawn
        expect = {"x": state["x"], "informative": 0}
        if "pause" in work:
            expect["paused"] = state["x"]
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
        return state, self._train(client, work)

    def _train(self, client: Client, work: Payload) -> Payload:
        """A round's local steps. With a "pause", the iterate after that many steps is sent too."""
        x = work["x"]
        rule = (work["step"], work["pull"], self.estimator)
        at_pause: Payload = {}
        if "pause" in work:
            x, loss, _, _ = zeroth_order_steps(client, x, range(work["pause"]), *rule)
            at_pause["paused"] = x
            if work["pause"]:
                at_pause |= loss_entry(loss)
        x, loss, informative, _ = zeroth_order_steps(client, x, range(work.get("pause", 0), work["steps"]), *rule)
        return {"x": x, "informative": informative} | loss_entry(loss) | at_pause

    def declare(self, round: int, size: int) -> Declaration | None:
        if self.output != "last":
            return None
        x = np.zeros(size, np.float32)
        steps = self.steps_in(round)
        request = {"x": x, "step": 0.0, "pull": 0.0, "steps": steps}
        return Declaration(kind="train", request=request, reply={"x": x, "informative": 1}, released="x", steps=steps)

    def fits_cohort(self, request: Request) -> bool:
        return request.kind == "train" and "pause" not in request.payload

    def first_step(self, state: State, server: Server) -> float:
        return self.step_for_slope(server.ask("slope", {"x": state["x"]}, expect=SLOPE), state["x"].size, server)

    def diagnose(self, state: State, server: Server) -> Metrics:
        x = state["x"]
        replies = server.ask("stationarity", {"x": x}, expect={"first": x, "second": x}, everyone=True)
        # Two independent estimates: their product has no upward bias from noise, as a square would.
        square = float(replies.mean("first") @ replies.mean("second"))
        return {"stationarity": math.sqrt(max(square, 0))}

    def _two_gradients(self, client: Client, x: Array) -> Payload:
        """Two independent estimates of the penalised gradient at x."""
        count = self.diagnostic_samples // 2
        penalty = (x - client.project(x)) / self.radius
        return {
            name: penalty + sum(self.estimator(client, x, first + sample)[0] for sample in range(count)) / count
            for name, first in (("first", 0), ("second", count))
        }

    def finish(self, state: State, server: Server) -> State:
        return super().finish(state | {"x": state.get("drawn", state["x"])}, server)
