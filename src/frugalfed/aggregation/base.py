"""The aggregator protocol, and what each of its halves can see."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from frugalfed.core.messages import Reply, Request
from frugalfed.core.needs import Needs
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array, Payload, State

# The kinds of request and the extras that are an aggregator's own begin with this.
OWN = "a."
# In a client's memory, on a device only: a dictionary that outlasts the round and the process.
OPENED = "opened"


class Update(NamedTuple):
    """One client's reply, before it leaves the client.

    Args:
        payload: What the method's client half returned.
        weight: The client's weight.
        request: What it answers.
        client: The client's name.
        secret: The client's own key.
        memory: A dictionary that lasts for the round.
        subject: What the reply is about, where two different replies could be about the same.
    """

    payload: Payload
    weight: float
    request: Request
    client: str
    secret: Secret
    memory: State
    subject: Array | None = None

    def change(self, key: str) -> Any:
        """One entry, less what the server sent under its name: for "x", the client's change to the model."""
        return self.payload[key] - self.request.payload.get(key, 0)


class Stack(NamedTuple):
    """One entry of an exchange's replies, in the order of the clients' names.

    Args:
        key: The entry's name.
        values: Each client's array or number.
        weights: Each client's weight.
        origin: What the server sent under that name, or else 0.
        set_aside: Call it with the places of the values that were not trusted, for the summary to name their clients.
    """

    key: str
    values: Sequence[Any]
    weights: Sequence[float]
    origin: Any = 0
    set_aside: Callable[[Sequence[int]], None] = lambda places: None

    @property
    def stacked(self) -> Array:
        """The values as one array, with a row for each client."""
        return np.asarray(self.values)


class Gathering(Protocol):
    """One request of a method's, as an aggregator that runs a protocol of its own sees it."""

    # The clients to ask, by number; what the method sends, and expects back; and the server's cache.
    clients: Sequence[int]
    sent: Payload
    expect: Payload
    cache: dict[str, Any]

    def send(self, clients: Sequence[int], extras: Payload) -> Mapping[int, Reply]:
        """Send the method's request, with these extras added."""

    def ask(self, kind: str, clients: Sequence[int], payload: Payload) -> Mapping[int, Reply]:
        """One more exchange, which `Aggregator.answer` replies to."""

    def ask_each(self, kind: str, payloads: Mapping[int, Payload]) -> Mapping[int, Reply]:
        """The same, with entries for each client, which come as its request's extras."""


class Aggregator(ABC):
    """A frozen dataclass of settings with a client half and a server half. Subclass it and write `combine`.

    Whatever is averaged over clients goes through it: a method's replies, a module's buffers and a selector's uploads.
    Only a method's replies go through `contribute`. `gather` and `answer` serve `Masked`, and are not for subclasses.
    """

    needs: ClassVar[Needs] = Needs()

    def contribute(self, update: Update) -> Update:
        """The client half: what to send in place of `update`."""
        return update

    @abstractmethod
    def combine(self, stack: Stack) -> Any:
        """The server half: one value of the shape of each in `stack`."""

    def gather(self, gathering: Gathering) -> Mapping[int, Reply]:
        """The server half: get the replies that `combine` will see."""
        return gathering.send(gathering.clients, {})

    def answer(self, request: Request, secret: Secret, memory: State) -> Payload:
        """The client half of the further exchanges that `gather` makes."""
        raise NotImplementedError(f"{type(self).__name__} has no request {request.kind!r}")

    def total(self, stack: Stack) -> Any:
        """The server half, for an evaluation's counts: the sum of `stack`."""
        return sum(stack.values)

    def liars(self, clients: int) -> int:
        """How many of so many clients it withstands. Their summaries and scores are then not taken on trust either."""
        return 0

    @property
    def changes_replies(self) -> bool:
        """Whether it has a client half."""
        return type(self).contribute is not Aggregator.contribute

    @property
    def is_plain_mean(self) -> bool:
        """Whether it is the weighted mean of the replies as they are, which a backend may then work out itself."""
        return False
