"""On a stream, a client trains only on the samples that its selector has kept."""

import msgspec
import numpy as np

from frugalfed.aggregation.base import Aggregator, Stack
from frugalfed.core.messages import Reply
from frugalfed.core.method import Replicating
from frugalfed.core.selector import Selector, Uploads
from frugalfed.core.types import Array, Payload, State
from frugalfed.models.trained import TrainedModel
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.stages.base import Attachment, Stage, Turn, prefixed, unprefixed
from frugalfed.selection.stores import Stores

_PREFIX = "s."
# In a request's extras: the model for the selector, and the mark of a client's first request in a real round.
_MODEL = "model"
_TAKES_PART = "part"


class StoreStage(Stage):
    """Gives a client its stored rows, and exchanges its selector's payloads with the server."""

    def __init__(self, parts: Parts, stores: Stores) -> None:
        self._stores = stores
        self._takes_head_start = parts.method.takes_head_start
        self.needed = parts.problem.stream is not None

    def before(self, turn: Turn) -> None:
        if not turn.opened.has_stored_rows:
            self._supply(turn)
            turn.opened.has_stored_rows = True
        turn.weight = turn.opened.client.weight
        if not turn.weight > 0:
            turn.answer({}, turn.weight)

    def _supply(self, turn: Turn) -> None:
        extras = turn.request.extras
        download = unprefixed(_PREFIX, extras) if _TAKES_PART in extras else None
        if download is not None and self._takes_head_start and "step" in turn.request.payload:
            self._add_head_start(turn)
        model = extras.get(_MODEL) if turn.model is None else turn.model
        turn.extras |= prefixed(_PREFIX, self._stores.serve(turn.opened.client, model, download))

    def _add_head_start(self, turn: Turn) -> None:
        request = turn.request
        head_start = self._stores.head_start(turn.index, request.round, request.payload["step"])
        if head_start is not None and np.isfinite(head_start).all():
            moved = request.payload | {"x": request.payload["x"] + head_start}
            turn.work = msgspec.structs.replace(request, payload=moved)


class _AggregatedUploads(Uploads):
    aggregator: Aggregator

    def _combine(self, key: str, values: list[Array], weights: list[float]) -> Array:
        return self.aggregator.combine(Stack(_PREFIX + key, values, weights))


class SelectorAttachment(Attachment):
    """Runs the selector's server half for one round, from its `state` and the present `model`."""

    def __init__(self, parts: Parts, selector: Selector, state: State, model: TrainedModel) -> None:
        self._parts = parts
        self._selector = selector
        self._state = state
        self._model = model
        self._sends_model = selector.reads_features and not isinstance(parts.method, Replicating)
        self._asked: set[int] = set()
        self._uploads: dict[int, Payload] = {}

    def download(self, client: int) -> Payload:
        if client in self._asked:
            return {}
        self._asked.add(client)
        extras = prefixed(_PREFIX, self._selector.broadcast(self._state, client))
        extras[_TAKES_PART] = 1
        if self._sends_model:
            extras[_MODEL] = self._model.parameters
        return extras

    def accepts(self, reply: Reply) -> bool:
        upload = unprefixed(_PREFIX, reply.extras)
        return not upload or self._selector.accepts(upload, self._model.schema.label_count, self._model.network)

    def keep(self, client: int, reply: Reply) -> None:
        if upload := unprefixed(_PREFIX, reply.extras):
            self._uploads[client] = upload

    def drop(self, client: int) -> None:
        self._uploads.pop(client, None)

    def next_state(self) -> State:
        if not self._uploads:
            return self._state
        uploads = _AggregatedUploads(sorted(self._uploads.items()))
        uploads.aggregator = self._parts.aggregator
        return self._selector.collect(self._state, uploads, len(self._parts.problem.names))
