"""`ff.minimize`: a black box, in the manner of `scipy.optimize.minimize`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from frugalfed.api.result import Result
from frugalfed.api.resume import resume
from frugalfed.api.run import run
from frugalfed.config.serialiser import check_same
from frugalfed.core.errors import SettingError
from frugalfed.core.method import Method
from frugalfed.core.notices import log
from frugalfed.problems.black_box import BlackBox
from frugalfed.problems.ranges import Choice, Range, choices_in, first_value
from frugalfed.problems.simulator import WithoutGenerator, takes_generator
from frugalfed.storage.folder import RUN, RunFolder

_NO_DERIVATIVES = "is not used, since only costs are. Leave it out, and have each objective return its cost alone."
# SciPy's arguments that have no meaning here, and what to say instead.
_SCIPY_ONLY = {
    "tol": "is not used, since a search spends its budget. Give max_calls, or a callback that returns True to stop.",
    "options": "is not used. For maxfev give max_calls, for maxiter give rounds, and for disp give progress.",
    "jac": _NO_DERIVATIVES,
    "hess": _NO_DERIVATIVES,
    "hessp": _NO_DERIVATIVES,
}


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
    """Minimise the mean of the clients' costs, with the method that suits the problem and the budget.

    The result has `x`, `fun`, `nfev`, `success` and `message`, and after a search also `costs` and `evaluations`.

    Args:
        objectives: A function for each client, in a list or by name; or just one. Each takes x, or x and `rng`, and
            returns a number or an `Evaluation`.
        x0: The start: a vector, or a dictionary by name. Left out, it is the middle of the bounds.
        bounds: A (min, max) pair or a `Range` for each parameter, in a list or by name. None is no limit. By name, a
            parameter may also be a `Choice`.
        constraints: For each client, a private set that the answer must lie in, or None.
        max_calls: The budget, over all the clients. Left out, a search gives each 200 calls a parameter.
        seed: Fixes every draw.
        method: A method, in place of the automatic choice.
        options: Arguments of `run`, such as `out`, `start_from` and `call_timeout`. If `out` holds a run of this
            problem already, that run goes on. SciPy's `args` gives every objective more arguments after x.

    Example:
        result = ff.minimize([north, south], x0=[1, 20], bounds=[(0, 10), (5, 50)], max_calls=600)
    """
    for name, advice in _SCIPY_ONLY.items():
        if options.pop(name, None):
            raise SettingError(name, advice)
    if method != "auto" and isinstance(method, str):
        raise SettingError("method", f"cannot be {method!r}. Leave it out, or give one such as ff.FedBayes().")
    args = options.pop("args", ())
    problem = black_box_of(objectives, x0, bounds, constraints, args if isinstance(args, tuple) else (args,))
    if options.get("out") is not None and Path(options["out"], RUN).exists():
        return _gone_on(problem, method, max_calls, seed, options)
    return run(problem, method, max_calls=max_calls, seed=seed, **options)


def _gone_on(
    problem: BlackBox, method: Method | str, max_calls: int | None, seed: int, options: dict[str, Any]
) -> Result:
    """Resume the run in `out`. It keeps its method, and the options that `resume` does not take."""
    inspect.signature(run).bind(problem, **options)
    folder = RunFolder(options["out"])
    description = folder.description()
    if description.get("fingerprint") != problem.fingerprint() or "by_hand" in description:
        folder.check_free()
    check_same("seed", seed, description["seed"])
    check_same("call_timeout", options.get("call_timeout"), description["calls"][0])
    check_same("parallel_calls", options.get("parallel_calls"), description["calls"][1])
    log.warning("Going on with the run in %s. If the objectives have changed, use a new folder.", folder.path)
    taken = {name: value for name, value in options.items() if name in inspect.signature(resume).parameters}
    given = None if isinstance(method, str) else method
    return resume(folder.path, problem=problem, method=given, max_calls=max_calls, **taken)


def black_box_of(objectives: Any, x0: Any, bounds: Any, constraints: Any, args: tuple[Any, ...] = ()) -> BlackBox:
    """The problem that arguments in SciPy's manner describe."""
    constraints = _constraints(constraints)
    if callable(objectives):
        objectives = [objectives]
        constraints = constraints if isinstance(constraints, Sequence | None) else [constraints]
    if isinstance(objectives, Mapping):
        objectives = {name: _taking_generator(objective, args) for name, objective in objectives.items()}
    elif isinstance(objectives, Sequence):
        objectives = [_taking_generator(objective, args) for objective in objectives]
    ranges = _ranges(bounds, x0)
    if x0 is None and isinstance(ranges, dict):
        x0 = {name: first_value(allowed) for name, allowed in ranges.items()} or None
    elif x0 is None and isinstance(ranges, list):
        x0 = [allowed.middle for allowed in ranges]
    return BlackBox(objectives, x0, constraints, bounds=ranges)


class _WithArguments:
    """An objective with SciPy's `args`. It gets the generator only if it has an argument named `rng`."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._function = function
        self._args = args
        self._names = list(inspect.signature(function).parameters)

    def __call__(self, x: Any, rng: np.random.Generator) -> Any:
        if self._names[1:2] == ["rng"]:
            return self._function(x, rng, *self._args)
        return self._function(x, *self._args, **({"rng": rng} if "rng" in self._names else {}))


def _taking_generator(objective: Any, args: tuple[Any, ...]) -> Any:
    if not callable(objective):
        return objective
    if args:
        return _WithArguments(objective, args)
    return objective if takes_generator(objective, if_it_can=False) else WithoutGenerator(objective)


def _constraints(given: Any) -> Any:
    """None for SciPy's empty default. Its constraint objects and dictionaries are refused."""
    entries = given if isinstance(given, list | tuple) else [given]
    if any(hasattr(entry, "lb") or (isinstance(entry, Mapping) and {"type", "fun"} <= set(entry)) for entry in entries):
        raise SettingError(
            "constraints",
            "takes a set for each client, and not SciPy's constraints. Give a linear one as ff.HalfSpace. For any "
            "g(x) <= 0, have the objective return ff.Evaluation(cost, limits=[g(x)]).",
        )
    return given if entries else None


def _ranges(bounds: Any, x0: Any) -> dict[str, Range | Choice] | list[Range] | None:
    if bounds is None:
        return None
    choices = choices_in(bounds)
    if isinstance(bounds, Mapping):
        return {name: choices.get(name) or Range.of(given) for name, given in bounds.items()}
    if hasattr(bounds, "lb"):
        sides = np.broadcast_arrays(bounds.lb, bounds.ub, np.zeros(1 if x0 is None else np.size(x0)))
        return list(map(Range, *sides[:2]))
    if not isinstance(bounds, Sequence | np.ndarray) or not len(bounds):
        raise SettingError("bounds", f"needs a (min, max) pair or an ff.Range a parameter, not {bounds!r}.")
    return list(map(Range.of, bounds))
