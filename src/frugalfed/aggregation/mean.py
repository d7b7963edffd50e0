"""The default aggregator."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from frugalfed.aggregation.base import Aggregator, Stack

# Replies are stacked a part at a time, so that a large model's are not held twice.
_NUMBERS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Mean(Aggregator):
    """The mean under the clients' weights, summed in float64 in the order of their names."""

    def combine(self, stack: Stack) -> Any:
        pairs, mass, first = zip(stack.weights, stack.values, strict=True), sum(stack.weights), stack.values[0]
        # Summing deviations from the first reply makes the mean of equal replies that reply, to the bit.
        if not isinstance(first, np.ndarray) or not first.ndim:
            return first + sum([weight * (value - first) for weight, value in pairs]) / mass
        shares = np.array(stack.weights) / mass
        if first.dtype != np.float32:
            base = first.astype(np.float64)
            found = base + sum([share * (value - base) for share, value in zip(shares, stack.values, strict=True)])
            return found.astype(first.dtype if first.dtype.kind == "f" else np.float64)
        from frugalfed.kernels.means import weighted_mean

        flat = [value.ravel() for value in stack.values]
        found, at_once = np.empty(first.size, np.float32), max(_NUMBERS_AT_ONCE // len(flat), 1024)
        for start in range(0, first.size, at_once):
            part = np.array([own[start : start + at_once] for own in flat], np.float32)
            found[start : start + at_once] = weighted_mean(part, shares)
        return found.reshape(first.shape)
