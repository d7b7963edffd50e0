"""The base of the networks that can only be run forward."""

from typing import Any

from frugalfed.core.errors import InputError
from frugalfed.core.network import Network
from frugalfed.core.types import Array


class ValuesOnlyNetwork(Network):
    """A network without gradients. A subclass defines `outputs`, and its loss follows from those."""

    l2 = 0.0
    last_layer = slice(0)

    def loss(self, w: Array, features: Array, labels: Array, weights: Array, noise: int, track: bool) -> float:
        return self.mean_loss(w, self.outputs(w, features), labels, weights)

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise InputError("This model has no gradients. Use a method and a selector that need none.")

    gradient = _refuse
    values = _refuse
    values_and_sum = _refuse
    gradient_norms = _refuse
