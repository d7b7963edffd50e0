"""Call a user's function safely: replayable noise, copied arguments, counted failures."""

import inspect
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from typing import Any

import numpy as np

from frugalfed.core.call_log import MOST_LIMITS
from frugalfed.core.errors import EvaluationFailed, SettingError, Stop
from frugalfed.core.threads import DaemonPool
from frugalfed.core.types import Array
from frugalfed.io.names import in_order
from frugalfed.kernels.layouts import NOISE
from frugalfed.problems.base import ONE_AT_A_TIME, BaseClient, Visit

Functions = Sequence[Callable[..., Any]] | Mapping[str, Callable[..., Any]]


@dataclass(frozen=True)
class Evaluation:
    """What an objective returns if it has limits that are known only after simulating.

    Args:
        cost: The cost.
        limits: Up to 16 numbers, in the same order at every call. A point is allowed if all are at most 0 at every
            site. The server sees them. If one is NaN, the call counts as failed.

    Example:
        return ff.Evaluation(settling_time, limits=[overshoot - 0.1])
    """

    cost: float
    limits: Sequence[float] = ()

    def __post_init__(self) -> None:
        try:
            object.__setattr__(self, "cost", _as_number(self.cost))
        except TypeError:
            raise SettingError("cost", f"must be one number, not {self.cost!r:.80}.") from None
        given = np.array(self.limits, object, ndmin=1)
        if any(isinstance(limit, bool | np.bool_) for limit in given.flat):
            raise SettingError("limits", "must be numbers and not booleans. For a <= b, give a - b.")
        try:
            limits = tuple(_as_number(limit) for limit in given.flat)
        except TypeError:
            raise SettingError("limits", f"must be a list of numbers, not {self.limits!r:.80}.") from None
        if len(limits) > MOST_LIMITS:
            raise SettingError(
                "limits", f"can have {MOST_LIMITS} entries, not {len(limits):,}. Give only the largest of each kind."
            )
        object.__setattr__(self, "limits", limits)


def as_row(returned: Any) -> Array:
    """What an objective returned, as its cost and then its limits, filled up with NaN. All are NaN if it failed."""
    numbers = (returned.cost, *returned.limits) if isinstance(returned, Evaluation) else (_as_number(returned),)
    row = np.full(1 + MOST_LIMITS, np.nan)
    if math.isfinite(numbers[0]) and not any(map(math.isnan, numbers)):
        row[: len(numbers)] = numbers
        # A message cannot hold infinity.
        row[1:].clip(-1e150, 1e150, out=row[1:])
    return row


class _Replayable(np.random.Generator):
    """A generator whose children depend only on its position, so that they can be replayed too."""

    def spawn(self, n_children: int) -> list[np.random.Generator]:
        # NumPy's own counts earlier children, so the two points of a difference would get different ones.
        return np.random.default_rng(self.integers(2**63)).spawn(n_children)


