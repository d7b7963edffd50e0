"""The selector protocol, and what a selector's client half can see."""

from collections.abc import Callable
from typing import ClassVar, Protocol, runtime_checkable

import numpy as np

from frugalfed.core.errors import SettingError
from frugalfed.core.needs import Needs
from frugalfed.core.network import Network
from frugalfed.core.types import Array, Payload, State


class Samples:
    """Some arrivals, or what a client stores.

    Args:
        numbers: Each one's place among the client's arrivals, from 0.
        labels: Class indices, or numbers.
        fetch: Gives their `features`, when those are asked for.
    """

    __slots__ = ("_fetch", "labels", "numbers")

    def __init__(self, numbers: Array, labels: Array, fetch: Callable[[], Array]) -> None:
        self.numbers = numbers
        self.labels = labels
        self._fetch = fetch

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def features(self) -> Array:
        return self._fetch()


class Store(Protocol):
    """One client's slots.

    `state` holds named arrays and numbers: "priorities", "counts" (arrivals by label), "turns" (rounds
    taken part in), "model" (the last one received), an optional "quota" of slots for each label, and
    whatever the selector adds. Replace its arrays; never edit them.
    """

    slots: int
    # 1 for regression.
    classes: int
    state: State

    @property
    def network(self) -> Network: ...

    @property
    def rates(self) -> Array:
        """Arrivals a round for each label, as counted so far."""

    def samples(self) -> Samples: ...

    def outputs(self, samples: Samples) -> Array:
        """The last model's outputs: one forward pass."""

    def queues(self, samples: Samples) -> Array:
        """Each sample's label as an index; all 0 for regression."""

    def uniform(self, samples: Samples) -> Array:
        """A number in (0, 1) for each sample, fixed by the seed, the client and its arrival number."""


class Uploads(dict[int, Payload]):
    """One round's uploads, by client number. In a run, `mean` goes through the run's aggregator."""

    def mean(self, key: str, weight: str) -> Array:
        """The mean of one entry over the uploads that have it, weighted by another entry."""
        uploads = [upload for upload in self.values() if key in upload]
        return self._combine(key, [upload[key] for upload in uploads], [upload[weight] for upload in uploads])

    def _combine(self, key: str, values: list[Array], weights: list[float]) -> Array:
        return np.average(values, 0, weights).astype(values[0].dtype)


@runtime_checkable
class Selector(Protocol):
    """A frozen dataclass of settings that decides which samples a client keeps.

    Subclass it and write `priorities`. A full store drops its lowest priority: among all its samples,
    or, if there is a "quota", among those of the labels most over theirs. A finite "crowding"
    softens that into a cost in priority for each sample over the quota. Ties drop the oldest.
    """

    needs: ClassVar[Needs] = Needs()
    # False for a selector that reads neither features nor the model, which is then not sent for it.
    reads_features: ClassVar[bool] = True
    # True if an arrival's priority does not depend on those shown with it. Then no arrival waits for a chunk.
    decides_alone: ClassVar[bool] = False
    # The simulator shows such a selector at most so many arrivals at once, cut by their numbers.
    most_at_once: ClassVar[int] = 1024
    # The rounds that the served model is averaged over, unless the stream says otherwise.
    average: ClassVar[int] = 1

    @property
    def name(self) -> str:
        """What runs record."""
        return type(self).__name__

    def chunk(self, asked: int | None) -> int:
        """How many arrivals are scored at once."""
        return asked or (1 if self.decides_alone else 16)

    def priorities(self, store: Store, arrivals: Samples) -> Array:
        """How much each arrival is worth keeping. NaN refuses it, even when a slot is free."""

    def open(self, store: Store) -> None:
        """Client half: set up an empty store."""
        return

    def head_start(self, store: Store, step: float) -> Array | None:
        """Client half, under a method that `takes_head_start`: what to add to the new model before its steps."""
        return None

    def upload(self, store: Store) -> Payload:
        """Client half: what to send on taking part, before the new model arrives."""
        return {}

    def download(self, store: Store, payload: Payload) -> None:
        """Client half: the new model is in the store, and `payload` is from `broadcast`."""
        return

    def weights(self, store: Store) -> tuple[Array, float]:
        """Client half: a weight for each stored sample, and the client's weight at the server."""
        return np.ones(len(store.samples())), float(store.rates.sum())

    def broadcast(self, state: State, client: int) -> Payload:
        """Server half: what one client gets on taking part. `state` starts empty."""
        return {}

    def accepts(self, upload: Payload, classes: int, network: Network) -> bool:
        """Server half: whether an upload is fit for `collect`. A reply with any other is dropped."""
        return True

    def collect(self, state: State, uploads: dict[int, Payload], clients: int) -> State:
        """Server half: the next state, from this round's uploads by client number. A fleet's `clients` can grow."""
        return state

    def doubt(self, state: State) -> str | None:
        """Server half: a warning about the run, if its last state calls for one."""
        return None


def must_be_selector(selector: object) -> None:
    if Selector not in type(selector).__mro__:
        raise SettingError("selector", f"must be like ff.ODE(), or of a subclass of ff.Selector, not {selector!r}.")
