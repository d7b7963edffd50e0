"""A client's oracles under privacy by row: each row's part is clipped, and noise is added to their sum."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array, Walk
from frugalfed.privacy.account import Release
from frugalfed.privacy.clipping import clipped
from frugalfed.problems.learner import Learner

# The longest gradient that a row may give. Inputs are standardised, so this needs no tuning.
LIMIT = 1.0
_ROWS_AT_ONCE = 1024
# From some rows' features, labels and weights to the sum of their clipped parts.
ClippedSum = Callable[[Array, Array, Array], Array]


class PrivateRows:
    """Stands in for a `Learner` before the method's client half. Each step is one of the account's updates.

    A step's sample and noise follow from `secret` and from all that was asked. So a repeat tells nothing new, and two
    different questions never share their noise.

    Args:
        learner: The client's own oracles.
        release: The noise and the sampling rate of one step.
        units: Each of its rows' unit, as a number from 0. The rows of a unit are sampled together, and share its part.
        noisy_units: The client's noisy count of them.
        secret: The client's, for this round.
        steps: How many steps have been paid for.
        gradients: Whether the method takes gradients, or else differences.
    """

    bounded = False
    may_fail = False

    def __init__(
        self,
        learner: Learner,
        release: Release,
        units: Array,
        noisy_units: float,
        secret: Secret,
        *,
        steps: int,
        gradients: bool,
    ) -> None:
        self._learner = learner
        self._release = release
        self._secret = secret
        self._units = units
        self._shares = 1 / np.bincount(units)[units]
        self._steps = steps
        # The key of each draw of noise so far.
        self.draws: list[bytes] = []
        self._gradients = gradients
        self._expected_rows = release.sampling_rate * noisy_units
        # These do not look at the rows.
        self.name = learner.name
        self.share_directions = learner.share_directions
        self.project = learner.project
        self.clip = learner.clip
        self.size_of = learner.size_of
        self.least_radius = learner.least_radius
        # The L2 term is public, and is added after the noise.
        self._network = copy.copy(learner.network)
        self._network.l2 = 0.0

    def fused(self) -> Any:
        return None if self._gradients else self

    def _noisy_mean(self, clipped_sum: ClippedSum, size: int, limit: float, *question: Any) -> Array:
        if len(self.draws) == self._steps:
            raise InputError("The method takes more steps than it declared, and privacy does not pay for them.")
        secret = self._secret.child(*question)
        self.draws.append(secret.key)
        features, labels, rows, _ = self._learner.held
        chances = secret.child("sample").uniforms(len(rows))[self._units]
        drawn = np.flatnonzero(chances < self._release.sampling_rate)
        total = self._release.noise_multiplier * limit * secret.child("noise").normals((size,))
        for start in range(0, len(drawn), _ROWS_AT_ONCE):
            piece = drawn[start : start + _ROWS_AT_ONCE]
            total += clipped_sum(features[rows[piece]], labels[rows[piece]], self._shares[piece])
        return total / self._expected_rows

    def _damping(self, size: int, directions: int | None = None) -> float:
        """An estimate is shortened by its expected length, so that a noisier one takes a smaller step."""
        noise = size * (self._release.noise_multiplier / self._expected_rows) ** 2
        return 1 / math.sqrt(1 + noise + (size / directions if directions else 0))

    def _clipped_gradients(self, x: Array, features: Array, labels: Array, weights: Array) -> Array:
        network = self._network
        lengths = network.gradient_norms(x, features, labels)
        if np.isfinite(lengths).all():
            total = (
                len(labels) * network.gradient(x, features, labels, weights * LIMIT / np.maximum(lengths, LIMIT), 0)[1]
            )
            if np.isfinite(total).all():
                return total
        # A row that overflows must spoil nothing but its own part, or the reply would show that it is there.
        each = (network.gradient(x, features[[row]], labels[[row]], np.ones(1), 0)[1] for row in range(len(labels)))
        return sum(
            (weight * clipped(part, LIMIT) for weight, part in zip(weights, each, strict=True)), np.zeros(x.size)
        )

    def gradient(self, x: Array, sample: int) -> tuple[float, Array]:
        self._learner.usage.gradient_calls += 1
        mean = self._noisy_mean(partial(self._clipped_gradients, x), x.size, LIMIT, "gradient", sample, x)
        gradient = mean + self._learner.network.l2 * x
        return 0.0, (self._damping(x.size) * gradient).astype(x.dtype)

    def _clipped_differences(
        self, x: Array, moves: Array, central: bool, limit: float, features: Array, labels: Array, weights: Array
    ) -> Array:
        """A row's differences along all of a step's directions are clipped together, which takes no gradient."""
        network = self._network

        def losses(points: Array) -> Array:
            return np.transpose([network.head.losses(network.outputs(w, features), labels) for w in points])

        changes = (losses(x + moves) - losses(x - moves)) / 2 if central else losses(x + moves) - losses(x[None])
        return weights @ clipped(changes, limit)

    def zeroth_order(
        self, x: Array, steps: range, step: float, radius: float, directions: int, signs: bool, central: bool
    ) -> Walk:
        learner = self._learner
        limit = LIMIT * radius * math.sqrt(directions / x.size)
        differences = np.empty((len(steps), directions))
        for row, sample in enumerate(steps):
            learner.spend(2 * directions if central else directions + 1)
            moves = np.array([learner.direction(x, sample * directions + j, radius, signs) for j in range(directions)])
            clipped_sum = partial(self._clipped_differences, x, moves, central, limit)
            mean = self._noisy_mean(clipped_sum, directions, limit, "differences", sample, x, moves)
            differences[row] = self._damping(x.size, directions) * (mean + learner.network.l2 * (moves @ x))
            x = (x - step * x.size / radius**2 * differences[row] @ moves / directions).astype(x.dtype)
        return Walk(x, 0.0, differences.size, differences)
