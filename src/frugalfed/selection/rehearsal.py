"""Learn from each arrival before dropping it, mixed with the stored samples."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from frugalfed.core import checks
from frugalfed.core.selector import Samples, Selector, Store
from frugalfed.core.types import Array, Payload
from frugalfed.selection.fresh import FLOOR, chances_of_labels

# The stored samples' share of a step between turns. The rest is the arrivals'.
STORED_SHARE = 0.2
# The priority that a stored sample loses at each turn.
AGEING = 2.0
# The scale of the Gumbel noise on a new sample's priority.
NOISE = 0.5


@dataclass(frozen=True, kw_only=True)
class Rehearsal(Selector):
    """A selector that learns from every arrival, and keeps recent, hard samples of as many labels as it can.

    Between its turns, a client adds up its arrivals' gradients. After every `batch` of them, it takes a step on those
    and on its stored samples. Its next turn starts from the server's model plus what it has learnt. The model that is
    served is an average over recent rounds.

    Under a method other than FedAvg and its kin, it takes no gradient and only keeps samples.

    Args:
        batch: The number of arrivals for one step between turns.
    """

    name = "rehearsal"
    decides_alone: ClassVar[bool] = True
    average: ClassVar[int] = 60

    batch: int = 16

    def __post_init__(self) -> None:
        checks.whole("batch", self.batch)

    @property
    def most_at_once(self) -> int:  # type: ignore[override]
        return self.batch

    def _gradient(self, store: Store, samples: Samples, weights: Array) -> Array:
        # "own" is the client's model after its steps since the last turn.
        model = store.state["own" if "own" in store.state else "model"]
        # A copy of the network leaves the run's running statistics as they are.
        network = store.network.with_buffers(store.network.buffers)
        return network.gradient(model, samples.features, samples.labels, weights, store.state["seen"])[1]

    def _step(self, store: Store) -> None:
        state = store.state
        gradient = store.state.pop("gradients")
        stored = store.samples()
        if len(stored):
            weights = self.weights(store)[0]
            gradient = gradient + self._gradient(store, stored, STORED_SHARE * weights / weights.mean())
        state["own"] = state.get("own", state["model"]) - np.float32(state["step"]) * gradient

    def priorities(self, store: Store, arrivals: Samples) -> Array:
        state = store.state
        if state.get("step"):
            if "gradients" in state and state["seen"] % self.batch == 0:
                self._step(store)
            weight = (1 - STORED_SHARE) * len(arrivals) / self.batch
            gradient = self._gradient(store, arrivals, np.full(len(arrivals), weight))
            state["gradients"] = state["gradients"] + gradient if "gradients" in state else gradient
        priorities = AGEING * state["turns"] - NOISE * np.log(-np.log(store.uniform(arrivals)))
        if store.classes > 1:
            return priorities + np.log(1 - chances_of_labels(store, arrivals) + FLOOR)
        return priorities

    def open(self, store: Store) -> None:
        # The fullest label gives way, and among equals the lowest priority.
        store.state |= {
            "quota": np.zeros(store.classes),
            "earlier": store.state["counts"],
            "lately": np.zeros(store.classes),
        }

    def download(self, store: Store, payload: Payload) -> None:
        lately = store.state["counts"] - store.state["earlier"]
        if lately.any():
            store.state |= {"earlier": store.state["counts"], "lately": lately / lately.sum()}

    def weights(self, store: Store) -> tuple[Array, float]:
        """A label's samples share its part of the arrivals.

        Half of that part is judged from all arrivals, and half from those of the last turn.
        """
        labels = store.queues(store.samples())
        rates = store.rates
        shares = rates / rates.sum() + store.state["lately"]
        return shares[labels] / np.bincount(labels)[labels], float(rates.sum())

    def head_start(self, store: Store, step: float) -> Array | None:
        if "gradients" in store.state:
            self._step(store)
        local_model = store.state.pop("own", None)
        store.state["step"] = step
        return None if local_model is None else local_model - store.state["model"]
