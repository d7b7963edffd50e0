"""Call a user's function safely: replayable noise, copied arguments, counted failures."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from frugalfed.core.errors import EvaluationFailed, SettingError, Stop
from frugalfed.core.types import Array
from frugalfed.io.names import in_order
from frugalfed.kernels.random import NOISE
from frugalfed.problems.base import BaseClient, Visit

Functions = Sequence[Callable[..., Any]] | Mapping[str, Callable[..., Any]]


class _Replayable(np.random.Generator):
    def spawn(self, n_children: int) -> list[np.random.Generator]:
        # NumPy's own counts earlier children, so the two points of a difference would get different ones.
        return np.random.default_rng(self.integers(2**63)).spawn(n_children)


class SimulatorClient(BaseClient):
    def __init__(self, visit: Visit) -> None:
        super().__init__(visit)
        self._rng: np.random.Generator | None = None
        self._position: dict[str, Any] = {}

    def generator(self, sample: int) -> np.random.Generator:
        """A generator at the start of this sample's stream. Rewinding one is far cheaper than making one."""
        if self._rng is None:
            self._rng = _Replayable(np.random.Philox(0))
            self._position = dict(self._rng.bit_generator.state)
        self._position["state"] = {"counter": [0, 0, sample, self.visit.round], "key": [self.visit.key % 2**64, NOISE]}
        self._rng.bit_generator.state = self._position
        return self._rng

    def call(self, function: Callable[..., Any], sample: int, *points: Array) -> float:
        """One counted call of an objective, which may keep or change `points`. NaN if it failed."""
        self.visit.check()
        if self.usage.function_calls == self.allowance:
            raise Stop("max_calls")
        self.usage.function_calls += 1
        try:
            value = _as_number(function(*points, self.generator(sample)))
        except EvaluationFailed:
            value = math.nan
        if math.isfinite(value):
            return value
        self.usage.failed_calls += 1
        return math.nan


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
