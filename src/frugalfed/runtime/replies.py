"""Vet replies, and combine the usable ones in a fixed order."""

import math
from collections import Counter
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from frugalfed.core.messages import Reply
from frugalfed.core.types import Payload
from frugalfed.kernels.vectors import add_deviation

NOT_FINITE, WRONG_SHAPE = "holds NaN or infinity", "has the wrong shape"


def usual_shapes(sent: Payload, payloads: list[Payload], expect: Payload) -> dict[str, tuple[int, ...]]:
    """For each entry that is not in `expect`: the shape that was sent under its name, or else the commonest."""
    shapes: dict[str, tuple[int, ...]] = {"loss": ()}
    for name in set().union(*payloads).difference(expect, shapes):
        if isinstance(sent.get(name), np.ndarray):
            shapes[name] = sent[name].shape
        else:
            shapes[name] = Counter(np.shape(own[name]) for own in payloads if name in own).most_common(1)[0][0]
    return shapes


def fault(
    payload: Payload, expect: Payload, shapes: Mapping[str, tuple[int, ...]] = MappingProxyType({})
) -> str | None:
    for name, like in expect.items():
        value = payload.get(name)
        if isinstance(like, np.ndarray):
            if not isinstance(value, np.ndarray) or value.shape != like.shape or value.dtype != like.dtype:
                return WRONG_SHAPE
        elif value is None or isinstance(value, np.ndarray):
            return WRONG_SHAPE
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
    def __init__(self) -> None:
        self.clients: list[int] = []
        self.payloads: list[Payload] = []
        self.weights: list[float] = []

    def add(self, client: int, reply: Reply) -> None:
        self.clients.append(client)
        self.payloads.append(reply.payload)
        self.weights.append(reply.weight)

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
