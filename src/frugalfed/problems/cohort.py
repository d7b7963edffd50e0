"""Several clients of a dense network as one, so that their local steps are one compiled call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from frugalfed.core.errors import Stop
from frugalfed.core.messages import Usage
from frugalfed.core.types import Array, Walk
from frugalfed.kernels.crew import ALONE, Crew
from frugalfed.kernels.layouts import Rows
from frugalfed.models.dense import DenseNetwork

NO_VALUES = np.empty(0, np.float32)


class PooledRows(NamedTuple):
    """All clients' rows in the form that the kernels take, with each client's number of rows and its weight."""

    network: DenseNetwork
    held: Rows
    counts: Array
    weights: list[float]


@dataclass(slots=True)
class Cohort:
    """Several clients whose local steps run as one compiled call. Its results have a row for each client.

    `usage` and `allowance` are for one client, and are the same for all. `members` is the kernels' table of the
    clients. Plain tuples stand for the kernels' named ones, which Numba is slow to recognise.
    """

    network: DenseNetwork
    held: Rows
    members: Array
    round: int
    direction_round: int
    batch_size: int
    usage: Usage = field(default_factory=Usage)
    allowance: int = -1
    crew: Crew = ALONE

    def fused(self) -> "Cohort":
        return self

    def _run(
        self, loop: Callable[..., None], x: Array, steps: range, rule: tuple[object, ...], *more: Array
    ) -> tuple[Array, Array]:
        network = self.network
        count = len(self.members)
        if x.shape != (network.size,):
            raise ValueError(f"the model has {network.size} parameters, but x has shape {x.shape}")
        draws = (self.round, self.batch_size, steps.start, steps.stop)
        start = np.ascontiguousarray(x, np.float32)
        models = np.empty((count, x.size), np.float32)
        losses = np.zeros(count)
        self.crew.run(
            loop, count, start, tuple(self.held), self.members, network.layout, draws, rule, (models, losses, *more)
        )
        return models, losses

    def zeroth_order(
        self, x: Array, steps: range, step: float, radius: float, directions: int, signs: bool, central: bool
    ) -> Walk:
        from frugalfed.kernels.zeroth_order import zeroth_order_loop

        calls = self.usage.function_calls + len(steps) * (2 * directions if central else directions + 1)
        if 0 <= self.allowance < calls:
            raise Stop("max_calls")
        self.usage.function_calls = calls
        count = len(self.members)
        informative = np.zeros(count, np.int64)
        differences = np.empty((count, len(steps), directions))
        rule = float(step), float(radius), directions, signs, central, self.direction_round
        return Walk(*self._run(zeroth_order_loop, x, steps, rule, informative, differences), informative, differences)  # type: ignore[arg-type]

    def descend(
        self, x: Array, steps: range, step: float, proximal: float, correction: Array | None, one_batch: bool
    ) -> tuple[Array, Array]:
        from frugalfed.kernels.descent import descent_loop

        self.usage.gradient_calls += len(steps)
        shift = NO_VALUES if correction is None else np.ascontiguousarray(correction, np.float32).reshape(x.size)
        return self._run(descent_loop, x, steps, (float(step), float(proximal), shift, one_batch))
