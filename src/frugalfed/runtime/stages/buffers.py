"""A module's running statistics, such as BatchNorm's, which travel beside its parameters and are averaged too."""

import numpy as np

from frugalfed.aggregation.base import Aggregator, Stack
from frugalfed.core.messages import Reply
from frugalfed.core.types import Payload, State
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.replies import fault
from frugalfed.runtime.stages.base import Attachment, Stage, Turn, prefixed, unprefixed

_PREFIX = "b."


def buffers_as_extras(buffers: State) -> Payload:
    return prefixed(_PREFIX, buffers)


def buffers_in(extras: Payload) -> State:
    return unprefixed(_PREFIX, extras)


class BuffersStage(Stage):
    """Gives a client the server's buffers, and sends back what its work has made of them."""

    def __init__(self, parts: Parts) -> None:
        self.needed = bool(parts.problem.first_buffers())

    def before(self, turn: Turn) -> None:
        if buffers := buffers_in(turn.request.extras):
            turn.opened.client.use_buffers(buffers)

    def after(self, turn: Turn) -> None:
        turn.extras |= buffers_as_extras(turn.opened.client.buffers())


class BuffersAttachment(Attachment):
    """Sends the server's buffers, and combines those that come back."""

    def __init__(self, buffers: State, aggregator: Aggregator) -> None:
        self._buffers = buffers
        self._aggregator = aggregator
        self._returned: dict[int, Reply] = {}

    def download(self, client: int) -> Payload:
        return buffers_as_extras(self._buffers)

    def accepts(self, reply: Reply) -> bool:
        buffers = buffers_in(reply.extras)
        return not (buffers and fault(buffers, self._buffers))

    def keep(self, client: int, reply: Reply) -> None:
        if reply.weight > 0 and buffers_in(reply.extras):
            self._returned[client] = reply

    def drop(self, client: int) -> None:
        self._returned.pop(client, None)

    def combined(self) -> State:
        """The next buffers, each in its own shape and type."""
        if not self._returned:
            return self._buffers
        replies = [self._returned[client] for client in sorted(self._returned)]
        weights = [reply.weight for reply in replies]
        combined = {}
        for name, old in self._buffers.items():
            values = [reply.extras[_PREFIX + name] for reply in replies]
            mean = self._aggregator.combine(Stack(_PREFIX + name, values, weights, old))
            combined[name] = np.array(mean if old.dtype.kind == "f" else np.rint(mean), old.dtype)
        return combined
