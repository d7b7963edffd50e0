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
    """FedAvg with momentum at the server (Hsu et al. 2019): v ← βv + Δ, and x ← x + ηv.

    Args:
        step_size: As in `FedAvg`.
        local_steps: As in `FedAvg`.
        batch_size: As in `FedAvg`.
        participation: As in `FedAvg`.
        decay: As in `FedAvg`.
        decay_every: As in `FedAvg`.
        momentum: β.
        server_step: η.
    """

    momentum: float = 0.9
    server_step: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_decay("momentum", self.momentum)
        checks.positive("server_step", self.server_step)

    def round(self, state: State, server: Server) -> State:
        velocity = self.momentum * state.get("velocity", 0) + (super().round(state, server)["x"] - state["x"])
        return {"x": state["x"] + self.server_step * velocity, "velocity": velocity}


@dataclass(frozen=True, kw_only=True)
class FedAdam(FedAvgM):
    """FedAvg with Adam at the server, as in Algorithm 2 of Reddi et al. 2021, which has no bias correction.

    Args:
        step_size: As in `FedAvg`.
        local_steps: As in `FedAvg`.
        batch_size: As in `FedAvg`.
        participation: As in `FedAvg`.
        decay: As in `FedAvg`.
        decay_every: As in `FedAvg`.
        momentum: β₁.
        server_step: η.
        beta2: β₂.
        tau: τ, which is added to the root of the variance.
    """

    server_step: float = 0.01
    beta2: float = 0.99
    tau: float = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_decay("beta2", self.beta2)
        checks.positive("tau", self.tau)

    def round(self, state: State, server: Server) -> State:
        change, first, second = FedAvg.round(self, state, server)["x"] - state["x"], self.momentum, self.beta2
        mean = first * state.get("mean", 0) + (1 - first) * change
        variance = second * state.get("variance", self.tau**2) + (1 - second) * change**2
        x = state["x"] + self.server_step * mean / (np.sqrt(variance) + self.tau)
        return {"x": x, "mean": mean, "variance": variance}
