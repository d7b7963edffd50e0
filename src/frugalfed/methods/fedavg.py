"""FedAvg, and the two baselines that only change its local problem."""

from dataclasses import dataclass
from typing import ClassVar

from frugalfed.core import checks
from frugalfed.core.messages import Request
from frugalfed.core.method import Client, Server
from frugalfed.core.needs import Needs
from frugalfed.core.types import Array, Payload, State
from frugalfed.methods.local import gradient_steps
from frugalfed.methods.settings import LocalMethod


@dataclass(frozen=True, kw_only=True)
class FedAvg(LocalMethod):
    """Local SGD, then a weighted mean (McMahan et al. 2017).

    Args:
        step_size: A number, or `auto` to have it found.
        local_steps: A client's steps in a round: a number, a list by round (its last repeats), or a function of the
            round.
        batch_size: Rows in a step.
        participation: The share of the clients in a round.
        decay: Multiplies a step size that you give, every `decay_every` rounds.
        decay_every: See `decay`.

    Example:
        ff.run(problem, ff.FedAvg(local_steps=5, participation=0.2))
    """

    needs: ClassVar[Needs] = Needs(gradients=True, no_constraints=True)

    def round(self, state: State, server: Server) -> State:
        work = {"x": state["x"], "step": server.step_size, "steps": self.steps_in(server.round)}
        return {"x": server.ask("train", work, expect={"x": state["x"]}).mean("x")}

    def reply(self, state: State, request: Request, client: Client) -> tuple[State, Payload]:
        work = request.payload
        x, loss = self.train(client, work["x"], range(work["steps"]), work["step"])
        return state, {"x": x, "loss": loss}

    def train(self, client: Client, x: Array, steps: range, step: float) -> tuple[Array, float]:
        return gradient_steps(client, x, steps, step)


@dataclass(frozen=True, kw_only=True)
class FedProx(FedAvg):
    """FedAvg with mu/2 ‖w − w_server‖² added to each client's loss (Li et al. 2020).

    Args:
        step_size: As in `FedAvg`.
        local_steps: As in `FedAvg`.
        batch_size: As in `FedAvg`.
        participation: As in `FedAvg`.
        decay: As in `FedAvg`.
        decay_every: As in `FedAvg`.
        mu: How hard a client is pulled toward the server's model.
    """

    mu: float = 0.1
    one_batch: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.positive("mu", self.mu, or_zero=True)

    def train(self, client: Client, x: Array, steps: range, step: float) -> tuple[Array, float]:
        return gradient_steps(client, x, steps, step, proximal=self.mu, one_batch=self.one_batch)


@dataclass(frozen=True, kw_only=True)
class FedMSPP(FedProx):
    """FedProx's local problem on one minibatch a round (Yuan and Li 2022).

    Args:
        step_size: As in `FedAvg`.
        local_steps: As in `FedAvg`.
        batch_size: As in `FedAvg`.
        participation: As in `FedAvg`.
        decay: As in `FedAvg`.
        decay_every: As in `FedAvg`.
        mu: As in `FedProx`.
    """

    one_batch: ClassVar[bool] = True
