"""Differential privacy by row: a client's oracles, with each row's part clipped and noise added (Abadi et al. 2016)."""

import copy
import math
from typing import Any

import numpy as np

from frugalfed.aggregation.accounting import Release
from frugalfed.aggregation.private import clipped
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array, Walk
from frugalfed.problems.learner import Learner

# The longest gradient that a row may give. Inputs are standardised, so this needs no tuning.
LIMIT = 1.0
_ROWS_AT_ONCE = 1024


class PrivateRows:
    """Stands in for a `Learner` before the method's client half. Each call is one of the account's updates.

    `rows` is the client's noisy count of its rows. A call's sample and noise follow from `secret` and from all that
    was asked, so a repeat tells nothing new, and two different questions never share their noise.
    """

    bounded = may_fail = False

    def __init__(self, learner: Learner, release: Release, rows: float, secret: Secret, *, gradients: bool) -> None:
        self._learner, self._release, self._secret, self._gradients = learner, release, secret, gradients
        self.name, self.share_directions = learner.name, learner.share_directions
        self.project, self.clip, self.size_of = learner.project, learner.clip, learner.size_of
        self._expected = release.sampling_rate * rows
        # The L2 term is public, and is added after the noise.
        self._network = copy.copy(learner.network)
        self._network.l2 = 0.0

    def fused(self) -> Any:
        return None if self._gradients else self

    def _noisy_mean(self, total: Any, size: int, limit: float, *question: Any) -> Array:
        """`total(features, labels)` gives the sum of some rows' clipped parts."""
        secret, (features, labels, rows, _) = self._secret.child(*question), self._learner.held
        rows = rows[secret.child("sample").uniforms(len(rows)) < self._release.sampling_rate]
        found = self._release.noise_multiplier * limit * secret.child("noise").normals((size,))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            piece = rows[start : start + _ROWS_AT_ONCE]
            found += total(features[piece], labels[piece])
        return found / self._expected

    def _damping(self, size: int, directions: int | None = None) -> float:
        """An estimate is shortened by its expected length, so that a noisier one takes a smaller step."""
        noise = size * (self._release.noise_multiplier / self._expected) ** 2
        return 1 / math.sqrt(1 + noise + (size / directions if directions else 0))

    def gradient(self, x: Array, sample: int) -> tuple[float, Array]:
        def total(features: Array, labels: Array) -> Array:
            lengths = self._network.gradient_norms(x, features, labels)
            if not (sound := np.isfinite(lengths)).any():
                return np.zeros(x.size)
            shares = LIMIT / np.maximum(lengths[sound], LIMIT)
            return sound.sum() * self._network.gradient(x, features[sound], labels[sound], shares, 0)[1]

        self._learner.usage.gradient_calls += 1
        mean = self._noisy_mean(total, x.size, LIMIT, "gradient", sample, x) + self._learner.network.l2 * x
        return 0.0, (self._damping(x.size) * mean).astype(x.dtype)

    def zeroth_order(
        self, x: Array, steps: range, step: float, radius: float, directions: int, signs: bool, central: bool
    ) -> Walk:
        """A row's differences along all of a step's directions are clipped together, which takes no gradient."""
        network, limit = self._network, LIMIT * radius * math.sqrt(directions / x.size)
        differences = np.empty((len(steps), directions))
        for row, sample in enumerate(steps):
            self._learner.spend(2 * directions if central else directions + 1)
            moves = np.array(
                [self._learner.direction(x, sample * directions + j, radius, signs) for j in range(directions)]
            )

            def total(features: Array, labels: Array, x: Array = x, moves: Array = moves) -> Array:
                def losses(points: Array) -> Array:
                    return np.transpose([network.head.losses(network.outputs(w, features), labels) for w in points])

                changes = (
                    (losses(x + moves) - losses(x - moves)) / 2 if central else losses(x + moves) - losses(x[None])
                )
                return clipped(changes, limit).sum(axis=0)

            mean = self._noisy_mean(total, directions, limit, "differences", sample, x, moves)
            differences[row] = self._damping(x.size, directions) * (mean + self._learner.network.l2 * (moves @ x))
            x = (x - step * x.size / radius**2 * differences[row] @ moves / directions).astype(x.dtype)
        return Walk(x, 0.0, differences.size, differences)
