"""One client's slots. The simulator and a live device both use this."""

from collections.abc import Callable

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.network import Network
from frugalfed.core.selector import Samples, Selector
from frugalfed.core.types import Array, Payload, State
from frugalfed.kernels import routines

_NO_QUOTA = np.empty(0)
_NO_SAMPLES = np.empty(0, np.int64)


class SlotStore:
    """One client's stored samples.

    The store holds no features itself. It knows a sample by a handle, which `fetch` turns into features.
    """

    def __init__(
        self,
        selector: Selector,
        slots: int,
        classes: int,
        key: int,
        fetch: Callable[[Array], Array],
        network: Network | None,
        chunk: int,
    ) -> None:
        self.selector = selector
        self.slots = slots
        self.classes = max(classes, 1)
        self.key = key
        self._fetch = fetch
        self._network = network
        self.chunk = chunk
        self._routines = routines(network.compiled if network else True)
        self.state: State = {}

    def open(self, model: Array | None) -> None:
        self.state = {
            "handles": _NO_SAMPLES,
            "numbers": _NO_SAMPLES,
            "labels": np.empty(0, np.float32),
            "priorities": np.empty(0),
            "counts": np.zeros(self.classes, np.int64),
            "seen": 0,
            "rounds": 0,
            "turns": 0,
        }
        self._keep_model(model)
        self.selector.open(self)

    def _keep_model(self, model: Array | None) -> None:
        if model is not None and self.selector.reads_features:
            self.state["model"] = model

    @property
    def network(self) -> Network:
        if self._network is None:
            raise InputError(f"The selector {self.selector.name} scores samples with a model. Give it one.")
        return self._network

    @property
    def rates(self) -> Array:
        return self.state["counts"] / max(self.state["rounds"], 1)

    def samples(self) -> Samples:
        handles = self.state["handles"]
        return Samples(self.state["numbers"], self.state["labels"], lambda: self._fetch(handles))

    def outputs(self, samples: Samples) -> Array:
        forward = self.network.row_outputs if self.chunk == 1 else self.network.outputs
        return forward(self.state["model"], samples.features)

    def queues(self, samples: Samples) -> Array:
        return samples.labels.astype(np.int64) if self.classes > 1 else np.zeros(len(samples), np.int64)

    def uniform(self, samples: Samples) -> Array:
        return self._routines.uniforms(self.key, samples.numbers)

    def offer(self, handles: Array, labels: Array, priorities: Array | None = None) -> None:
        """Offer the next arrivals, in order. Only an oracle gives `priorities`."""
        state = self.state
        seen = self.state["seen"]
        arrivals = Samples(np.arange(seen, seen + len(handles)), labels, lambda: self._fetch(handles))
        queues = self.queues(arrivals)
        if priorities is None:
            priorities = np.asarray(self.selector.priorities(self, arrivals), np.float64)
        if priorities.shape != (len(arrivals),):
            raise ValueError(f"the selector gave priorities of shape {priorities.shape} for {len(arrivals)} arrivals")
        quota = state.get("quota", _NO_QUOTA)
        if len(quota) not in (0, self.classes):
            raise ValueError(f"the selector's quota has {len(quota)} entries for {self.classes} labels")
        every_queue = np.concatenate([self.queues(self.samples()), queues])
        new = {"handles": handles, "numbers": arrivals.numbers, "labels": labels, "priorities": priorities}
        joined = {name: np.concatenate([state[name], values]) for name, values in new.items()}
        crowding = float(state.get("crowding", np.inf))
        kept = self._routines.survivors(
            every_queue, joined["priorities"], len(state["handles"]), self.slots, quota, crowding
        )
        state.update({name: values[kept] for name, values in joined.items()})
        state["counts"] = state["counts"] + np.bincount(queues, minlength=self.classes)
        state["seen"] = seen + len(handles)

    def take_part(self, model: Array | None, download: Payload) -> Payload:
        """Begin a turn: take in the new model and the selector's download, and return the selector's upload."""
        upload = self.selector.upload(self)
        self.state["turns"] += 1
        self._keep_model(model)
        self.selector.download(self, download)
        return upload

    def weights(self) -> tuple[Array, float]:
        """Sample weights with a mean of 1, and the client's weight: 0 if there is nothing to train on."""
        stored = len(self.state["handles"])
        weights, weight = self.selector.weights(self) if stored else (np.empty(0), 0.0)
        if len(weights) != stored:
            raise ValueError(f"the selector gave {len(weights)} weights for {stored} samples")
        total = float(np.add.reduce(weights))
        if total > 0:
            return np.asarray(weights) * (stored / total), float(weight)
        return np.ones(stored), 0.0
