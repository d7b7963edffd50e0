"""The privacy policy's client half, as the first stage that a request passes and the last."""

from frugalfed.runtime.parts import Parts
from frugalfed.runtime.stages.base import Stage, Turn


class PlanStage(Stage):
    """Has the client's `Gate` hold a request to the run's plan, before any other stage sees it."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self.needed = not parts.privacy.passes_replies

    def before(self, turn: Turn) -> None:
        parts = self._parts
        turn.gate = parts.privacy.gate(parts.method, parts.problem, turn.opened.client.name)
        turn.gate.check(turn.request, aggregator_asks=parts.aggregator.changes_replies)


class GateStage(Stage):
    """Has that gate give the method its oracles, and release the method's reply."""

    def __init__(self, parts: Parts) -> None:
        self.needed = not parts.privacy.passes_replies

    def before(self, turn: Turn) -> None:
        turn.oracles = turn.gate.admit(turn.request, turn.opened.client, turn.state)
        if turn.oracles is None:
            turn.answer({}, 0.0)

    def after(self, turn: Turn) -> None:
        turn.payload, turn.weight = turn.gate.release(turn.request, turn.payload, turn.weight)
