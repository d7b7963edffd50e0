"""`ff.minimize`: a black box, in the manner of `scipy.optimize.minimize`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from frugalfed.api.result import Result
from frugalfed.api.run import run
from frugalfed.core.errors import SettingError
from frugalfed.core.method import Method
from frugalfed.problems.black_box import BlackBox
from frugalfed.problems.ranges import Range
from frugalfed.problems.simulator import WithoutGenerator, takes_generator


def minimize(
    objectives: Any,
    x0: Any = None,
    bounds: Any = None,
    constraints: Any = None,
    max_calls: int | None = None,
    seed: int = 0,
    *,
    method: Method | str = "auto",
    **options: Any,
) -> Result:
    """Minimise the mean of the clients' costs, with the method that suits the problem.

    The result has `x`, `fun`, `nfev`, `success` and `message`, and with `FedSearch` also `costs` and `evaluations`.

    Args:
        objectives: A function for each client, in a list or by name; or just one. Each takes x, or x and `rng`.
        x0: The start: a vector, or a dictionary by name. Left out, it is the middle of the bounds.
        bounds: A (min, max) pair or a `Range` for each parameter, in a list or by name. None is no limit.
        constraints: For each client, a private set that the answer must lie in, or None.
        max_calls: The budget, over all the clients. Left out, `FedSearch` gives each 200 calls a parameter.
        seed: Fixes every draw.
        method: A method, in place of the automatic choice.
        options: Arguments of `run`, such as `out`, `call_timeout` and `parallel_calls`.

    Example:
        result = ff.minimize([north, south], x0=[1, 20], bounds=[(0, 10), (5, 50)], max_calls=600)
    """
    if callable(objectives):
        objectives = [objectives]
        constraints = constraints if isinstance(constraints, Sequence | None) else [constraints]
    if isinstance(objectives, Mapping):
        objectives = {name: _taking_generator(objective) for name, objective in objectives.items()}
    elif isinstance(objectives, Sequence):
        objectives = list(map(_taking_generator, objectives))
    ranges = _ranges(bounds, x0)
    if x0 is None and isinstance(ranges, dict):
        x0 = {name: allowed.middle for name, allowed in ranges.items()} or None
    elif x0 is None and isinstance(ranges, list):
        x0 = [allowed.middle for allowed in ranges]
    problem = BlackBox(objectives, x0, constraints, bounds=ranges)
    return run(problem, method, max_calls=max_calls, seed=seed, **options)


def _taking_generator(objective: Any) -> Any:
    plain = callable(objective) and not takes_generator(objective, if_it_can=False)
    return WithoutGenerator(objective) if plain else objective


def _ranges(bounds: Any, x0: Any) -> dict[str, Range] | list[Range] | None:
    if bounds is None:
        return None
    if isinstance(bounds, Mapping):
        return {name: Range.of(given) for name, given in bounds.items()}
    if hasattr(bounds, "lb"):
        sides = np.broadcast_arrays(bounds.lb, bounds.ub, np.zeros(1 if x0 is None else np.size(x0)))
        return list(map(Range, *sides[:2]))
    if not isinstance(bounds, Sequence | np.ndarray) or not len(bounds):
        raise SettingError("bounds", f"needs a (min, max) pair or an ff.Range a parameter, not {bounds!r}.")
    return list(map(Range.of, bounds))
