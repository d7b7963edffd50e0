"""Under a `Replicating` method each client keeps its own copy of the model, and requests carry only the changes."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.messages import Request
from frugalfed.core.method import Method, Replicating
from frugalfed.core.types import Payload, State
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.stages.base import Stage, Turn, prefixed, unprefixed

_PREFIX = "n."
# In a reply's extras: the update did not lead on from the client's copy, so it needs the whole model.
STALE = "stale"


def model_update(method: Method, state: State | None, client: int | None) -> Payload:
    """The server's side: the extras that bring a client's copy up to `state`, or with None any copy at all."""
    if not (state and isinstance(method, Replicating)):
        return {}
    return prefixed(_PREFIX, method.model_update(state, client))


def model_updates(method: Method, state: State | None, clients: Sequence[int]) -> list[Payload]:
    """Each client's `model_update`."""
    if not (state and isinstance(method, Replicating)):
        return [{} for _ in clients]
    return [prefixed(_PREFIX, update) for update in method.model_updates(state, clients)]


def update_in(extras: Payload) -> Payload:
    return unprefixed(_PREFIX, extras)


class ModelCopyStage(Stage):
    """Brings a client's copy up to date before it works."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self.needed = isinstance(parts.method, Replicating)
        # The last copy that was brought up to date, the bytes of its update, and the outcome.
        self._last: tuple[State, dict[str, bytes], State | None] = ({}, {}, None)
        # The copy that the last cohort shared.
        self._shared: State = {}

    @cached_property
    def _first_copy(self) -> State:
        return self._parts.problem.start(self._parts.seed)

    def before(self, turn: Turn) -> None:
        update = update_in(turn.request.extras)
        if not update:
            return
        copy = self.caught_up(turn.state, update)
        if copy is None:
            turn.extras[STALE] = 1
            turn.answer({}, 0.0)
        else:
            turn.state = copy
            turn.model = copy["x"]

    def shared_by(self, copies: Sequence[State], requests: Sequence[Request]) -> State | None:
        """The one copy that a cohort's updates all lead to, or None if some client's may be stale."""
        method = cast(Replicating, self._parts.method)
        updates = [update_in(request.extras) for request in requests]
        copies = [copy or self._first_copy for copy in copies]
        if not (all(updates) and all(map(method.reaches, copies, updates))):
            return None
        # The last cohort's copy has the least to catch up on. After a probe it leads nowhere.
        shared = method.catch_up(self._shared, updates[0], self._parts.problem) if self._shared else None
        self._shared = shared or method.catch_up(copies[0], updates[0], self._parts.problem) or {}
        return self._shared or None

    def caught_up(self, state: State, update: Payload) -> State | None:
        """The copy after the update. Clients with the same copy and the same update share the work and its result."""
        copy = state or self._first_copy
        update_bytes = {name: np.asarray(value).tobytes() for name, value in update.items()}
        last_copy, last_bytes, outcome = self._last
        same_copy = copy.keys() == last_copy.keys() and all(copy[name] is last_copy[name] for name in copy)
        if not (same_copy and update_bytes == last_bytes):
            try:
                outcome = cast(Replicating, self._parts.method).catch_up(copy, update, self._parts.problem)
            except (KeyError, TypeError, ValueError, OverflowError) as error:
                raise InputError(f"The server's update of the model is malformed: {error!r}.") from error
            self._last = (copy, update_bytes, outcome)
        return outcome
