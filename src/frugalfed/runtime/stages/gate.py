"""The privacy policy's client half. It is the last to see a request, and the first to see the reply."""

from frugalfed.runtime.parts import Parts
from frugalfed.runtime.stages.base import Stage, Turn


class GateStage(Stage):
    """Has the client's `Gate` admit the request and release the reply."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    def before(self, turn: Turn) -> None:
        parts = self._parts
        turn.gate = parts.privacy.gate(parts.method, parts.problem, turn.opened.client.name)
        turn.oracles = turn.gate.admit(turn.request, turn.opened.client, turn.state)

    def after(self, turn: Turn) -> None:
        turn.payload, turn.weight = turn.gate.release(turn.request, turn.payload, turn.weight)
