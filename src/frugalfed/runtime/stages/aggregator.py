"""The aggregator's client half, such as adding masks. It is the last to see a reply."""

from frugalfed.aggregation.base import OPENED, OWN, Update
from frugalfed.core.types import State
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.stages.base import Stage, Turn


class AggregatorStage(Stage):
    """Answers the aggregator's own requests, and lets it change the method's reply."""

    def __init__(self, parts: Parts, opened_sums: State | None) -> None:
        self._opened_sums = opened_sums
        self._aggregator = parts.aggregator
        self._secret_of = parts.privacy.client_secret
        self.needed = parts.aggregator.changes_replies

    def before(self, turn: Turn) -> None:
        if self._opened_sums is not None:
            turn.opened.aggregator_memory[OPENED] = self._opened_sums
        if turn.request.kind.startswith(OWN):
            secret = self._secret_of(turn.opened.client.name)
            turn.answer(self._aggregator.answer(turn.request, secret, turn.opened.aggregator_memory), 1.0)

    def after(self, turn: Turn) -> None:
        name = turn.opened.client.name
        memory = turn.opened.aggregator_memory
        update = Update(turn.payload, turn.weight, turn.request, name, self._secret_of(name), memory)
        update = self._aggregator.contribute(update)
        turn.payload = update.payload
        turn.weight = update.weight
