"""The ODE paper's rivals. Each has one queue, no label weights, and averaging by stream rate."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from frugalfed.core import checks
from frugalfed.core.needs import Needs
from frugalfed.core.selector import Samples, Selector, Store
from frugalfed.core.types import Array, Payload


@dataclass(frozen=True)
class FIFO(Selector):
    """A selector that keeps the newest samples."""

    name = "fifo"
    reads_features: ClassVar[bool] = False
    decides_alone: ClassVar[bool] = True

    def priorities(self, store: Store, arrivals: Samples) -> Array:
        return arrivals.numbers


@dataclass(frozen=True)
class Reservoir(Selector):
    """A selector that keeps a uniform sample of everything seen."""

    name = "reservoir"
    reads_features: ClassVar[bool] = False
    decides_alone: ClassVar[bool] = True

    def priorities(self, store: Store, arrivals: Samples) -> Array:
        return store.uniform(arrivals)


@dataclass(frozen=True)
class FullData(FIFO):
    """A baseline with no limit on storage: every client holds all its rows from the start."""

    name = "full"
    needs: ClassVar[Needs] = Needs(simulation=True)


@dataclass(frozen=True)
class HighLoss(Selector):
    """A selector that keeps the samples with the highest losses under the last model received."""

    name = "high-loss"

    def scores(self, store: Store, samples: Samples) -> Array:
        return store.network.head.losses(store.outputs(samples), samples.labels)

    def priorities(self, store: Store, arrivals: Samples) -> Array:
        return self.scores(store, arrivals)

    def download(self, store: Store, payload: Payload) -> None:
        stored = store.samples()
        if len(stored):
            store.state["priorities"] = self.scores(store, stored).astype(np.float64)


@dataclass(frozen=True)
class GradientNorm(HighLoss):
    """A selector that keeps the samples with the largest gradients under the last model received."""

    name = "grad-norm"
    needs: ClassVar[Needs] = Needs(gradients=True)

    def scores(self, store: Store, samples: Samples) -> Array:
        return store.network.gradient_norms(store.state["model"], samples.features, samples.labels)


@dataclass(frozen=True, kw_only=True)
class FedBalancer(HighLoss):
    """A selector that keeps the samples with the highest losses, but refuses the very highest as noise.

    Args:
        drop: The share of the arrivals that is refused: those with the highest losses.
        window: The number of latest arrivals that a sample is compared with.
    """

    name = "fedbalancer"
    drop: float = 0.1
    window: int = 50

    def __post_init__(self) -> None:
        checks.share("drop", self.drop)
        checks.whole("window", self.window)

    def open(self, store: Store) -> None:
        store.state["recent"] = np.full(self.window - 1, np.nan)

    def priorities(self, store: Store, arrivals: Samples) -> Array:
        scores = self.scores(store, arrivals)
        history = np.concatenate([store.state["recent"], scores])
        store.state["recent"] = history[len(scores) :]
        windows = sliding_window_view(history, self.window)
        below = (windows < scores[:, None]).sum(axis=1)
        compared = (~np.isnan(windows)).sum(axis=1)
        return np.where(below >= (1 - self.drop) * compared - 1e-9, np.nan, scores)


@dataclass(frozen=True, kw_only=True)
class SLD(FedBalancer, GradientNorm):
    """A selector that keeps the samples with the largest gradients, but refuses the very largest as noise.

    Args:
        drop: The share of the arrivals that is refused: those with the largest gradients.
        window: The number of latest arrivals that a sample is compared with.
    """

    name = "sld"
    drop: float = 0.5
