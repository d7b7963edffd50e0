"""FedAvg, and the two baselines that only change its local problem."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from frugalfed.core import checks
from frugalfed.core.declaration import Declaration
from frugalfed.core.messages import Request
from frugalfed.core.method import Client, Server
from frugalfed.core.needs import Needs
from frugalfed.core.types import Array, Payload, State
from frugalfed.methods.local import gradient_steps
from frugalfed.methods.settings import LocalMethod


@dataclass(frozen=True, kw_only=True)
class FedAvg(LocalMethod):
    """The basic federated method: clients run SGD, and the server takes their weighted mean (McMahan et al. 2017).

    Args:
        step_size: The size of a local step, or `auto` to have it found.
        local_steps: The number of steps that a client takes in a round. It can also be a list by round, whose last
            entry repeats, or a function of the round.
        batch_size: The number of rows in one step's minibatch.
        participation: The share of the clients that take part in a round.
        decay: The factor that multiplies a step size that you give, every `decay_every` rounds.
        decay_every: The number of rounds between two decays of the step size.

    Example:
        ff.run(problem, ff.FedAvg(local_steps=5, participation=0.2))
    """

    needs: ClassVar[Needs] = Needs(gradients=True, no_constraints=True)
    takes_head_start: ClassVar[bool] = True

    def round(self, state: State, server: Server) -> State:
        work = {"x": state["x"], "step": server.step_size, "steps": self.steps_in(server.round)}
        return {"x": server.ask("train", work, expect={"x": state["x"]}).mean("x")}

    def reply(self, state: State, request: Request, client: Client) -> tuple[State, Payload]:
        work = request.payload
        x, loss = self.train(client, work["x"], range(work["steps"]), work["step"])
        return state, {"x": x, "loss": loss}

    def train(self, client: Client, x: Array, steps: range, step: float) -> tuple[Array, float]:
        return gradient_steps(client, x, steps, step)

    def declare(self, round: int, size: int) -> Declaration:
        x = np.zeros(size, np.float32)
        steps = self.steps_in(round)
        request = {"x": x, "step": 0.0, "steps": steps}
        return Declaration(kind="train", request=request, reply={"x": x}, released="x", steps=steps)

    def fits_cohort(self, request: Request) -> bool:
        return request.kind == "train"


@dataclass(frozen=True, kw_only=True)
class FedProx(FedAvg):
    """FedAvg with mu/2 ‖w − w_server‖² added to each client's loss (Li et al. 2020).

    Args:
        step_size: The size of a local step, or `auto` to have it found.
        local_steps: The number of steps that a client takes in a round. It can also be a list by round, whose last
            entry repeats, or a function of the round.
        batch_size: The number of rows in one step's minibatch.
        participation: The share of the clients that take part in a round.
        decay: The factor that multiplies a step size that you give, every `decay_every` rounds.
        decay_every: The number of rounds between two decays of the step size.
        mu: How hard a client is pulled toward the server's model.
    """

    mu: float = 0.1
    one_batch: ClassVar[bool] = False
    fits_cohort = FedAvg.fits_cohort

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive("mu", self.mu, or_zero=True)

    def train(self, client: Client, x: Array, steps: range, step: float) -> tuple[Array, float]:
        return gradient_steps(client, x, steps, step, proximal=self.mu, one_batch=self.one_batch)


@dataclass(frozen=True, kw_only=True)
class FedMSPP(FedProx):
    """FedProx in which a client takes all of a round's steps on one minibatch (Yuan and Li 2022).

    Args:
        step_size: The size of a local step, or `auto` to have it found.
        local_steps: The number of steps that a client takes in a round. It can also be a list by round, whose last
            entry repeats, or a function of the round.
        batch_size: The number of rows in one step's minibatch.
        participation: The share of the clients that take part in a round.
        decay: The factor that multiplies a step size that you give, every `decay_every` rounds.
        decay_every: The number of rounds between two decays of the step size.
        mu: How hard a client is pulled toward the server's model.
    """

    one_batch: ClassVar[bool] = True
    fits_cohort = FedAvg.fits_cohort

    def declare(self, round: int, size: int) -> Declaration:
        """Its steps share one minibatch, where privacy by row would draw one for each."""
        return replace(super().declare(round, size), steps=0)