class SimulatorClient(BaseClient):
    """A client that calls a user's function, counts the calls, and survives those that fail."""

    may_fail = True

    def __init__(self, visit: Visit) -> None:
        super().__init__(visit)
        self._rng: np.random.Generator | None = None
        self._position: dict[str, Any] = {}

    def generator(self, sample: int, round: int | None = None) -> np.random.Generator:
        """A generator at the start of this sample's stream. Rewinding one is far cheaper than making one."""
        if self._rng is None or self.visit.calls != ONE_AT_A_TIME:
            self._rng = _Replayable(np.random.Philox(0))
            self._position = dict(self._rng.bit_generator.state)
        counter = [0, 0, sample, self.visit.round if round is None else round]
        self._position["state"] = {"counter": counter, "key": [self.visit.key % 2**64, NOISE]}
        self._rng.bit_generator.state = self._position
        return self._rng

    def _begin_call(self) -> None:
        self.visit.check()
        if self.usage.function_calls == self.allowance:
            raise Stop("max_calls")
        self.usage.function_calls += 1

    def _row(self, function: Callable[..., Any], *arguments: Any) -> Array:
        row = as_row(_returned(function, *arguments))
        self.usage.failed_calls += math.isnan(row[0])
        return row

    def call(self, function: Callable[..., Any], sample: int, *points: Any) -> float:
        """One counted call of an objective, which may keep or change `points`. NaN if it failed."""
        self._begin_call()
        returned = _returned(self.within_time, function, *points, self.generator(sample))
        if isinstance(returned, Evaluation) and returned.limits:
            raise SettingError("method", "cannot keep to an Evaluation's limits. Use FedBayes or FedSearch.")
        value = returned.cost if isinstance(returned, Evaluation) else _as_number(returned)
        self.usage.failed_calls += not math.isfinite(value)
        return value if math.isfinite(value) else math.nan

    def within_time(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function under the time limit. A thread cannot be ended, so a late call is left to run on."""
        if self.visit.calls.timeout is None:
            return without_exit(function, *arguments)
        with DaemonPool(1) as pool:
            call = pool.submit(without_exit, function, *arguments)
            if wait([call], min(self.visit.calls.timeout, threading.TIMEOUT_MAX)).not_done:
                raise EvaluationFailed("the call ran out of time")
            return call.result()

    def call_each(
        self, function: Callable[..., Any], points: Sequence[Any], samples: Sequence[int]
    ) -> tuple[Array, Array]:
        """Each point's cost and limits, from as many calls at once as are allowed. Every round has the same draws."""
        rows = np.empty((len(points), 1 + MOST_LIMITS))
        running: dict[Future[Any], int] = {}
        most = self.visit.calls.parallel
        with DaemonPool(most) as pool:
            for place, (point, sample) in enumerate(zip(points, samples, strict=True)):
                self._begin_call()
                arguments = function, point, self.generator(sample, round=0)
                if most == 1:
                    rows[place] = self._row(self.within_time, *arguments)
                    continue
                running[pool.submit(self.within_time, *arguments)] = place
                while running and (len(running) == most or place == len(points) - 1):
                    for done in wait(running, return_when=FIRST_COMPLETED).done:
                        rows[running.pop(done)] = self._row(done.result)
        return rows[:, 0], rows[:, 1:]


def _returned(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except EvaluationFailed:
        return math.nan


def without_exit(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's function. If it tries to end the process, that is an error like any other."""
    try:
        return function(*arguments)
    except SystemExit as leaving:
        raise RuntimeError(f"it called sys.exit({'' if leaving.code is None else repr(leaving.code)})") from leaving


class WithoutGenerator:
    """An objective of the parameters alone."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, x: Any, rng: np.random.Generator) -> Any:
        return self._function(x)


def takes_generator(function: Callable[..., Any], *, if_it_can: bool) -> bool:
    """Whether it has a second argument that is required or is named `rng`; or with `if_it_can`, any second one."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return if_it_can
    positional = [parameter for parameter in signature.parameters.values() if parameter.kind < parameter.KEYWORD_ONLY]
    if any(parameter.kind == parameter.VAR_POSITIONAL for parameter in positional[:2]):
        return if_it_can
    if len(positional) < 2:
        return False
    second = positional[1]
    return if_it_can or second.default is second.empty or second.name == "rng"


def _as_number(value: Any) -> float:
    if isinstance(value, float):
        return float(value)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, np.ndarray | complex) or not hasattr(value, "__float__"):
        shown = f"an array of shape {value.shape}" if isinstance(value, np.ndarray) else repr(value)
        raise TypeError(f"the objective returned {shown}, where one number is needed")
    return float(value)


def client_names(setting: str, functions: Functions) -> list[str]:
    """A mapping names its clients; a list numbers them."""
    if not isinstance(functions, Sequence | Mapping) or not functions:
        raise SettingError(setting, f"must be a list with one function a client, not {functions!r}.")
    if isinstance(functions, Mapping):
        return in_order([str(name) for name in functions])
    return [str(index) for index in range(len(functions))]


def by_client(setting: str, given: Any, names: list[str], *, optional: bool = False) -> list[Any]:
    """One entry for each client, from a list in the clients' order or a mapping by name."""
    if given is None and optional:
        return [None] * len(names)
    if isinstance(given, Mapping):
        named = {str(name): entry for name, entry in given.items()}
        if unknown := sorted(set(named) - set(names)):
            raise SettingError(setting, f"names {unknown[0]!r}, which is not a client.")
        entries = [named.get(name) for name in names]
    elif not isinstance(given, Sequence) or len(given) != len(names):
        hint = " Use None for a client that has none." if optional else ""
        raise SettingError(setting, f"must be a list with one entry for each of the {len(names)} clients.{hint}")
    else:
        entries = list(given)
    for name, entry in zip(names, entries, strict=True):
        if not optional and not callable(entry):
            raise SettingError(setting, f"must hold functions, but client {name}'s is {entry!r}.")
    return entries
