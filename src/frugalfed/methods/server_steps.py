"""FedAvg whose server treats the clients' mean change as a gradient, and takes a step of its own."""

from dataclasses import dataclass

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.method import Server
from frugalfed.core.types import State
from frugalfed.methods.fedavg import FedAvg


def _check_decay(name: str, value: float) -> None:
    if not (checks.is_number(value) and 0 <= value < 1):
        raise SettingError(name, f"must be from 0 up to, but not, 1, and is {value!r}.")


@dataclass(frozen=True, kw_only=True)
class FedAvgM(FedAvg):
    """FedAvg with momentum at the server (Hsu et al. 2019).

    With Δ the clients' mean change to the model, the server sets v ← βv + Δ and then x ← x + ηv.

    Args:
        step_size: The size of a local step, or `auto` to have it found.
        local_steps: The number of steps that a client takes in a round. It can also be a list by round, whose last
            entry repeats, or a function of the round.
        batch_size: The number of rows in one step's minibatch.
        participation: The share of the clients that take part in a round.
        decay: The factor that multiplies a step size that you give, every `decay_every` rounds.
        decay_every: The number of rounds between two decays of the step size.
        momentum: β, the share of the server's velocity that carries over to the next round.
        server_step: η, the size of the server's step.
    """

    momentum: float = 0.9
    server_step: float = 1.0
    fits_cohort = FedAvg.fits_cohort

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_decay("momentum", self.momentum)
        checks.positive("server_step", self.server_step)

    def round(self, state: State, server: Server) -> State:
        change = super().round(state, server)["x"] - state["x"]
        velocity = self.momentum * state.get("velocity", 0) + change
        return {"x": state["x"] + self.server_step * velocity, "velocity": velocity}


@dataclass(frozen=True, kw_only=True)
class FedAdam(FedAvgM):
    """FedAvg with Adam at the server. It follows Algorithm 2 of Reddi et al. 2021, which has no bias correction.

    Args:
        step_size: The size of a local step, or `auto` to have it found.
        local_steps: The number of steps that a client takes in a round. It can also be a list by round, whose last
            entry repeats, or a function of the round.
        batch_size: The number of rows in one step's minibatch.
        participation: The share of the clients that take part in a round.
        decay: The factor that multiplies a step size that you give, every `decay_every` rounds.
        decay_every: The number of rounds between two decays of the step size.
        momentum: β₁, the share of the running mean of the changes that carries over to the next round.
        server_step: η, the size of the server's step.
        beta2: β₂, the share of the running variance that carries over to the next round.
        tau: τ, which is added to the root of the variance before dividing by it.
    """

    server_step: float = 0.01
    beta2: float = 0.99
    tau: float = 1e-3
    fits_cohort = FedAvg.fits_cohort

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_decay("beta2", self.beta2)
        checks.positive("tau", self.tau)

    def round(self, state: State, server: Server) -> State:
        change = FedAvg.round(self, state, server)["x"] - state["x"]
        mean = self.momentum * state.get("mean", 0) + (1 - self.momentum) * change
        variance = self.beta2 * state.get("variance", self.tau**2) + (1 - self.beta2) * change**2
        x = state["x"] + self.server_step * mean / (np.sqrt(variance) + self.tau)
        return {"x": x, "mean": mean, "variance": variance}
