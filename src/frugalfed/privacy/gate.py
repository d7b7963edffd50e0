"""A client's half of the privacy policy. The base class lets everything pass."""

from typing import Any, Protocol

from frugalfed.core.messages import Request
from frugalfed.core.types import Array, Payload, State
from frugalfed.models.trained import TrainedModel
from frugalfed.problems.base import BaseClient


class ScoredRows(Protocol):
    """A site's test rows under one model."""

    def marks(self) -> Array:
        """Each row's mark, as the task gives it."""

    def groups(self) -> Array | None:
        """Each row's group, if the rows have groups."""

    def sums(self, min_count: int) -> Payload:
        """The sums of an evaluation, without any that rests on fewer than `min_count` rows."""


class Gate:
    """Stands between one client's rows and the server: a request comes in through it, and the reply goes out."""

    def check(self, request: Request, *, aggregator_asks: bool) -> None:
        """Refuse work that is outside the plan, before anything looks at it. Some aggregators have requests too."""
        return

    def admit(self, request: Request, client: BaseClient, state: State) -> Any:
        """The oracles that the method's client half may use, or None if the client has nothing to tell."""
        return client

    def release(self, request: Request, payload: Payload, weight: float) -> tuple[Payload, float]:
        """What may leave of the method's reply, and with what weight."""
        return payload, weight

    def check_evaluation(self, request: Request) -> None:
        """Refuse a request for scores that is outside the plan."""
        return

    def scores(self, rows: ScoredRows, model: TrainedModel | None, min_count: int, *, final: bool) -> Payload:
        """What may leave of an evaluation."""
        return rows.sums(min_count)
