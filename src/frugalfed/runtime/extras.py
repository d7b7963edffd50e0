"""What rides along with a method's messages: the selector's payloads, a module's buffers, and news of the model."""

from typing import NamedTuple

import numpy as np

from frugalfed.core.messages import Reply
from frugalfed.core.network import Network
from frugalfed.core.selector import Selector
from frugalfed.core.types import Array, Payload, State
from frugalfed.runtime.replies import fault

SELECTOR, BUFFERS, NEWS = "s.", "b.", "n."
MODEL, TAKE_PART, STALE = "model", "turn", "stale"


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


class Attachments:
    """The server's side of them, for one round. Without `selecting`, as in a probe, nobody takes part."""

    def __init__(self, buffers: State, selecting: Selecting | None = None) -> None:
        self._buffers, self._selecting = buffers, selecting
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
        upload, buffers, selecting = (
            unprefixed(SELECTOR, reply.extras),
            unprefixed(BUFFERS, reply.extras),
            self._selecting,
        )
        if buffers and fault(buffers, self._buffers):
            return False
        if upload and selecting:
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
        selector, state = self._selecting[:2]
        return selector.collect(state, dict(sorted(self._uploads.items())), clients) if self._uploads else state

    def buffers(self) -> State:
        """The weighted mean, in each buffer's own shape and type."""
        if not self._returned:
            return self._buffers
        weights, returned = zip(*(self._returned[client] for client in sorted(self._returned)), strict=True)
        averaged = {}
        for name, old in self._buffers.items():
            mean = np.average([buffers[name] for buffers in returned], axis=0, weights=weights)
            averaged[name] = np.array(mean if old.dtype.kind == "f" else np.rint(mean), old.dtype)
        return averaged
