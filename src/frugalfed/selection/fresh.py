"""Keep recent samples that the model is unsure of."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from frugalfed.core import checks
from frugalfed.core.selector import Samples, Selector, Store
from frugalfed.core.types import Array

# Keeps a sample that the model is sure of, rightly or wrongly, from having no chance at all.
FLOOR = 0.02


def chances_of_labels(store: Store, samples: Samples) -> Array:
    """The probability that the last model gives each sample's own label."""
    head = store.network.head
    return head.probabilities(store.outputs(samples))[np.arange(len(samples)), head.targets(samples.labels)]


def weights_by_rate(store: Store) -> tuple[Array, float]:
    """The samples' weights and the client's.

    A label's samples share its arrival rate, so that an even store does not skew the objective.
    """
    labels = store.queues(store.samples())
    rates = store.rates
    return rates[labels] / np.bincount(labels)[labels], float(rates.sum())


@dataclass(frozen=True, kw_only=True)
class Fresh(Selector):
    """A selector that keeps recent samples that the model is unsure of, spread over the labels.

    A sample's priority is log p(1 − p), where p is the probability that the last model gives its label. It takes one
    forward pass a sample, and uploads nothing.

    Args:
        noise: The scale of the Gumbel noise that is added to a priority.
        ageing: The priority that a sample loses each time its client trains.
        crowding: The priority that it loses for each stored sample of its label.
    """

    name = "fresh"
    decides_alone: ClassVar[bool] = True

    noise: float = 0.3
    ageing: float = 0.7
    crowding: float = 1.5

    def __post_init__(self) -> None:
        for name in ("noise", "ageing", "crowding"):
            checks.positive(name, getattr(self, name), or_zero=True)

    def open(self, store: Store) -> None:
        store.state |= {"quota": np.zeros(store.classes), "crowding": self.crowding}

    def priorities(self, store: Store, arrivals: Samples) -> Array:
        priorities = self.ageing * store.state["turns"] - self.noise * np.log(-np.log(store.uniform(arrivals)))
        if store.classes == 1:
            return priorities
        p = chances_of_labels(store, arrivals)
        return priorities + np.log((p + FLOOR) * (1 - p + FLOOR))

    def weights(self, store: Store) -> tuple[Array, float]:
        return weights_by_rate(store)
