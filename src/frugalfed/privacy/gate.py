"""A privacy policy's client half. The base class is the gate of a run without differential privacy."""

from typing import Any, Protocol

from frugalfed.core.messages import Request
from frugalfed.core.types import Array, Payload, State
from frugalfed.models.trained import TrainedModel
from frugalfed.problems.base import BaseClient


class ScoredRows(Protocol):
    """A site's test rows under one model."""

    def marks(self) -> Array:
        """Each row's mark, as the task gives it."""

    def sums(self, min_count: int) -> Payload:
        """The sums of an evaluation, without any that rests on fewer than `min_count` rows."""


class Gate:
    """Stands between one client's rows and the server: a request comes in through it, and the reply goes out."""

    def admit(self, request: Request, client: BaseClient, state: State) -> Any:
        """Refuse the request, or return the oracles that the method's client half may use for it."""
        return client

    def release(self, request: Request, payload: Payload, weight: float) -> tuple[Payload, float]:
        """What may leave of the method's reply, and with what weight."""
        return payload, weight

    def scores(self, rows: ScoredRows, model: TrainedModel | None, min_count: int, *, final: bool) -> Payload:
        """What may leave of an evaluation."""
        return rows.sums(min_count)
