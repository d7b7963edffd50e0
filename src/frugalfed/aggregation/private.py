"""Differential privacy by client: each clips its change, and the server adds noise to the sum (McMahan et al. 2018)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from frugalfed.aggregation.base import Aggregator, Stack, Update
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array


def clipped(values: Array, limit: float) -> Array:
    """Along the last axis, in float64. What is not finite becomes zero, or it would show through any noise."""
    values = np.where(np.isfinite(values).all(axis=-1, keepdims=True), values, 0).astype(np.float64)
    return values * (limit / np.maximum(np.linalg.norm(values, axis=-1, keepdims=True), limit))


@dataclass(frozen=True)
class NoisyMean(Aggregator):
    """Made by a run, from its account.

    Attributes:
        key: The one entry of a reply that is released.
        limit: The longest change that a client may make.
        noise_multiplier: The noise's deviation over that length.
        expected: The expected size of a cohort, which divides the sum whoever has replied.
        secret: The server's, for this round.
    """

    key: str
    limit: float
    noise_multiplier: float
    expected: float
    secret: Secret

    def contribute(self, update: Update) -> Update:
        value = update.payload[self.key]
        limited = update.request.payload.get(self.key, 0) + clipped(update.change(self.key), self.limit)
        return update._replace(payload=update.payload | {self.key: limited.astype(value.dtype)}, weight=1.0)

    def combine(self, stack: Stack) -> Any:
        """Clipped again, since rounding or a faulty client may have passed the limit."""
        if stack.key != self.key:
            return math.nan
        total = np.zeros(stack.origin.shape)
        for value in stack.values:
            total += clipped(value.astype(np.float64) - stack.origin, self.limit)
        # Two different sums under one noise would show their difference.
        total += self.noise_multiplier * self.limit * self.secret.child(stack.origin, total).normals(total.shape)
        return (stack.origin + total / self.expected).astype(stack.origin.dtype)
