"""Problems whose clients offer only values of a function."""

import copy
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from frugalfed.core import checks
from frugalfed.core.call_log import CallLog
from frugalfed.core.errors import SettingError
from frugalfed.core.needs import Offers
from frugalfed.core.notices import warn
from frugalfed.core.space import Space
from frugalfed.core.types import Array, Metrics, Payload, State
from frugalfed.problems.base import Problem, Visit
from frugalfed.problems.constraints import Box, as_constraint
from frugalfed.problems.ranges import Range, by_name, choices_in, in_order_of, parameter_names, with_places
from frugalfed.problems.simulator import (
    Functions,
    SimulatorClient,
    WithoutGenerator,
    by_client,
    client_names,
    takes_generator,
)


class BlackBox(Problem):
    """The problem of minimising the mean of the clients' functions, from their values alone.

    Args:
        objectives: A function `(x, rng) -> float` for each client, in a list or by name. Draw noise from `rng`.
        x0: The starting point: a vector, or a dictionary by name, which objectives then get too.
        constraints: For each client, a private set that the answer must lie in, or None.
        bounds: `(low, high)`, or a `Range` for each parameter in a list or by name. They are never left. By name, a
            parameter may also be a `Choice`.
        scale: Each parameter's typical size, by default the bounds' widths. Steps and radii are in those units.
    """

    # The attributes that have an entry for each client.
    per_client: tuple[str, ...] = ("objectives", "constraints")

    def __init__(
        self,
        objectives: Functions,
        x0: Any,
        constraints: Any = None,
        *,
        bounds: Any = None,
        scale: Any = None,
    ) -> None:
        self.names = client_names("objectives", objectives)
        functions = by_client("objectives", objectives, self.names)
        self.objectives = [
            function if takes_generator(function, if_it_can=True) else WithoutGenerator(function)
            for function in functions
        ]
        if any(
            takes_generator(function, if_it_can=True) != takes_generator(function, if_it_can=False)
            for function in functions
        ):
            warn(
                "An objective's second argument has a default, but is given the random generator. Name it `rng` if "
                "that is meant, or else make it keyword-only."
            )
        self.parameter_names = parameter_names(x0, bounds)
        self.choices = choices_in(bounds)
        x0 = in_order_of(self.parameter_names, "x0", with_places("x0", x0, self.choices))
        bounds = in_order_of(self.parameter_names, "bounds", bounds)
        scale = in_order_of(self.parameter_names, "scale", scale)
        self.x0 = checks.vector("x0", x0)
        if isinstance(objectives, Mapping) and isinstance(constraints, list | tuple):
            raise SettingError("constraints", "must be a dictionary by client name, as the objectives are.")
        sets = zip(self.names, by_client("constraints", constraints, self.names, optional=True), strict=True)
        self.constraints = [as_constraint(f"constraints (client {name})", given, self.x0) for name, given in sets]
        low, high, integer, log = _limits(bounds, self.x0.size)
        self.bounds = None if bounds is None else Box(low, high)
        self.scale = _scale(scale, self.bounds, self.x0.size)
        choice = np.array([name in self.choices for name in self.parameter_names] or [False] * self.x0.size)
        self.space = Space(low, high, self.scale, integer, log, choice)
        self._has_integers = bool(integer.any())
        self._refuse_start((self.x0 < low) | (self.x0 > high), "lies outside the bounds")
        self._refuse_start(integer & (self.x0 % 1 != 0), "is not whole")
        # Equal scales leave every projection as it is.
        self.metric = None if np.ptp(self.scale) == 0 else self.scale
        self._inner_bounds = self.bounds and Box(self.bounds.low / self.scale, self.bounds.high / self.scale)
        self.bounded = bounds is not None
        self.offers = Offers(constraints=any(constraint is not None for constraint in self.constraints), black_box=True)

    def _refuse_start(self, faulty: Array, fault: str) -> None:
        """Raise an error that names the first faulty entry of x0, if there is one."""
        if faulty.any():
            place = int(faulty.argmax())
            parameter = self.parameter_names[place] if self.parameter_names else place
            raise SettingError("x0", f"{fault} at parameter {parameter}.")

    def only(self, name: str) -> Self:
        """The problem with just the client of that name. If there is only one client, it takes that name."""
        place = 0
        if len(self.names) > 1:
            checks.one_of("name", name, self.names)
            place = self.names.index(name)
        single = copy.copy(self)
        for part in self.per_client:
            setattr(single, part, [getattr(self, part)[place]])
        single.names = [name]
        single.offers = replace(self.offers, constraints=self.constraints[place] is not None)
        return single

    def start(self, seed: int) -> State:
        return {"x": self.x0 / self.scale}

    def client(self, visit: Visit) -> "BlackBoxClient":
        return BlackBoxClient(self, visit)

    def clip(self, x: Array) -> Array:
        return x if self._inner_bounds is None else self._inner_bounds.project(x)

    def outer(self, x: Array) -> Array:
        """A fresh point in the user's units, inside the bounds even after rounding."""
        point = x * self.scale
        if self._has_integers:
            point = np.where(self.space.integer, np.rint(point), point)
        return point if self.bounds is None else self.bounds.project(point)

    def argument(self, x: Array) -> Any:
        """What an objective gets."""
        point = self.outer(x)
        return by_name(point, self.parameter_names, self.space.integer, self.choices) if self.parameter_names else point

    def answer(self, state: State) -> State:
        answer = super().answer(state) | {"x": self.outer(state["x"])}
        if "values" in state:
            answer["log"] = CallLog.of(state)._asdict() | {"points": self.outer(state["points"])}
        return answer

    def findings(self, state: State) -> Metrics:
        findings = {"answer": self.argument(state["x"])} if self.parameter_names else {}
        if "costs" in state:
            findings["costs"] = dict(zip(self.names, state["costs"].tolist(), strict=True))
        if "costs" in state and self.choices:
            findings["options"] = {name: list(choice.options) for name, choice in self.choices.items()}
        if "violation" in state and state["limits"].size:
            findings["limit_violation"] = state["violation"]
        return findings

    def description(self) -> dict[str, Any]:
        return {"log_scale": np.flatnonzero(self.space.log).tolist()} if self.space.log.any() else {}

    def facts(self) -> Metrics:
        return {"clients": len(self.names), "parameters": self.x0.size}

    def fingerprint(self) -> str:
        limits = [] if self.bounds is None else [self.bounds.low, self.bounds.high]
        sets = [constraint for constraint in self.constraints if constraint is not None]
        limits += [
            np.ravel(part)
            for constraint in sets
            for part in vars(constraint).values()
            if isinstance(part, np.ndarray | float)
        ]
        numbers = np.concatenate([self.x0, self.scale, *limits])
        kinds: list[Any] = [constraint is None for constraint in self.constraints]
        if self.parameter_names or self._has_integers or self.space.log.any():
            kinds += [self.parameter_names, self.space.integer.tolist(), self.space.log.tolist()]
        if self.choices:
            kinds.append([(name, self.choices[name].options) for name in sorted(self.choices)])
        return hashlib.sha256(repr((self.names, kinds)).encode() + numbers.tobytes()).hexdigest()

    def blew_up(self, state: State, loss: float, first_loss: float, training_loss: Callable[[], float]) -> bool:
        # An objective has no natural size, and may start at zero, so x must have run away as well.
        if loss - first_loss <= 1e3 * abs(first_loss):
            return False
        return bool(np.abs(state["x"]).max() > 1e6 * (1 + np.abs(self.x0 / self.scale).max()))

    def sums(self, state: State, buffers: State, *, final: bool) -> Payload:
        if not self.offers.constraints:
            return {}
        x = self.outer(state["x"])
        distances = [
            np.linalg.norm(x - constraint.project(x)) for constraint in self.constraints if constraint is not None
        ]
        return {"constraint_violation": float(max(distances))}


