"""FedRZO on directions that all clients share, so that an update is a few numbers (after Li et al. 2025)."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from frugalfed.core import checks
from frugalfed.core.declaration import Declaration
from frugalfed.core.messages import Request
from frugalfed.core.method import Client, Replicating, Server, SharedProblem
from frugalfed.core.needs import Needs
from frugalfed.core.types import Array, Payload, State
from frugalfed.kernels import routines
from frugalfed.methods.local import DIRECTIONS, Estimator, zeroth_order_steps
from frugalfed.methods.zeroth_order import SLOPE, ZerothOrderMethod, loss_entry

# Replaying a scalar costs a pass over the model, so even a huge model's log stops here.
_LONGEST_LOG = 2**16


@dataclass(frozen=True, kw_only=True)
class FedRZOScalar(Replicating, ZerothOrderMethod):
    """A zeroth-order method whose clients send one scalar for each step and direction, instead of a model.

    All parties draw the same directions, and each applies the scalars' mean to its own copy of the model. Directions
    are numbered from the start of the run. A model's `version` is the number of directions applied to it.

    Args:
        step_size: The size of a local step, or `auto` to have it found.
        local_steps: The number of steps that a client takes in a round. It can also be a list by round, whose last
            entry repeats, or a function of the round.
        batch_size: The number of rows in one step's minibatch.
        participation: The share of the clients that take part in a round.
        decay: The factor that multiplies a step size that you give, every `decay_every` rounds.
        decay_every: The number of rounds between two decays of the step size.
        radius: η, the distance between the two points of a difference.
        directions: The number of random directions that are averaged in one step.
        direction: `signs` draws a sign for each parameter. With `rank-one`, a linear layer's signs are an outer
            product, which is much faster.
    """

    needs: ClassVar[Needs] = Needs(no_constraints=True)
    runs_uncompiled: ClassVar[bool] = True
    reads_last_iterate: ClassVar[bool] = False

    local_steps: int | Sequence[int] | Callable[[int], int] = 5
    directions: int = 10
    direction: str = "rank-one"
    feasible: bool = field(default=False, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.whole("directions", self.directions)
        checks.one_of("direction", self.direction, ("signs", "rank-one"))

    def start(self, state: State, server: Server) -> State:
        key = int(server.generator("shared directions").integers(2**63))
        # `held` is the version that each client had when it last replied.
        return state | {"key": key, "version": 0, "log": np.empty(0, np.float32), "held": np.empty(0, np.int64)}

    def round(self, state: State, server: Server) -> State:
        x = state["x"]
        steps = self.steps_in(server.round)
        expect = {"scalars": np.zeros(steps * self.directions, np.float32), "informative": 0}
        replies = server.ask("train", {"step": server.step_size, "steps": steps}, expect=expect, copy_of=state)
        self.warn_if_flat(replies, server)
        scalars = replies.mean("scalars")
        held = np.append(state["held"], np.zeros(server.clients - len(state["held"]), np.int64))
        held[replies.clients] = state["version"]
        version = state["version"] + scalars.size
        # Further back than this, the model itself is fewer bytes, or no client needs it.
        log_length = min(x.nbytes // scalars.itemsize, _LONGEST_LOG, version - held.min())
        log = np.append(state["log"], scalars)[-log_length:]
        x = self._applied(x, state["key"], state["version"], scalars, server.problem)
        state = self.noting_failures(state, replies, server)
        return state | {"x": x, "version": version, "log": log, "held": held}

    def reply(self, state: State, request: Request, client: Client) -> tuple[State, Payload]:
        work = request.payload
        x = state["x"]
        if request.kind == "slope":
            return state, self.slope_reply(client, x)
        client.share_directions(state["key"])
        first = state["version"] // self.directions
        estimator = Estimator(self.radius, int(self.directions), DIRECTIONS[self.direction])
        steps = range(first, first + work["steps"])
        _, loss, informative, differences = zeroth_order_steps(client, x, steps, work["step"], 0.0, estimator)
        # A step is −γ (n/η²) mean(d v), and v is η/√n times its signs.
        scalars = -work["step"] * math.sqrt(client.size_of(x)) / (self.radius * self.directions) * differences
        # A cohort's differences have one more axis, for its clients.
        scalars = scalars.astype(np.float32).reshape(*scalars.shape[:-2], -1)
        return state, {"scalars": scalars, "informative": informative} | loss_entry(loss)

    def fits_cohort(self, request: Request) -> bool:
        return request.kind == "train"

    def declare(self, round: int, size: int) -> Declaration:
        steps = self.steps_in(round)
        return Declaration(
            kind="train",
            request={"step": 0.0, "steps": steps},
            reply={"scalars": np.zeros(steps * self.directions, np.float32), "informative": 1},
            released="scalars",
            steps=steps,
            # A scalar multiplies a direction of signs.
            gain=math.sqrt(size),
        )

    def model_update(self, state: State, client: int | None) -> Payload:
        return _update(state, client, _crc(state["x"]))

    def model_updates(self, state: State, clients: Sequence[int]) -> list[Payload]:
        if type(self).model_update is not FedRZOScalar.model_update:
            return super().model_updates(state, clients)
        crc = _crc(state["x"])
        return [_update(state, client, crc) for client in clients]

    def reaches(self, copy: State, update: Payload) -> bool:
        return "x" in update or 0 <= update["version"] - copy.get("version", 0) <= len(update["log"])

    def catch_up(self, copy: State, update: Payload, problem: SharedProblem) -> State | None:
        if not self.reaches(copy, update):
            return None
        x = update.get("x")
        if x is None:
            log = update["log"]
            version = copy.get("version", 0)
            missed = update["version"] - version
            x = self._applied(copy["x"], update["key"], version, log[len(log) - missed :], problem)
        if _crc(x) != update["crc"]:
            return None
        return {"x": x, "key": update["key"], "version": update["version"]}

    def _applied(self, x: Array, key: int, version: int, scalars: Array, problem: SharedProblem) -> Array:
        """The model after these scalars. Under bounds, it is clipped after each step's directions."""
        if problem.stores_scalar_log:
            return np.append(x, scalars)
        if self.direction == "rank-one" and problem.blocks is not None:
            by_step = scalars.reshape(-1, self.directions)
            return routines(problem.compiled).replay_rank_one(x, problem.blocks, key, 0, version, by_step)
        at_once = self.directions if problem.bounded else max(scalars.size, 1)
        for done in range(0, scalars.size, at_once):
            x = problem.clip(routines(problem.compiled).replay(x, key, version + done, scalars[done : done + at_once]))
        return x

    def first_step(self, state: State, server: Server) -> float:
        slopes = server.ask("slope", {}, expect=SLOPE, copy_of=state)
        step = self.step_for_slope(slopes, state["x"].size, server)
        return step * math.sqrt(self.directions)


def _update(state: State, client: int | None, crc: int) -> Payload:
    """The scalars that a client has missed, if the log still has them, or else the model."""
    update = {"key": state["key"], "version": state["version"], "crc": crc}
    if client is not None:
        client_version = state["held"][client] if client < len(state["held"]) else 0
        missed = state["version"] - client_version
        if missed <= len(state["log"]):
            return update | {"log": state["log"][len(state["log"]) - missed :]}
    return update | {"x": state["x"]}


def _crc(x: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(x).data)
