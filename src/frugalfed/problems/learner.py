"""A client of a learning problem: oracles over the weighted rows that it holds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from frugalfed.core.errors import Stop
from frugalfed.core.method import FusedLoops
from frugalfed.core.network import Network
from frugalfed.core.types import Array, State, Walk
from frugalfed.data.sparse import SparseRows
from frugalfed.kernels import routines
from frugalfed.kernels.layouts import Rows
from frugalfed.models.dense import DenseNetwork
from frugalfed.problems.base import MEASURING, BaseClient, Visit
from frugalfed.problems.cohort import Cohort

_LEAST_NUDGE = 1e-5


class Learner(BaseClient):
    """A client of a learning problem, with oracles over the weighted rows that it holds.

    One function or gradient call is one minibatch. A client with no more rows than that uses them all.
    """

    # Each row's group, if rows have groups, and the fewest rows that a sum over all of them may rest on.
    groups: Array | None = None
    min_count = 1

    def __init__(self, network: Network, visit: Visit, held: Rows, weight: float) -> None:
        super().__init__(visit)
        self.network = network
        self.held = held
        self.weight = weight
        self.compiled = network.compiled
        self.blocks = network.blocks
        self.least_radius = network.least_radius
        self._batch: tuple[int, tuple[Array, Array, Array]] | None = None

    def hold(self, rows: Array, weights: Array, weight: float) -> None:
        """Train on these rows only."""
        self.held = Rows(self.held.features, self.held.labels, rows, weights.astype(np.float32))
        self.weight = weight

    def use_buffers(self, buffers: State) -> None:
        self.network = self.network.with_buffers(buffers)

    def buffers(self) -> State:
        return self.network.buffers

    def _picks(self, sample: int, size: int) -> Array:
        return routines(self.compiled).batch_picks(self.visit.key, self.visit.round, sample, len(self.held.rows), size)

    def draw(self, sample: int, size: int) -> tuple[Array, Array, Array]:
        """One minibatch's features, labels and weights."""
        features, labels, rows, weights = self.held
        picks = self._picks(sample, size)
        weights = weights[picks] if weights.size else np.ones(len(picks), np.float32)
        return features[rows[picks]], labels[rows[picks]], weights

    def _noise(self, sample: int) -> int:
        if type(self.network) is DenseNetwork:
            return 0
        return routines(self.compiled).noise_key(self.visit.key, self.visit.round, sample)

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
        return self if self.network.has_kernels and self.compiled else None

    def _drawn_rows(self, steps: range) -> Rows:
        """The kernels take dense rows, so of sparse ones only those that these steps will draw are made dense."""
        drawn = np.unique([self._picks(step, self.visit.batch_size) for step in steps]).astype(np.int64)
        features, labels, rows, weights = self.held
        places = np.zeros(len(rows), np.int64)
        places[drawn] = np.arange(len(drawn))
        return Rows(features[rows[drawn]], labels[rows[drawn]], places, weights)

    def _as_cohort(self, steps: range) -> Cohort:
        network: Any = self.network
        held = self._drawn_rows(steps) if isinstance(self.held.features, SparseRows) else self.held
        key, round = self.directions
        visit = self.visit
        members = np.array([[0, len(held.rows), visit.key, key]], np.int64)
        return Cohort(network, held, members, visit.round, round, visit.batch_size, self.usage, self.allowance)

    def zeroth_order(
        self, x: Array, steps: range, step: float, radius: float, directions: int, signs: int, central: bool
    ) -> Walk:
        walks: Any = self._as_cohort(steps).zeroth_order(x, steps, step, radius, directions, signs, central)
        return Walk(walks.x[0], walks.loss.item(), walks.informative.item(), walks.differences[0])

    def descend(
        self, x: Array, steps: range, step: float, proximal: float, correction: Array | None, one_batch: bool
    ) -> tuple[Array, float]:
        models, losses = self._as_cohort(steps).descend(x, steps, step, proximal, correction, one_batch)
        return models[0], losses.item()


class LoggedLearner(Learner):
    """A client of a network whose `w` is a log of scalars.

    Its local steps are scalars too, which the network tries without keeping.
    """

    def size_of(self, x: Array) -> int:
        return self.network.size

    def fused(self) -> FusedLoops:
        return self

    def zeroth_order(
        self, x: Array, steps: range, step: float, radius: float, directions: int, signs: int, central: bool
    ) -> Walk:
        network: Any = self.network
        self.spend(len(steps) * (directions + 1))
        # Spread over millions of weights, the radius would be lost in float32's rounding. Differences are scaled back.
        nominal = radius / math.sqrt(network.size)
        nudge = max(nominal, _LEAST_NUDGE)
        first_loss = math.nan
        scalars = np.zeros((len(steps), directions), np.float32)
        differences = np.empty((len(steps), directions))
        for row, sample in enumerate(steps):
            features, labels, weights = self.draw(sample, self.visit.batch_size)
            losses = []
            # At -1 no direction is nudged, which gives the loss at the point itself.
            for j in range(-1, directions):
                scalars[row] = nudge * (np.arange(directions) == j)
                self.visit.check()
                losses.append(network.mean_loss(x, network.outputs(x, features, scalars.ravel()), labels, weights))
            differences[row] = (np.array(losses[1:]) - losses[0]) * nominal / nudge
            scalars[row] = -step / (nominal * directions) * differences[row]
            if row == 0:
                first_loss = losses[0]
        return Walk(x, first_loss, int(np.count_nonzero(differences)), differences)
