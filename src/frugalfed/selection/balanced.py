"""ODE's queues and weights, filled at random."""

from dataclasses import dataclass
from typing import ClassVar

from frugalfed.core.selector import Samples, Store
from frugalfed.core.types import Array
from frugalfed.selection.coordination import Coordinated


def fresh_first(store: Store, arrivals: Samples) -> Array:
    """A reservoir over the arrivals since the client last took part; samples already trained on go first."""
    return store.state["turns"] + store.uniform(arrivals)


@dataclass(frozen=True, kw_only=True)
class Balanced(Coordinated):
    """ODE without its value: each label's queue is a random sample of its fresh arrivals."""

    name = "balanced"
    reads_features: ClassVar[bool] = False

    def priorities(self, store: Store, arrivals: Samples) -> Array:
        return fresh_first(store, arrivals)
