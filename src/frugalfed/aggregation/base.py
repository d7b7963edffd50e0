"""The aggregator protocol, and what each of its halves can see."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from frugalfed.core.messages import Request
from frugalfed.core.needs import Needs
from frugalfed.core.types import Array, Payload


class Update(NamedTuple):
    """One client's reply, before it leaves the client.

    Args:
        payload: What the method's client half returned.
        weight: The client's weight.
        request: What it answers.
        client: The client's name.
    """

    payload: Payload
    weight: float
    request: Request
    client: str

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
    """

    key: str
    values: Sequence[Any]
    weights: Sequence[float]
    origin: Any = 0

    @property
    def stacked(self) -> Array:
        """The values as one array, with a row for each client."""
        return np.asarray(self.values)


class Aggregator(ABC):
    """A frozen dataclass of settings with a client half and a server half. Subclass it and write `combine`.

    Whatever is averaged over clients goes through it: a method's replies, a module's buffers and a selector's uploads.
    """

    needs: ClassVar[Needs] = Needs()

    def contribute(self, update: Update) -> Update:
        """The client half: what to send in place of `update`."""
        return update

    @abstractmethod
    def combine(self, stack: Stack) -> Any:
        """The server half: one value of the shape of each in `stack`."""

    def total(self, stack: Stack) -> Any:
        """The server half, for an evaluation's counts: the sum of `stack`."""
        return sum(stack.values)
