"""The default aggregator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from frugalfed.aggregation.base import Aggregator, Stack
from frugalfed.core.types import Array

# Replies are stacked a part at a time, so that a large model's are not held twice.
_NUMBERS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Mean(Aggregator):
    """The mean under the clients' weights, summed in float64 in the order of their names."""

    @property
    def is_plain_mean(self) -> bool:
        return type(self) is Mean

    def combine(self, stack: Stack) -> Any:
        first = stack.values[0]
        total_weight = sum(stack.weights)
        # Summing deviations from the first reply makes the mean of equal replies that reply, to the bit.
        if not isinstance(first, np.ndarray) or not first.ndim:
            pairs = zip(stack.weights, stack.values, strict=True)
            return first + sum([weight * (value - first) for weight, value in pairs]) / total_weight
        shares = np.array(stack.weights) / total_weight
        if first.dtype == np.float32:
            return _compiled_mean(stack.values, shares)
        base = first.astype(np.float64)
        mean = base + sum([share * (value - base) for share, value in zip(shares, stack.values, strict=True)])
        return mean.astype(first.dtype if first.dtype.kind == "f" else np.float64)


def _compiled_mean(values: Sequence[Array], shares: Array) -> Array:
    from frugalfed.kernels.means import weighted_mean

    flat = [value.ravel() for value in values]
    mean = np.empty(values[0].size, np.float32)
    at_once = max(_NUMBERS_AT_ONCE // len(flat), 1024)
    for start in range(0, mean.size, at_once):
        part = np.array([value[start : start + at_once] for value in flat], np.float32)
        mean[start : start + at_once] = weighted_mean(part, shares)
    return mean.reshape(values[0].shape)
