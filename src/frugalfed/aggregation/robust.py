"""An aggregator that a minority of lying clients cannot steer."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from frugalfed.aggregation.base import Aggregator, Stack
from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.needs import Needs
from frugalfed.core.types import Array


@dataclass(frozen=True, kw_only=True)
class Robust(Aggregator):
    """Adaptive clipping, nearest-neighbour mixing and a trimmed mean (Allouah et al. 2023 and 2025).

    Clients count alike, whatever weight they claim. The summary's `set_aside` names those that it kept leaving out.

    Args:
        share: The largest share of a round's clients that may lie, below one half.
    """

    needs: ClassVar[Needs] = Needs(least_cohort=3)

    share: float = 0.2

    def __post_init__(self) -> None:
        if not checks.is_number(self.share) or not 0 < self.share < 0.5:
            raise SettingError("share", f"must be above 0 and below 0.5, not {self.share!r}.")

    def liars(self, clients: int) -> int:
        return max(min(math.ceil(self.share * clients - 1e-9), (clients - 1) // 2), 0)

    def combine(self, stack: Stack) -> Any:
        values = stack.stacked
        count = len(values)
        liars = self.liars(count)
        changes = (values.astype(np.float64) - stack.origin).reshape(count, -1)
        if changes.shape[1] > 1 and liars:
            kept = _clipping(changes, liars)
            changes = changes * kept[:, None]
            neighbours = _nearest(changes, count - liars)
            stack.set_aside(np.flatnonzero((neighbours.sum(axis=0) <= liars) | (kept < 0.5)).tolist())
            changes = neighbours @ changes / (count - liars)
        trimmed = stack.origin + np.sort(changes, axis=0)[liars : count - liars].mean(axis=0).reshape(values.shape[1:])
        return trimmed.astype(values.dtype if values.dtype.kind == "f" else np.float64)


def _clipping(changes: Array, liars: int) -> Array:
    """A factor for each change, which shortens the longest few to the length of the next."""
    peaks = np.maximum(abs(changes).max(axis=1), 1e-300)
    lengths = peaks * np.linalg.norm(changes / peaks[:, None], axis=1)
    limit = np.sort(lengths)[-1 - int(2 * liars * (1 - liars / len(changes)))]
    return np.minimum(max(limit, 1e-300) / np.maximum(lengths, 1e-300), 1)


def _nearest(changes: Array, count: int) -> Array:
    """A row for each change, which marks the `count` nearest to it, itself included."""
    products = changes @ changes.T
    return np.argsort(np.argsort(np.diag(products) - 2 * products, kind="stable")) < count
