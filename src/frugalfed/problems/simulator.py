"""Call a user's function safely: replayable noise, copied arguments, counted failures."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import numpy as np

from frugalfed.core.errors import EvaluationFailed, SettingError, Stop
from frugalfed.core.threads import DaemonPool
from frugalfed.core.types import Array
from frugalfed.io.names import in_order
from frugalfed.kernels.layouts import NOISE
from frugalfed.problems.base import ONE_AT_A_TIME, BaseClient, Visit

Functions = Sequence[Callable[..., Any]] | Mapping[str, Callable[..., Any]]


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

    def _value(self, function: Callable[..., Any], *arguments: Any) -> float:
        try:
            value = _as_number(function(*arguments))
        except EvaluationFailed:
            value = math.nan
        self.usage.failed_calls += not math.isfinite(value)
        return value if math.isfinite(value) else math.nan

    def call(self, function: Callable[..., Any], sample: int, *points: Any) -> float:
        """One counted call of an objective, which may keep or change `points`. NaN if it failed."""
        self._begin_call()
        return self._value(self.within_time, function, *points, self.generator(sample))

    def within_time(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function under the time limit. A thread cannot be ended, so a late call is left to run on."""
        if self.visit.calls.timeout is None:
            return function(*arguments)
        with DaemonPool(1) as pool:
            call = pool.submit(function, *arguments)
            if wait([call], self.visit.calls.timeout).not_done:
                raise EvaluationFailed("the call ran out of time")
            return call.result()

    def call_each(self, function: Callable[..., Any], points: Sequence[Any], samples: Sequence[int]) -> Array:
        """One counted call for each point, with as many at once as the rules allow. Every round has the same draws."""
        values = np.empty(len(points))
        running: dict[Future[Any], int] = {}
        most = self.visit.calls.parallel
        with DaemonPool(most) as pool:
            for place, (point, sample) in enumerate(zip(points, samples, strict=True)):
                self._begin_call()
                arguments = function, point, self.generator(sample, round=0)
                if most == 1:
                    values[place] = self._value(self.within_time, *arguments)
                    continue
                running[pool.submit(self.within_time, *arguments)] = place
                while running and (len(running) == most or place == len(points) - 1):
                    for done in wait(running, return_when=FIRST_COMPLETED).done:
                        values[running.pop(done)] = self._value(done.result)
        return values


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
