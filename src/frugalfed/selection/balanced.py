"""ODE's queues and weights, filled at random."""

from dataclasses import dataclass
from typing import ClassVar

from frugalfed.core.selector import Samples, Store
from frugalfed.core.types import Array
from frugalfed.selection.coordination import Coordinated


@dataclass(frozen=True, kw_only=True)
class Balanced(Coordinated):
    """A selector that plans and weighs labels as ODE does, but keeps a random sample of each label's fresh arrivals.

    Args:
        coordinate: Whether the server plans which client stores which labels.
        clients_per_label: The most clients that store one label. Left out, it is all slots over all labels.
        labels_per_client: The most labels that one client stores. Left out, it is its slots.
        weighting: `paper` for the ODE paper's label weights, or `rates` to weigh a sample by its client's rate of its
            label.
    """

    name = "balanced"
    reads_features: ClassVar[bool] = False
    decides_alone: ClassVar[bool] = True

    def priorities(self, store: Store, arrivals: Samples) -> Array:
        # Samples that have been trained on are dropped first.
        return store.state["turns"] + store.uniform(arrivals)
