"""A client of a learning problem: oracles over the weighted rows that it holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from frugalfed.core.errors import Stop
from frugalfed.core.method import FusedLoops
from frugalfed.core.network import Network
from frugalfed.core.types import Array, Walk
from frugalfed.data.dataset import Dataset
from frugalfed.kernels import random
from frugalfed.kernels.descent import descent_loop
from frugalfed.kernels.zeroth_order import zeroth_order_loop
from frugalfed.models.dense import DenseNetwork
from frugalfed.problems.base import MEASURING, BaseClient, Visit

_NONE = np.empty(0, np.float32)


class Learner(BaseClient):
    """One function or gradient call is one minibatch. A client with no more rows than that uses them all."""

    def __init__(self, network: Network, data: Dataset, visit: Visit, rows: Array, weight: float) -> None:
        super().__init__(visit)
        self.network, self.data, self.weight = network, data, weight
        self.rows = rows
        # One for each of `rows`, with a mean of 1; or empty, for no weighting.
        self.weights = _NONE
        self._batch: tuple[int, tuple[Array, Array, Array]] | None = None

    def hold(self, rows: Array, weights: Array, weight: float) -> None:
        """Train on these rows only."""
        self.rows, self.weights, self.weight = rows, weights.astype(np.float32), weight

    def draw(self, sample: int, size: int) -> tuple[Array, Array, Array]:
        """Features, labels and weights."""
        picks = np.empty(min(size, len(self.rows)), np.int64)
        random.fill_batch(self.visit.key, self.visit.round, sample, len(self.rows), picks)
        rows = self.rows[picks]
        weights = self.weights[picks] if self.weights.size else np.ones(len(picks), np.float32)
        return self.data.features[rows], self.data.labels[rows], weights

    def _noise(self, sample: int) -> int:
        return random.subkey(self.visit.key, self.visit.round, random.NOISE, sample)

    def spend(self, calls: int) -> None:
        if 0 <= self.allowance < self.usage.function_calls + calls:
            raise Stop("max_calls")
        self.usage.function_calls += calls

    def value(self, x: Array, sample: int) -> float:
        self.spend(1)
        # Running statistics follow each batch once, at its first point.
        fresh = self._batch is None or self._batch[0] != sample
        if self._batch is None or fresh:
            self._batch = sample, self.draw(sample, self.visit.batch_size)
        return self.network.loss(x, *self._batch[1], self._noise(sample), fresh)

    def gradient(self, x: Array, sample: int) -> tuple[float, Array]:
        self.usage.gradient_calls += 1
        return self.network.gradient(x, *self.draw(sample, self.visit.batch_size), self._noise(sample))

    def loss(self, x: Array, effort: int) -> float:
        self.spend(1)
        return self.network.loss(x, *self.draw(MEASURING, effort), self._noise(MEASURING), False)

    def reported(self, losses: Sequence[float]) -> Array:
        """NaN stays, and drops the reply: one client's bad rows must not count against every step size."""
        return np.array(losses)

    def fused(self) -> FusedLoops | None:
        return self if type(self.network) is DenseNetwork else None

    def _arguments(self, x: Array, steps: range) -> tuple[Any, ...]:
        network: Any = self.network
        if x.shape != (network.size,):
            raise ValueError(f"the model has {network.size} parameters, but x has shape {x.shape}")
        return (
            np.ascontiguousarray(x, np.float32),
            self.data.features,
            self.data.labels,
            self.rows,
            self.weights,
            network.sizes,
            network.bias,
            network.beta,
            network.head.code,
            network.l2,
            self.visit.key,
            self.visit.round,
            self.visit.batch_size,
            steps.start,
            steps.stop,
        )

    def zeroth_order(
        self, x: Array, steps: range, step: float, radius: float, directions: int, signs: bool, central: bool
    ) -> Walk:
        self.spend(len(steps) * (2 * directions if central else directions + 1))
        return zeroth_order_loop(  # type: ignore[call-arg]
            *self._arguments(x, steps), float(step), float(radius), directions, signs, central, *self.directions
        )

    def descend(
        self, x: Array, steps: range, step: float, proximal: float, correction: Array | None, one_batch: bool
    ) -> tuple[Array, float]:
        self.usage.gradient_calls += len(steps)
        shift = _NONE if correction is None else np.ascontiguousarray(correction, np.float32).reshape(x.size)
        return descent_loop(  # type: ignore[call-arg]
            *self._arguments(x, steps), float(step), float(proximal), shift, one_batch
        )
