"""What rides along with a method's messages: the selector's payloads, a module's buffers, and news of the model."""

from typing import NamedTuple

import numpy as np

from frugalfed.aggregation.base import Aggregator, Stack
from frugalfed.core.messages import Reply
from frugalfed.core.network import Network
from frugalfed.core.selector import Selector, Uploads
from frugalfed.core.types import Array, Payload, State
from frugalfed.runtime.replies import fault

SELECTOR, BUFFERS, NEWS = "s.", "b.", "n."
MODEL, TAKE_PART, STALE = "model", "part", "stale"


def prefixed(prefix: str, payload: Payload) -> Payload:
    return {prefix + name: value for name, value in payload.items()}


def unprefixed(prefix: str, extras: Payload) -> Payload:
    return {name.removeprefix(prefix): value for name, value in extras.items() if name.startswith(prefix)}


class Selecting(NamedTuple):
    """A selector's server half in one round. `model` is None where clients keep their own copies."""

    selector: Selector
    state: State
    model: Array | None
    classes: int
    network: Network


class _AggregatedUploads(Uploads):
    aggregator: Aggregator

    def _combine(self, key: str, values: list[Array], weights: list[float]) -> Array:
        return self.aggregator.combine(Stack(SELECTOR + key, values, weights))


class Extras:
    """The server's side of them, for one round. Without `selecting`, as in a probe, no selector hears of it."""

    def __init__(self, aggregator: Aggregator, buffers: State, selecting: Selecting | None = None) -> None:
        self._aggregator, self._buffers, self._selecting = aggregator, buffers, selecting
        self.selecting = selecting is not None
        self.empty = not buffers and selecting is None
        self._greeted: set[int] = set()
        self._uploads: dict[int, Payload] = {}
        self._returned: dict[int, tuple[float, Payload]] = {}

    def download(self, client: int) -> Payload:
        extras, selecting = prefixed(BUFFERS, self._buffers), self._selecting
        if selecting and client not in self._greeted:
            self._greeted.add(client)
            extras |= prefixed(SELECTOR, selecting.selector.broadcast(selecting.state, client)) | {TAKE_PART: 1}
            if selecting.selector.reads_features and selecting.model is not None:
                extras[MODEL] = selecting.model
        return extras

    def absorb(self, client: int, reply: Reply) -> bool:
        """Keep what rode along with a reply, or else return False because it is misshapen."""
        upload, buffers = unprefixed(SELECTOR, reply.extras), unprefixed(BUFFERS, reply.extras)
        if buffers and fault(buffers, self._buffers):
            return False
        if upload and (selecting := self._selecting):
            if not selecting.selector.accepts(upload, selecting.classes, selecting.network):
                return False
            self._uploads[client] = upload
        if reply.weight > 0 and buffers:
            self._returned[client] = reply.weight, buffers
        return True

    def disregard(self, client: int) -> None:
        self._uploads.pop(client, None)
        self._returned.pop(client, None)

    def selector_state(self, clients: int) -> State:
        if self._selecting is None:
            return {}
        uploads, state = _AggregatedUploads(sorted(self._uploads.items())), self._selecting.state
        uploads.aggregator = self._aggregator
        return self._selecting.selector.collect(state, uploads, clients) if uploads else state

    def buffers(self) -> State:
        """The clients' buffers combined, in each buffer's own shape and type."""
        if not self._returned:
            return self._buffers
        weights, returned = zip(*(self._returned[client] for client in sorted(self._returned)), strict=True)
        averaged = {}
        for name, old in self._buffers.items():
            mean = self._aggregator.combine(
                Stack(BUFFERS + name, [buffers[name] for buffers in returned], weights, old)
            )
            averaged[name] = np.array(mean if old.dtype.kind == "f" else np.rint(mean), old.dtype)
        return averaged
