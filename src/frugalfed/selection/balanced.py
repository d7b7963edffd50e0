"""ODE's queues and weights, filled at random."""

from dataclasses import dataclass
from typing import ClassVar

from frugalfed.core.selector import Samples, Store
from frugalfed.core.types import Array
from frugalfed.selection.coordination import Coordinated


@dataclass(frozen=True, kw_only=True)
class Balanced(Coordinated):
    """ODE without its value: each label's queue is a random sample of its fresh arrivals.

    Args:
        coordinate: As in `ODE`.
        clients_per_label: As in `ODE`.
        labels_per_client: As in `ODE`.
        weighting: As in `ODE`.
    """

    name = "balanced"
    reads_features: ClassVar[bool] = False
    decides_alone: ClassVar[bool] = True

    def priorities(self, store: Store, arrivals: Samples) -> Array:
        # Samples that have been trained on go first.
        return store.state["turns"] + store.uniform(arrivals)
