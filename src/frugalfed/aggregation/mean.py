"""The default aggregator."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from frugalfed.aggregation.base import Aggregator, Stack
from frugalfed.core.types import Array
from frugalfed.kernels.vectors import add_deviation


def _flat(array: Array) -> Array:
    # Numba has no half precision.
    return array.astype(np.float32).ravel() if array.itemsize == 2 and array.dtype.kind == "f" else array.ravel()


@dataclass(frozen=True)
class Mean(Aggregator):
    """The mean under the clients' weights, summed in float64 in the order of their names."""

    def combine(self, stack: Stack) -> Any:
        pairs, mass, first = zip(stack.weights, stack.values, strict=True), sum(stack.weights), stack.values[0]
        # Summing deviations from the first reply makes the mean of equal replies that reply, to the bit.
        if not isinstance(first, np.ndarray) or not first.ndim:
            return first + sum([weight * (value - first) for weight, value in pairs]) / mass
        base, total = _flat(first), np.zeros(first.size)
        for weight, value in list(pairs)[1:]:
            add_deviation(total, weight / mass, _flat(value), base)
        total += base
        return total.astype(first.dtype if first.dtype.kind == "f" else np.float64, copy=False).reshape(first.shape)
