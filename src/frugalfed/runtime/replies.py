"""Check replies, and hand the usable ones to the aggregator."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

import numpy as np

from frugalfed.aggregation.base import Aggregator, Stack
from frugalfed.aggregation.mean import Mean
from frugalfed.aggregation.private import NoisyMean
from frugalfed.core.messages import Reply, StackedReplies
from frugalfed.core.types import Payload
from frugalfed.kernels.crew import Crew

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


def _form(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return "nothing" if value is None else "a number"


def _misshapen(name: str, value: Any, wanted: str) -> str:
    return f"{WRONG_SHAPE} or type ({name[:40]!r} is {_form(value)}, not {wanted})"


def fault(
    payload: Payload, expect: Payload, shapes: Mapping[str, tuple[int, ...]] = MappingProxyType({})
) -> str | None:
    for name, like in expect.items():
        value = payload.get(name)
        if isinstance(like, np.ndarray):
            if not isinstance(value, np.ndarray) or value.shape != like.shape or value.dtype != like.dtype:
                return _misshapen(name, value, _form(like))
        elif value is None or isinstance(value, np.ndarray):
            return _misshapen(name, value, _form(like))
    for name, value in payload.items():
        if isinstance(value, np.ndarray):
            if value.shape != shapes.get(name, value.shape):
                return _misshapen(name, value, str(list(shapes[name])))
            # The product is the quick test; it can also overflow on finite numbers.
            if not (value.ndim == 1 and math.isfinite(value.dot(value))) and not np.isfinite(value).all():
                return NOT_FINITE
        elif shapes.get(name):
            return _misshapen(name, value, str(list(shapes[name])))
        elif not math.isfinite(value):
            return NOT_FINITE
    return None


class ReplySet:
    """The usable replies to the payload that was `sent`. `set_aside` hears who was judged, and who not trusted."""

    def __init__(
        self, aggregator: Aggregator, sent: Payload, set_aside: Callable[[list[int], list[int]], None]
    ) -> None:
        self._aggregator, self._sent, self._set_aside = aggregator, sent, set_aside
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
        weights = [weight for weight, payload in zip(self.weights, self.payloads, strict=True) if key in payload]
        stack = Stack(key, self.each(key), weights, self._sent.get(key, 0), partial(self._note_set_aside, key))
        # A noisy mean has its noise even where nobody was drawn.
        return self._aggregator.combine(stack) if weights or isinstance(self._aggregator, NoisyMean) else math.nan

    def _note_set_aside(self, key: str, places: Sequence[int]) -> None:
        clients = [client for client, payload in zip(self.clients, self.payloads, strict=True) if key in payload]
        self._set_aside(clients, [clients[place] for place in places])


class StackedSet:
    """A cohort's replies under the plain mean, with no Python for each. They are usable if `finite`."""

    def __init__(self, clients: Sequence[int], replies: StackedReplies, crew: Crew) -> None:
        from frugalfed.kernels.means import weighted_mean

        self.clients, self.weights, self._replies = list(clients), replies.weights, replies
        shares = np.array(self.weights) / sum(self.weights)
        self._means = {"x": weighted_mean(replies.payload["x"], shares, crew), "loss": self._mean("loss")}
        # A number that is not finite in any reply shows in the mean.
        self.finite = fault(self._means, {}) is None

    @cached_property
    def payloads(self) -> list[Payload]:
        return [reply.payload for reply in self._replies]

    def each(self, key: str) -> list[Any]:
        rows = self._replies.payload.get(key)
        return [] if rows is None else list(rows) if rows.ndim > 1 else rows.tolist()

    def _mean(self, key: str) -> Any:
        return Mean().combine(Stack(key, values, self.weights)) if (values := self.each(key)) else math.nan

    def mean(self, key: str) -> Any:
        return self._means[key] if key in self._means else self._mean(key)
