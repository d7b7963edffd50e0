"""A user's formula as a model, and the client that fits it."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from frugalfed.core.errors import SettingError
from frugalfed.core.needs import Offers
from frugalfed.core.network import Network
from frugalfed.core.space import Space
from frugalfed.core.types import Array
from frugalfed.data.schema import Schema
from frugalfed.models.formula_network import Bound, FormulaNetwork
from frugalfed.problems.learner import Learner
from frugalfed.problems.ranges import Range

# So many times the loss that the directions were shaped for.
_ASTRAY = 4


def _bound(name: Any, given: Any) -> Bound:
    allowed = Range.of(given)
    if not isinstance(name, str):
        raise SettingError("bounds", f"must name its parameters with text, not {name!r}.")
    if allowed.integer or not np.isfinite([allowed.low, allowed.high]).all():
        raise SettingError("bounds", f"must give {name!r} a low and a high limit, with any number between them.")
    return Bound(name, allowed.low, allowed.high, allowed.log)


@dataclass(frozen=True, eq=False)
class Formula:
    """A function of named parameters and of a table's columns, as a model of a number.

    The fit starts in the middle of the bounds, and `result.parameters` has the answer by name.

    Args:
        function: Takes the parameters and the columns, both by name and in your units, and returns a prediction for
            each row. A column is an array of numbers, or of categories as text.
        bounds: For each parameter's name, `(low, high)` or a `Range`.
        reference: `file.py:name`, if the formula came from there.

    Example:
        ff.Formula(lambda p, c: p["top"] - p["loss"] * c["flow"] ** 2, bounds={"top": (0, 90), "loss": (0, 1)})
    """

    offers: ClassVar[Offers] = Offers(named_parameters=True)

    function: Callable[[Mapping[str, float], Mapping[str, Array]], Any]
    bounds: Any
    _: KW_ONLY
    reference: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise SettingError("function", f"must be a function of parameters and columns, not {self.function!r:.80}.")
        bounds = self.bounds
        # A folder or a server gives them back as a list.
        if isinstance(bounds, list) and all(isinstance(entry, list | Bound) and len(entry) == 4 for entry in bounds):
            bounds = {name: Range(low, high, log=log) for name, low, high, log in bounds}
        if not isinstance(bounds, Mapping) or not bounds:
            raise SettingError("bounds", f"must be a dictionary from names to (low, high), not {bounds!r:.80}.")
        object.__setattr__(self, "bounds", [_bound(name, given) for name, given in bounds.items()])

    def build(self, schema: Schema) -> Network:
        return FormulaNetwork(self.function, self.bounds, schema)

    @property
    def space(self) -> Space:
        """The network's own coordinates, for a search."""
        ones = np.ones(len(self.bounds))
        none = np.zeros(len(ones), bool)
        return Space(-ones, ones, ones, none, none, none)


class FormulaLearner(Learner):
    """A client that fits a formula. It answers a search, and gives FedRZO directions that suit the formula."""

    network: FormulaNetwork
    may_fail = True
    _shapes_directions = True
    _whitening: Array | None = None
    # Under privacy by row no value is asked for, so the directions rest on no row. This is a constant answer's loss.
    _latest_loss = 0.5
    _damped_for = -1.0

    def value(self, x: Array, sample: int) -> float:
        loss = super().value(x, sample)
        if not np.isfinite(loss):
            return np.nan
        self._latest_loss = loss
        return loss

    def values(self, points: Array, samples: Array) -> tuple[Array, Array]:
        """The loss on all its rows at each point, or NaN where the formula has no value. It has no limits."""
        self.spend(len(points))
        features, labels, rows, _ = self.held
        task = self.network.head
        losses = np.array(
            [task.losses(outputs, labels[rows]).mean() for outputs in self.network.outputs_at(points, features[rows])]
        )
        return np.where(np.isfinite(losses), losses, np.nan), np.empty((len(points), 0))

    def share_directions(self, key: int) -> None:
        """The server draws shared directions again, and knows of no shape."""
        super().share_directions(key)
        self._shapes_directions = False

    def direction(self, like: Array, number: int, radius: float, signs: int = False) -> Array:
        """Parameters often make up for each other, and plain directions would crawl along that valley."""
        drawn = super().direction(like, number, radius, signs)
        if not self._shapes_directions or like.size != self.network.size:
            return drawn
        # If the local steps go astray, more damping keeps them from running away.
        if self._latest_loss > _ASTRAY * self._damped_for:
            self._whitening = self.network.whitening(like, self._latest_loss)
            self._damped_for = self._latest_loss
        return drawn if self._whitening is None else (self._whitening @ drawn).astype(like.dtype)
