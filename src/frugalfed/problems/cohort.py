"""Several clients of a dense network as one, so that their local steps are one compiled call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from frugalfed.core.errors import Stop
from frugalfed.core.messages import Usage
from frugalfed.core.types import Array, Walk
from frugalfed.kernels.crew import ALONE, Crew
from frugalfed.kernels.layouts import BEGIN, DIRECTION_KEY, END, RANK_ONE, Rows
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
    # False if the method sends no model, so that none need be kept.
    keeps_models: bool = True

    def fused(self) -> "Cohort":
        return self

    def hold(self, rows: Sequence[Array], weights: Sequence[Array]) -> None:
        """Have each client train on these rows only."""
        bounds = list(accumulate(map(len, rows), initial=0))
        self.members[:, BEGIN] = bounds[:-1]
        self.members[:, END] = bounds[1:]
        every_weight = np.concatenate(weights, dtype=np.float32)
        self.held = Rows(self.held.features, self.held.labels, np.concatenate(rows), every_weight)

    def size_of(self, x: Array) -> int:
        return self.network.size

    def share_directions(self, key: int) -> None:
        self.members[:, DIRECTION_KEY] = key
        self.direction_round = 0

    def _run(
        self,
        loop: Callable[..., None],
        x: Array,
        steps: range,
        rule: tuple[object, ...],
        more_results: tuple[Array, ...] = (),
        *more_arguments: Array | None,
    ) -> tuple[Array, Array]:
        """Each client's last iterate and first loss. `x` is one start for all, or has a row for each client."""
        network = self.network
        count = len(self.members)
        if x.shape not in ((network.size,), (count, network.size)):
            raise ValueError(f"the model has {network.size} parameters, but x has shape {x.shape}")
        draws = (self.round, self.batch_size, steps.start, steps.stop)
        starts = np.ascontiguousarray(x, np.float32).reshape(-1, network.size)
        models = np.empty((count, network.size * self.keeps_models), np.float32)
        losses = np.zeros(count)
        out = (models, losses, *more_results)
        held = tuple(self.held)
        self.crew.run(loop, count, starts, held, self.members, network.layout, draws, rule, out, *more_arguments)
        return models, losses

    def zeroth_order(
        self, x: Array, steps: range, step: float, radius: float, directions: int, signs: int, central: bool
    ) -> Walk:
        calls = self.usage.function_calls + len(steps) * (2 * directions if central else directions + 1)
        if 0 <= self.allowance < calls:
            raise Stop("max_calls")
        self.usage.function_calls = calls
        count = len(self.members)
        informative = np.zeros(count, np.int64)
        differences = np.empty((count, len(steps), directions))
        rule = float(step), float(radius), directions, bool(signs), central, self.direction_round
        results = (informative, differences)
        if signs == RANK_ONE:
            from frugalfed.kernels.rank_one import rank_one_loop

            ends = self._run(rank_one_loop, x, steps, rule, results, self.network.blocks)
        else:
            from frugalfed.kernels.zeroth_order import zeroth_order_loop

            ends = self._run(zeroth_order_loop, x, steps, rule, results)
        return Walk(*ends, *results)  # type: ignore[arg-type]

    def descend(
        self, x: Array, steps: range, step: float, proximal: float, correction: Array | None, one_batch: bool
    ) -> tuple[Array, Array]:
        from frugalfed.kernels.descent import descent_loop

        self.usage.gradient_calls += len(steps)
        shift = (
            NO_VALUES if correction is None else np.ascontiguousarray(correction, np.float32).reshape(self.network.size)
        )
        return self._run(descent_loop, x, steps, (float(step), float(proximal), shift, one_batch))
