"""The three ways from a network's outputs to a loss and an answer."""

from dataclasses import dataclass

import numpy as np

from frugalfed.core.network import Head
from frugalfed.core.types import Array
from frugalfed.kernels.layouts import PARITY, SOFTMAX, SQUARED


@dataclass
class Softmax(Head):
    """Cross-entropy over one output a class."""

    outputs: int
    code: int = SOFTMAX

    def losses(self, outputs: Array, labels: Array) -> Array:
        shifted = outputs.astype(np.float64) - outputs.max(axis=1, keepdims=True)
        return np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), self.targets(labels)]

    def slopes(self, outputs: Array, labels: Array) -> Array:
        slopes = self.probabilities(outputs)
        slopes[np.arange(len(labels)), self.targets(labels)] -= 1
        return slopes

    def targets(self, labels: Array) -> Array:
        return labels.astype(np.int64)

    def answers(self, outputs: Array) -> Array:
        return outputs.argmax(axis=1)

    def probabilities(self, outputs: Array) -> Array:
        shares = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)

    def class_names(self, labels: list[str]) -> list[str]:
        return labels


@dataclass
class Squared(Head):
    """Half the squared error of one output."""

    outputs: int = 1
    code: int = SQUARED

    def _errors(self, outputs: Array, labels: Array) -> Array:
        return outputs[:, 0].astype(np.float64) - labels

    def losses(self, outputs: Array, labels: Array) -> Array:
        return self._errors(outputs, labels) ** 2 / 2

    def slopes(self, outputs: Array, labels: Array) -> Array:
        return self._errors(outputs, labels)[:, None].astype(outputs.dtype)

    def targets(self, labels: Array) -> Array:
        return labels

    def answers(self, outputs: Array) -> Array:
        return outputs[:, 0]

    def probabilities(self, outputs: Array) -> Array:
        return np.empty((len(outputs), 0))

    def class_names(self, labels: list[str]) -> list[str]:
        return []


@dataclass
class Parity(Squared):
    """The FedRZO paper's loss: squared error from −1 for an even class index and +1 for an odd one."""

    code: int = PARITY

    def _errors(self, outputs: Array, labels: Array) -> Array:
        return super()._errors(outputs, 2 * (labels % 2) - 1)

    def targets(self, labels: Array) -> Array:
        return labels.astype(np.int64) % 2

    def answers(self, outputs: Array) -> Array:
        return (outputs[:, 0] > 0).astype(np.int64)

    def probabilities(self, outputs: Array) -> Array:
        # The best output under this loss is 2 P(odd) − 1.
        odd = np.clip((outputs[:, 0] + 1) / 2, 0, 1)
        return np.column_stack([1 - odd, odd])

    def class_names(self, labels: list[str]) -> list[str]:
        return labels if len(labels) == 2 else ["even", "odd"]


def usual_head(classes: list[str] | None) -> Head:
    return Softmax(len(classes)) if classes else Squared()