class BlackBoxClient(SimulatorClient):
    """A client of a `BlackBox`, with its objective and its private constraint."""

    def __init__(self, problem: BlackBox, visit: Visit) -> None:
        super().__init__(visit)
        self._problem = problem
        self.bounded = problem.bounded
        self._objective = problem.objectives[visit.index]
        self._constraint = problem.constraints[visit.index]

    def value(self, x: Array, sample: int) -> float:
        return self.call(self._objective, sample, self._problem.argument(x))

    def values(self, points: Array, samples: Array) -> tuple[Array, Array]:
        return self.call_each(self._objective, [self._problem.argument(x) for x in points], samples.tolist())

    def project(self, x: Array) -> Array:
        if self._constraint is None:
            return x
        point = x * self._problem.scale
        # Adding the change leaves a feasible x untouched, to the bit.
        return x + (self._constraint.project(point, self._problem.metric) - point) / self._problem.scale

    def clip(self, x: Array) -> Array:
        return self._problem.clip(x)


def _limits(bounds: Any, size: int) -> list[Array]:
    """Each parameter's low and high, and whether it is an integer and on a log scale."""
    if isinstance(bounds, list | tuple) and any(isinstance(entry, Range) for entry in bounds):
        if len(bounds) != size:
            raise SettingError("bounds", f"has {len(bounds)} entries, but there are {size} parameters.")
        ranges = list(map(Range.of, bounds))
        return [np.array([getattr(entry, part) for entry in ranges]) for part in ("low", "high", "integer", "log")]
    bounds = (-np.inf, np.inf) if bounds is None else bounds
    if not isinstance(bounds, tuple | list | np.ndarray) or len(bounds) != 2:
        raise SettingError("bounds", "must be (low, high), each a number or a vector, or an ff.Range a parameter.")
    low, high = (checks.vector("bounds", side, size, finite=False) for side in bounds)
    if (low > high).any():
        raise SettingError("bounds", f"has low above high at parameter {np.argmax(low > high)}. Give (low, high).")
    if np.shape(bounds[0]) == np.shape(bounds[1]) == (2,) and low[0] < low[1] != high[0] < high[1]:
        warn(
            f"bounds is read as (low, high), so the first parameter runs from {low[0]:g} to {high[0]:g}. If these are "
            "(min, max) pairs, use ff.minimize. With an ff.Range for each parameter there is no doubt."
        )
    return [low, high, np.zeros(size, bool), np.zeros(size, bool)]


def _scale(scale: ArrayLike | None, bounds: Box | None, size: int) -> Array:
    if scale is not None:
        given = checks.vector("scale", scale, size)
        if (given <= 0).any():
            raise SettingError("scale", f"must be above 0 everywhere, not {scale!r}.")
        return given
    widths = np.ones(size) if bounds is None else bounds.high - bounds.low
    return np.where(np.isfinite(widths) & (widths > 0), widths, 1.0)
