"""Problems with a lower level: minimise mean f_i(x, y(x)), where y(x) minimises mean h_i(x, ·)."""

import copy
import hashlib
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from frugalfed.core import checks
from frugalfed.core.errors import EvaluationFailed
from frugalfed.core.hints import StepHints
from frugalfed.core.types import Array, Metrics, State
from frugalfed.problems.base import LOWER, Visit
from frugalfed.problems.black_box import BlackBox, BlackBoxClient
from frugalfed.problems.constraints import as_constraint
from frugalfed.problems.simulator import Functions, by_client


class Bilevel(BlackBox):
    """A problem with two levels, whose upper level offers only values.

    It minimises the mean of f_i(x, y(x)), where y(x) minimises the mean of h_i(x, ·), which is strongly convex.

    Args:
        upper: For each client, `(x, y, rng) ->` a value of f_i.
        lower_grad: For each client, `(x, y, rng) ->` the gradient of h_i in y.
        y0: Where y starts.
        y_set: A set for y that all clients share.
        x0: Where x starts.
        constraints: For each client, a private set that x must lie in, or None.
        bounds: The limits that x never leaves: `(low, high)`, or a `Range` for each parameter.
        scale: The typical size of each entry of x, by default the bounds' widths. Steps and radii are in those units.
    """

    step_hints = StepHints(trial_rounds=4)
    per_client = (*BlackBox.per_client, "lower_gradients")
    # The sign that turns the user's gradient into one to descend.
    descent = 1.0

    def __init__(
        self,
        upper: Functions,
        lower_grad: Functions,
        x0: ArrayLike,
        y0: ArrayLike,
        constraints: Any = None,
        y_set: Any = None,
        *,
        bounds: tuple[ArrayLike, ArrayLike] | None = None,
        scale: ArrayLike | None = None,
    ) -> None:
        super().__init__(upper, x0, constraints, bounds=bounds, scale=scale)
        self.lower_gradients = by_client("lower_grad" if self.descent > 0 else "grad_y", lower_grad, self.names)
        self.y0 = checks.vector("y0", y0)
        self.y_set = as_constraint("y_set", y_set, self.y0)
        self.offers = replace(self.offers, lower_level=True)

    def start(self, seed: int) -> State:
        return super().start(seed) | {"y": self.project_lower(self.y0.copy())}

    def client(self, visit: Visit) -> "BilevelClient":
        return BilevelClient(self, visit)

    def project_lower(self, y: Array) -> Array:
        return y if self.y_set is None else self.y_set.project(y)

    def facts(self) -> Metrics:
        return super().facts() | {"lower_parameters": self.y0.size}

    def fingerprint(self) -> str:
        return hashlib.sha256(super().fingerprint().encode() + self.y0.tobytes()).hexdigest()


class Minimax(Bilevel):
    """The problem of minimising over x the maximum over y of the mean objective, which is strongly concave in y.

    Args:
        objectives: For each client, `(x, y, rng) ->` a value.
        grad_y: For each client, `(x, y, rng) ->` that objective's gradient in y.
        y0: Where y starts.
        y_set: A set for y that all clients share.
        x0: Where x starts.
        constraints: For each client, a private set that x must lie in, or None.
        bounds: The limits that x never leaves: `(low, high)`, or a `Range` for each parameter.
        scale: The typical size of each entry of x, by default the bounds' widths. Steps and radii are in those units.
    """

    descent = -1.0

    def __init__(
        self,
        objectives: Functions,
        grad_y: Functions,
        x0: ArrayLike,
        y0: ArrayLike,
        constraints: Any = None,
        y_set: Any = None,
        *,
        bounds: tuple[ArrayLike, ArrayLike] | None = None,
        scale: ArrayLike | None = None,
    ) -> None:
        super().__init__(objectives, grad_y, x0, y0, constraints, y_set, bounds=bounds, scale=scale)


class BilevelClient(BlackBoxClient):
    """A client of a `Bilevel` problem, with oracles for both levels."""

    _problem: Bilevel
    _y: Array

    def upper(self, x: Array, y: Array, sample: int) -> float:
        return self.call(self._objective, sample, self._problem.argument(x), y.copy())

    def value(self, x: Array, sample: int) -> float:
        return self.upper(x, self._y, sample)

    def given(self, y: Array) -> "BilevelClient":
        self._y = y
        return self

    def lower(self, x: Array) -> "_LowerLevel":
        return _LowerLevel(self, self._problem, x)


class _LowerLevel:
    """One client's lower-level objective h_i(x, ·), at one x."""

    def __init__(self, client: BilevelClient, problem: Bilevel, x: Array) -> None:
        self._client = client
        self._descent = problem.descent
        self._x = problem.argument(x)
        self._function = problem.lower_gradients[client.visit.index]
        self.project = problem.project_lower

    def gradient(self, y: Array, sample: int) -> tuple[float, Array]:
        client = self._client
        client.visit.check()
        client.usage.gradient_calls += 1
        try:
            given = client.within_time(self._function, copy.copy(self._x), y.copy(), client.generator(LOWER + sample))
        except EvaluationFailed:
            client.usage.failed_calls += 1
            return 0.0, np.zeros_like(y)
        if given is None or np.size(given) != y.size:
            shown = "None" if given is None else f"shape {np.shape(given)}"
            raise TypeError(f"the lower level's gradient must have y's shape {y.shape}, but is {shown}")
        return 0.0, self._descent * np.asarray(given, np.float64).reshape(y.shape)

    def fused(self) -> None:
        return None
