"""What rides along with a method's messages: the selector's payloads and a module's buffers."""

import numpy as np

from frugalfed.core.messages import Reply
from frugalfed.core.selector import Selector
from frugalfed.core.types import Array, Payload, State

SELECTOR, BUFFERS, MODEL, TAKE_PART = "s.", "b.", "model", "turn"


def prefixed(prefix: str, payload: Payload) -> Payload:
    return {prefix + name: value for name, value in payload.items()}


def unprefixed(prefix: str, extras: Payload) -> Payload:
    return {name.removeprefix(prefix): value for name, value in extras.items() if name.startswith(prefix)}


class Attachments:
    """The server's side of them, for one round. Without a `selector`, as in a probe, nobody takes part."""

    def __init__(
        self, buffers: State, selector: Selector | None = None, state: State | None = None, model: Array | None = None
    ) -> None:
        self._buffers, self._selector, self._state, self._model = buffers, selector, state or {}, model
        self.empty = not buffers and selector is None
        self._greeted: set[int] = set()
        self._uploads: dict[int, Payload] = {}
        self._returned: dict[int, tuple[float, Payload]] = {}

    def download(self, client: int) -> Payload:
        extras = prefixed(BUFFERS, self._buffers)
        if self._selector is not None and client not in self._greeted:
            self._greeted.add(client)
            extras |= prefixed(SELECTOR, self._selector.broadcast(self._state, client)) | {TAKE_PART: 1}
            if self._selector.reads_features:
                extras[MODEL] = self._model
        return extras

    def absorb(self, client: int, reply: Reply) -> None:
        if upload := unprefixed(SELECTOR, reply.extras):
            self._uploads[client] = upload
        if reply.weight > 0 and (buffers := unprefixed(BUFFERS, reply.extras)):
            self._returned[client] = reply.weight, buffers

    def selector_state(self, clients: int) -> State:
        if self._selector is None or not self._uploads:
            return self._state
        return self._selector.collect(self._state, dict(sorted(self._uploads.items())), clients)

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
