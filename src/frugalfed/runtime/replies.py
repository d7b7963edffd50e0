"""Check replies, and hand the usable ones to the aggregator."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

import numpy as np

from frugalfed.aggregation.base import Aggregator, Stack
from frugalfed.core.messages import Reply, StackedReplies
from frugalfed.core.types import Payload

NOT_FINITE = "holds NaN or infinity"
WRONG_SHAPE = "has the wrong shape"
Shapes = Mapping[str, tuple[int, ...]]
# Gets the clients that an aggregator judged, and those of them that it did not trust.
SetAside = Callable[[list[int], list[int]], None]


def _form(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return "nothing" if value is None else "a number"


def _misshapen(name: str, value: Any, wanted: str) -> str:
    return f"{WRONG_SHAPE} or type ({name[:40]!r} is {_form(value)}, not {wanted})"


def fault(payload: Payload, expect: Payload, shapes: Shapes = MappingProxyType({})) -> str | None:
    """What is wrong with a payload, if anything. It needs each entry of `expect`, and may have those of `shapes`."""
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


def _usual_shapes(sent: Payload, payloads: list[Payload], expect: Payload) -> Shapes:
    """For each entry that is not in `expect`: the shape that was sent under its name, or else the commonest."""
    shapes: dict[str, tuple[int, ...]] = {"loss": ()}
    for name in set().union(*payloads).difference(expect, shapes):
        if isinstance(sent.get(name), np.ndarray):
            shapes[name] = sent[name].shape
        else:
            counts = Counter(np.shape(payload[name]) for payload in payloads if name in payload)
            shapes[name] = counts.most_common(1)[0][0]
    return shapes


class Expectation:
    """What each reply of one exchange must look like."""

    def __init__(self, sent: Payload, expect: Payload, replies: Mapping[int, Reply], aggregator: Aggregator) -> None:
        self._only_sums = aggregator.needs.only_sums
        if self._only_sums:
            # A mean of whole numbers is in floats, so it no longer has the type that the method expects.
            self._expect = {name: like for name, like in expect.items() if np.asarray(like).dtype.kind == "f"}
        else:
            self._expect = expect
            self._shapes = _usual_shapes(sent, [reply.payload for reply in replies.values()], expect)

    def fault(self, payload: Payload) -> str | None:
        if self._only_sums:
            return fault(payload, {}) or fault(payload, self._expect)
        return fault(payload, self._expect, self._shapes)


class ReplySet:
    """The usable replies to the payload that was `sent`."""

    def __init__(self, aggregator: Aggregator, sent: Payload, set_aside: SetAside) -> None:
        self._aggregator = aggregator
        self._sent = sent
        self._set_aside = set_aside
        self._payloads: list[Payload] = []
        self.clients: list[int] = []
        self.weights: list[float] = []

    @staticmethod
    def of(aggregator: Aggregator, sent: Payload, set_aside: SetAside) -> "ReplySet":
        kind = _MeansOnly if aggregator.needs.only_sums else ReplySet
        return kind(aggregator, sent, set_aside)

    def add(self, client: int, reply: Reply) -> None:
        self.clients.append(client)
        self.weights.append(reply.weight)
        self._payloads.append(reply.payload)

    @property
    def payloads(self) -> list[Payload]:
        return self._payloads

    def each(self, key: str) -> list[Any]:
        return [payload[key] for payload in self.payloads if key in payload]

    def mean(self, key: str) -> Any:
        places = [place for place, payload in enumerate(self._payloads) if key in payload]
        if not places and self._aggregator.needs.least_cohort > 0:
            return math.nan
        values = [self._payloads[place][key] for place in places]
        weights = [self.weights[place] for place in places]
        set_aside = partial(self._note_set_aside, places)
        return self._aggregator.combine(Stack(key, values, weights, self._sent.get(key, 0), set_aside))

    def _note_set_aside(self, judged: list[int], distrusted: Sequence[int]) -> None:
        clients = [self.clients[place] for place in judged]
        self._set_aside(clients, [clients[place] for place in distrusted])


class _MeansOnly(ReplySet):
    """Where a method may see nothing but sums, each client's reply looks like the mean."""

    @cached_property
    def payloads(self) -> list[Payload]:
        means = {key: self.mean(key) for key in set().union(*self._payloads)}
        return [{key: means[key] for key in payload} for payload in self._payloads]


class StackedSet(Mapping[int, Reply]):
    """A cohort's replies whose backend has found them sound, so that no Python runs for each."""

    def __init__(self, clients: Sequence[int], replies: StackedReplies, aggregator: Aggregator) -> None:
        self.clients = list(clients)
        self.weights = replies.weights
        self._replies = replies
        self._aggregator = aggregator

    def __getitem__(self, client: int) -> Reply:
        return self._replies[self.clients.index(client)]

    def __iter__(self) -> Iterator[int]:
        return iter(self.clients)

    def __len__(self) -> int:
        return len(self.clients)

    @cached_property
    def payloads(self) -> list[Payload]:
        return [reply.payload for reply in self._replies]

    def each(self, key: str) -> list[Any]:
        rows = self._replies.payload.get(key)
        if rows is None:
            return []
        return list(rows) if rows.ndim > 1 else rows.tolist()

    def mean(self, key: str) -> Any:
        if key in self._replies.means:
            return self._replies.means[key]
        values = self.each(key)
        return self._aggregator.combine(Stack(key, values, self.weights)) if values else math.nan
