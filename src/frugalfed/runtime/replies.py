"""Vet replies, and combine the usable ones in a fixed order."""

import math
from collections import Counter
from typing import Any

import numpy as np

from frugalfed.core.types import Payload
from frugalfed.kernels.vectors import add_deviation

NOT_FINITE, WRONG_SHAPE = "holds NaN or infinity", "has the wrong shape"


def expected_shapes(sent: Payload, payloads: list[Payload]) -> dict[str, tuple[int, ...]]:
    """For each array in the replies: the shape that was sent under its name, or else the commonest."""
    shapes = {name: value.shape for name, value in sent.items() if isinstance(value, np.ndarray)}
    for name, value in payloads[0].items():
        if name not in shapes and isinstance(value, np.ndarray):
            seen = Counter(np.shape(payload[name]) for payload in payloads if name in payload)
            shapes[name] = seen.most_common(1)[0][0]
    return shapes


def fault(payload: Payload, shapes: dict[str, tuple[int, ...]]) -> str | None:
    for name, value in payload.items():
        if isinstance(value, np.ndarray):
            if value.shape != shapes.get(name, value.shape):
                return WRONG_SHAPE
            # The product is the quick test; it can also overflow on finite numbers.
            if not (value.ndim == 1 and math.isfinite(value.dot(value))) and not np.isfinite(value).all():
                return NOT_FINITE
        elif shapes.get(name):
            return WRONG_SHAPE
        elif not math.isfinite(value):
            return NOT_FINITE
    return None


class ReplySet:
    def __init__(self, payloads: list[Payload], weights: list[float]) -> None:
        self.payloads, self.weights = payloads, weights

    def each(self, key: str) -> list[Any]:
        return [payload[key] for payload in self.payloads if key in payload]

    def mean(self, key: str) -> Any:
        pairs = [
            (weight, payload[key])
            for weight, payload in zip(self.weights, self.payloads, strict=True)
            if key in payload
        ]
        if not pairs:
            return math.nan
        mass, first = sum([weight for weight, _ in pairs]), pairs[0][1]
        # Summing deviations from the first reply makes the mean of equal replies that reply, to the bit.
        if not isinstance(first, np.ndarray):
            return first + sum([weight * (value - first) for weight, value in pairs]) / mass
        base, total = first.ravel(), np.zeros(first.size)
        for weight, value in pairs[1:]:
            add_deviation(total, weight / mass, value.ravel(), base)
        total += base
        return total.astype(first.dtype if first.dtype.kind == "f" else np.float64, copy=False).reshape(first.shape)
