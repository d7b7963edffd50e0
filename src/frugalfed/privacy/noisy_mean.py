"""The server's aggregator under privacy by client."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from frugalfed.aggregation.base import Aggregator, Gathering, Stack
from frugalfed.core.messages import Reply
from frugalfed.core.needs import Needs
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array
from frugalfed.privacy.clipping import clipped


@dataclass(frozen=True, kw_only=True)
class NoisyMean(Aggregator):
    """The noisy mean of one round's clipped changes. It has its noise even where nobody was drawn.

    Attributes:
        key: The one entry of a reply that is released.
        example: That entry's shape and type.
        limit: The longest change that a client may make.
        noise_multiplier: The noise's deviation over that length.
        expected: The expected size of a cohort, which divides the sum whoever has replied.
        secret: The server's, for this round.
    """

    needs: ClassVar[Needs] = Needs(least_cohort=0, only_sums=True)

    key: str
    example: Array
    limit: float
    noise_multiplier: float
    expected: float
    secret: Secret

    def gather(self, gathering: Gathering) -> Mapping[int, Reply]:
        return super().gather(gathering) if gathering.clients else {}

    def combine(self, stack: Stack) -> Any:
        if stack.key != self.key:
            return math.nan
        origin = stack.origin if isinstance(stack.origin, np.ndarray) else np.zeros(self.example.shape, np.float32)
        total = np.zeros(origin.shape)
        for value in stack.values:
            # Clipped again, since rounding or a faulty client may have passed the limit.
            if np.shape(value) == origin.shape:
                total += clipped((value.astype(np.float64) - origin).ravel(), self.limit).reshape(origin.shape)
        # Two different sums under one noise would show their difference.
        total += self.noise_multiplier * self.limit * self.secret.child(origin, total).normals(total.shape)
        return (origin + total / self.expected).astype(origin.dtype)
