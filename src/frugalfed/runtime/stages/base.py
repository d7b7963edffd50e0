"""The protocol of a client's stages, and of the server's attachments that feed them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from frugalfed.core.messages import Reply, Request
from frugalfed.core.types import Array, Payload, State
from frugalfed.privacy.gate import Gate
from frugalfed.problems.base import BaseClient


@dataclass(slots=True)
class OpenClient:
    """What a client keeps from one request to the next, within one round or probe."""

    client: BaseClient
    probe: int
    # Its last reply, which a repeat of that exchange gets again.
    exchange: int = -1
    reply: Reply | None = None
    has_stored_rows: bool = False
    aggregator_memory: State = field(default_factory=dict)


class Turn:
    """One client's work on one request. The stages change it in turn."""

    __slots__ = (
        "answered",
        "extras",
        "gate",
        "index",
        "model",
        "opened",
        "oracles",
        "payload",
        "request",
        "state",
        "weight",
        "work",
    )
    gate: Gate

    def __init__(self, index: int, opened: OpenClient, request: Request, state: State) -> None:
        self.index = index
        self.opened = opened
        self.request = request
        # The client's own copy of the model, if it keeps one.
        self.model: Array | None = None
        # What the method's client half gets.
        self.state = state
        self.work = request
        self.oracles: Any = opened.client
        # The reply.
        self.payload: Payload = {}
        self.extras: Payload = {}
        self.weight = opened.client.weight
        self.answered = False

    def answer(self, payload: Payload, weight: float) -> None:
        """End the turn here. The method and the other stages are left out."""
        self.payload = payload
        self.weight = weight
        self.answered = True


class Stage:
    """One concern of a client's, with a step before the method's reply and a step after it."""

    # False if the run has no use for it.
    needed = True

    def before(self, turn: Turn) -> None:
        return

    def after(self, turn: Turn) -> None:
        return


class Attachment(ABC):
    """The server's side of a stage, for one round: what travels in the `extras` of its requests and replies."""

    @abstractmethod
    def download(self, client: int) -> Payload:
        """The extras for one client's next request."""

    @abstractmethod
    def accepts(self, reply: Reply) -> bool:
        """Whether its part of a reply's extras has the right shape."""

    @abstractmethod
    def keep(self, client: int, reply: Reply) -> None:
        """Note its part of a reply that every attachment accepts."""

    @abstractmethod
    def drop(self, client: int) -> None:
        """Forget what a client sent earlier in the round, since it has stopped answering."""


def prefixed(prefix: str, payload: Payload) -> Payload:
    """Each stage's extras have a prefix of their own."""
    return {prefix + name: value for name, value in payload.items()}


def unprefixed(prefix: str, extras: Payload) -> Payload:
    return {name.removeprefix(prefix): value for name, value in extras.items() if name.startswith(prefix)}
