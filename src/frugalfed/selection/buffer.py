"""A selector on a live device: one sample at a time, with no simulator."""

import numpy as np
from numpy.typing import ArrayLike

from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.seeds import key_of
from frugalfed.core.selector import Selector, must_be_selector
from frugalfed.core.types import Array, Payload, State
from frugalfed.data.schema import Number, Schema
from frugalfed.models.builtin import Model
from frugalfed.selection.fresh import Fresh
from frugalfed.selection.store import SlotStore


class Buffer:
    """A selector's store, to be fed one sample at a time by your own program.

    Args:
        selector: The rule that decides which samples are kept. Left out, it is `Fresh()`.
        slots: The most samples that it keeps, apart from fewer than `chunk` that wait to be scored.
        features: The number of inputs in one sample.
        classes: The number of classes, or 0 for regression.
        model: The model that scores samples. Only a selector that reads features needs one.
        chunk: The number of arrivals that are scored at once. Left out, the selector chooses.
        name: The client's name. With the same name and seed, it keeps what the simulated client would.
        seed: Fixes the selector's random draws.
    """

    def __init__(
        self,
        selector: Selector | None = None,
        *,
        slots: int,
        features: int,
        classes: int,
        model: Model | None = None,
        chunk: int | None = None,
        name: str = "0",
        seed: int = 0,
    ) -> None:
        checks.whole("slots", slots)
        checks.whole("features", features)
        checks.whole("classes", classes, 0)
        checks.whole("chunk", 1 if chunk is None else chunk)
        selector = selector or Fresh()
        must_be_selector(selector)
        if selector.needs.simulation:
            raise InputError(f"{selector.name} is an oracle, and runs only in simulation.")
        schema = Schema(
            columns=[Number(f"x{index}") for index in range(features)],
            label=Number("label"),
            classes=[str(label) for label in range(classes)] or None,
        )
        network = model.build(schema) if model else None
        self._features = features
        self._classes = classes
        self._chunk = selector.chunk(chunk)
        self._size = network.size if network else None
        self._rows: dict[int, Array] = {}
        self._waiting: list[float] = []
        self._store = SlotStore(
            selector, slots, classes, key_of(seed, name, "store"), self._fetch, network, self._chunk
        )
        self._store.open(network.initial(seed) if network else None)

    def __len__(self) -> int:
        """The number of samples held, including those that wait to be scored."""
        return len(self._rows)

    def _fetch(self, handles: Array) -> Array:
        return np.array([self._rows[handle] for handle in handles], np.float32).reshape(-1, self._features)

    def offer(self, features: ArrayLike, label: float) -> None:
        """Offer one arrival: its encoded features, and its class index or, for regression, its number."""
        row = checks.vector("features", features).astype(np.float32)
        if row.size != self._features:
            raise SettingError("features", f"has {row.size} entries, but the buffer is for {self._features}.")
        if not checks.is_number(label) or (self._classes and label not in range(self._classes)):
            wanted = f"a class index from 0 to {self._classes - 1}" if self._classes else "a finite number"
            raise SettingError("label", f"must be {wanted}, not {label!r}.")
        number = self._store.state["seen"] + len(self._waiting)
        self._rows[number] = row
        self._waiting.append(label)
        if (number + 1) % self._chunk == 0:
            self._flush()

    def _flush(self) -> None:
        if self._waiting:
            seen = self._store.state["seen"]
            self._store.offer(np.arange(seen, seen + len(self._waiting)), np.array(self._waiting, np.float32))
            self._waiting = []
            self._rows = {int(handle): self._rows[handle] for handle in self._store.state["handles"]}

    def head_start(self, step: float) -> Array | None:
        """What the selector has learnt since the last turn, to add to the new model. Call it before `take_part`."""
        self._flush()
        return self._store.selector.head_start(self._store, step)

    def take_part(self, round: int, model: Array | None = None, download: Payload | None = None) -> Payload:
        """Receive a round's model and the selector's broadcast, and return the selector's upload."""
        if model is not None and self._size not in (None, np.size(model)):
            raise SettingError(
                "model", f"has {np.size(model):,} parameters, but the buffer's model has {self._size:,}."
            )
        self._flush()
        self._store.state["rounds"] = round + 1
        return self._store.take_part(None if model is None else np.array(model, np.float32), download or {})

    def samples(self) -> tuple[Array, Array, Array, float]:
        """The stored features, labels and sample weights, and the client's weight."""
        stored = self._store.samples()
        return stored.features, stored.labels.copy(), *self._store.weights()

    def state(self) -> State:
        """Named arrays and numbers, from which `restore` goes on exactly."""
        held = {"rows": self._fetch(np.array(list(self._rows))), "waiting": np.array(self._waiting, np.float32)}
        return self._store.state | {f"buffer.{name}": values for name, values in held.items()}

    def restore(self, state: State) -> None:
        """Go on from what `state` returned."""
        self._store.state = {name: value for name, value in state.items() if not name.startswith("buffer.")}
        self._waiting = state["buffer.waiting"].tolist()
        handles = [*state["handles"].tolist(), *range(state["seen"], state["seen"] + len(self._waiting))]
        self._rows = dict(zip(handles, state["buffer.rows"], strict=True))
