"""On a stream, a client trains only on the samples that its selector has kept."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from frugalfed.aggregation.base import Aggregator, Stack
from frugalfed.core.messages import Reply, Request
from frugalfed.core.method import Replicating
from frugalfed.core.seeds import generator
from frugalfed.core.selector import Selector, Uploads
from frugalfed.core.types import Array, Payload, State
from frugalfed.kernels.crew import Crew
from frugalfed.models.trained import TrainedModel
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.stages.base import Attachment, Stage, Turn, prefixed, unprefixed
from frugalfed.selection.stores import Occasion, Stores

_PREFIX = "s."
# In a request's extras: the model for the selector, and the mark of a client's first request in a real round.
_MODEL = "model"
_TAKES_PART = "part"


class Supply(NamedTuple):
    """What one client of a cohort gets from its store.

    Attributes:
        rows: The rows that it trains on.
        weights: Their weights.
        weight: The client's weight.
        start: Where its local steps start, if not at the request's model.
        extras: Its selector's upload, as a reply carries it.
    """

    rows: Array
    weights: Array
    weight: float
    start: Array | None
    extras: Payload


class StoreStage(Stage):
    """Gives a client its stored rows, and exchanges its selector's payloads with the server."""

    def __init__(self, parts: Parts, stores: Stores) -> None:
        self._parts = parts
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
        request = turn.request
        if (start := self._moved_start(turn.index, request)) is not None:
            turn.work = msgspec.structs.replace(request, payload=request.payload | {"x": start})
        upload = self._stores.serve(turn.opened.client, *_for_selector(request, turn.model))
        turn.extras |= prefixed(_PREFIX, upload)

    def supply_cohort(
        self, indices: Sequence[int], requests: Sequence[Request], copy: Array | None, crew: Crew
    ) -> list[Supply]:
        """The stage's work for several clients at once. `copy` is their copy of the model, if they keep one."""
        first = requests[0]
        occasion = self._occasion(first)
        self._stores.catch_up(indices, first.round, occasion, crew)
        if crew.has_helpers and _TAKES_PART in first.extras:
            self._stores.work_ahead(self._likely_cohort(first.round + 1), first.round + 1, occasion, crew)
        supplies = []
        for index, request in zip(indices, requests, strict=True):
            start = self._moved_start(index, request)
            upload, rows, weights, weight = self._stores.take_turn(index, *_for_selector(request, copy))
            supplies.append(Supply(rows, weights, weight, start, prefixed(_PREFIX, upload)))
        return supplies

    def _likely_cohort(self, round: int) -> Sequence[int]:
        """The clients that `RoundServer` will draw for a round of a simulation."""
        parts = self._parts
        everyone = range(len(parts.problem.names))
        size = parts.cohort_size(len(everyone))
        return parts.privacy.cohort(round, everyone, size, lambda purpose: generator(parts.seed, purpose, round, 0))

    def catch_up_together(self, indices: Sequence[int], request: Request, crew: Crew) -> None:
        """For clients that will answer one by one, work through their arrivals together first."""
        if self._stores.fits_cohort and (request.probe or _TAKES_PART in request.extras):
            self._stores.catch_up(indices, request.round, self._occasion(request), crew)

    def _occasion(self, request: Request) -> Occasion:
        if self._wants_head_start(request):
            return Occasion.HEAD_START
        return Occasion.LOOK if request.probe else Occasion.TURN

    def _wants_head_start(self, request: Request) -> bool:
        return self._takes_head_start and _TAKES_PART in request.extras and "step" in request.payload

    def _moved_start(self, index: int, request: Request) -> Array | None:
        """The request's model plus the client's head start, if it has a sound one."""
        if not self._wants_head_start(request):
            return None
        head_start = self._stores.head_start(index, request.round, request.payload["step"])
        if head_start is None or not np.isfinite(head_start).all():
            return None
        return request.payload["x"] + head_start


def _for_selector(request: Request, copy: Array | None) -> tuple[Array | None, Payload | None]:
    """The model for a client's selector, and its download if the client takes part."""
    extras = request.extras
    model = extras.get(_MODEL) if copy is None else copy
    return model, unprefixed(_PREFIX, extras) if _TAKES_PART in extras else None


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
