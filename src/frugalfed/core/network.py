"""What the rest of the library needs from a model."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import numpy as np

from frugalfed.core.types import Array, Metrics, State


class Head(Protocol):
    """The side of a `Task` that a network uses: it turns the network's outputs into losses and answers."""

    @property
    def outputs(self) -> int: ...

    @property
    def code(self) -> int | None:
        """The kernels' number for the same loss, or None if they lack it."""

    def losses(self, outputs: Array, labels: Array) -> Array: ...

    def slopes(self, outputs: Array, labels: Array) -> Array: ...

    def targets(self, labels: Array) -> Array: ...

    def answers(self, outputs: Array) -> Array: ...

    def probabilities(self, outputs: Array) -> Array: ...


class TextReader(Protocol):
    """Turns texts into a network's last `width` inputs. Readers with the same `key` give the same inputs."""

    width: int
    key: str
    # The model that it was made from, with the commit that was loaded.
    settings: Any
    # A hash of the reader's vocabulary and weights.
    digest: str

    def __call__(self, texts: Array) -> Array: ...


class Network(Protocol):
    """A model bound to the shape of its data. Its parameters are one flat float32 vector, `w`.

    A sample's loss includes the term l2/2 ‖w‖².
    """

    size: int
    l2: float
    head: Head
    last_layer: slice
    # Running statistics, such as BatchNorm's. Training replaces the dictionary and never edits it.
    buffers: State
    # Whether a row's training loss depends on nothing but that row and the parameters.
    rows_independent: bool = True
    reader: TextReader | None = None
    # Whether `w` is not the parameters, but the log of scalars that leads to them.
    stores_scalar_log: bool = False
    # False where memory matters more than speed, so that NumPy stands in for the kernels.
    compiled: bool = True
    # A smaller change of `w` would be lost in the network's own rounding.
    least_radius: float = 0.0
    # The matrices that `w` is made of, a row each: units, inputs, and 1 if biases follow. None if it has no matrix.
    blocks: Array | None = None

    @property
    def has_kernels(self) -> bool:
        """Whether compiled loops can train it."""
        return False

    def initial(self, seed: int) -> Array: ...

    def outputs(self, w: Array, features: Array) -> Array: ...

    def row_outputs(self, w: Array, features: Array) -> Array:
        """The outputs with the bits that each row would get alone; a batch's size changes the last ones."""
        return np.concatenate([self.outputs(w, row[None]) for row in features])

    def loss(self, w: Array, features: Array, labels: Array, weights: Array, noise: int, track: bool) -> float:
        """The mean weighted training loss. `noise` seeds dropout; `track` updates the buffers."""

    def gradient(self, w: Array, features: Array, labels: Array, weights: Array, noise: int) -> tuple[float, Array]: ...

    def values(self, w: Array, direction: Array, features: Array, labels: Array, *, last_layer: bool = False) -> Array:
        """⟨∇l, direction⟩ for each row, without forming a gradient."""

    def values_and_sum(
        self, w: Array, direction: Array, features: Array, labels: Array, *, last_layer: bool = False
    ) -> tuple[Array, Array]:
        """The values, and the sum of the rows' gradients."""

    def gradient_norms(self, w: Array, features: Array, labels: Array) -> Array: ...

    def penalty(self, w: Array) -> float:
        return self.l2 / 2 * float(np.square(w, dtype=np.float64).sum()) if self.l2 else 0.0

    def mean_loss(self, w: Array, outputs: Array, labels: Array, weights: Array) -> float:
        return float(self.head.losses(outputs, labels) @ weights) / len(labels) + self.penalty(w)

    def named_parameters(self, w: Array) -> dict[str, float]:
        """The parameters by name and in the user's units, where they have names."""
        return {}

    def doubts(self, features: Array) -> Iterable[str]:
        """Warnings about what it makes of these rows."""
        return ()

    def with_buffers(self, buffers: State) -> "Network":
        return self

    def frozen(self) -> State:
        """Parameters outside `w`, which a saved model needs too."""
        return {}

    def constants(self) -> State:
        """Buffers that training never changes, which a saved model needs too."""
        return {}

    def digest(self) -> str:
        """A hash of all that does not travel, for parties to check that they hold the same."""
        digest = hashlib.sha256(f"{self.size} {self.reader and self.reader.digest}".encode())
        for array in (self.frozen() | self.constants()).values():
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def restore_frozen(self, frozen: State) -> None:
        return None

    def report_work_to(self, report: Callable[[Metrics], None]) -> None:
        """A slow network calls `report` now and then, with counts of its work so far."""
        return

    def running(self) -> AbstractContextManager[Any]:
        """Held for the length of a run."""
        return nullcontext()
