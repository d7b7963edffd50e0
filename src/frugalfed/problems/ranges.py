"""Parameters with names, and the values that each may take."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.types import Array

# An option is a plain value, so that a folder and a message can hold it.
Option = str | bool | int | float | None
_MOST_OPTIONS = 100


@dataclass(frozen=True)
class Range:
    """The values that one parameter may take.

    Args:
        low: The least value, or None for no limit.
        high: The greatest value, or None for no limit.
        log: Whether ratios matter, and not differences. A search then works on the logarithm.
        integer: Whether only whole numbers will do.

    Example:
        bounds = {"gain": ff.Range(1e-3, 10, log=True), "stages": ff.Range(1, 8, integer=True)}
    """

    low: Any
    high: Any
    log: bool = field(default=False, kw_only=True)
    integer: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        checks.flag("log", self.log)
        checks.flag("integer", self.integer)
        for side, unlimited, inward in (("low", -math.inf, math.ceil), ("high", math.inf, math.floor)):
            given = getattr(self, side)
            value = unlimited if given is None else float(checks.vector(side, given, 1, finite=False)[0])
            object.__setattr__(self, side, float(inward(value)) if self.integer and math.isfinite(value) else value)
        if self.low > self.high:
            kind = "whole number" if self.integer else "number"
            raise SettingError("low", f"must leave a {kind} up to high, {self.high:g}.")
        if math.isfinite(self.low) and math.isfinite(self.high) and math.isinf(self.high - self.low):
            raise SettingError("high", "is too far above low to compute with. Use None for no limit.")
        if self.log and self.low > 0 and math.isfinite(self.high) and math.isinf(self.high / self.low):
            raise SettingError("high", "is too many times low to compute with. Keep their ratio below 1e308.")
        if self.log and not 0 < self.low <= self.high < math.inf:
            raise SettingError("log", f"needs a finite range above 0, not {self.low:g} to {self.high:g}.")

    @classmethod
    def of(cls, given: Any) -> "Range":
        """From a range, a (min, max) pair or None. A choice gives the range of its options' places."""
        if isinstance(given, cls):
            return given
        if isinstance(given, Choice):
            return cls(0, len(given.options) - 1, integer=True)
        try:
            low, high = (None, None) if given is None else given
            return cls(*(None if side is None else float(side) for side in (low, high)))
        except SettingError:
            raise
        except (TypeError, ValueError):
            raise SettingError(
                "bounds", f"needs a (min, max) pair, an ff.Range or an ff.Choice a parameter, not {given!r}."
            ) from None

    @property
    def middle(self) -> float:
        middle = _geometric_mean(self.low, self.high) if self.log else self.low / 2 + self.high / 2
        if not math.isfinite(middle):
            raise SettingError("x0", "is needed for a parameter that lacks a bound.")
        return min(max(round(middle) if self.integer else middle, self.low), self.high)


def _geometric_mean(low: float, high: float) -> float:
    product = low * high
    return math.sqrt(product) if 1e-300 < product < math.inf else math.sqrt(low) * math.sqrt(high)


@dataclass(frozen=True)
class Choice:
    """A parameter that takes one of a few options, which have no order. It needs a name.

    Args:
        options: Each is a text, a number, a boolean or None. A search without `x0` starts with the first.

    Example:
        bounds = {"kernel": ff.Choice(["rbf", "poly"]), "gamma": ff.Range(1e-4, 1, log=True)}
    """

    options: Sequence[Option]

    def __post_init__(self) -> None:
        # A set's order differs from one process to the next.
        if not isinstance(self.options, Iterable) or isinstance(self.options, str | bytes | set | frozenset):
            raise SettingError("options", f"must be a list, such as ['rbf', 'poly'], not {self.options!r:.80}.")
        options = tuple(option.item() if isinstance(option, np.generic) else option for option in self.options)
        if not 0 < len(options) <= _MOST_OPTIONS:
            raise SettingError("options", f"must have from 1 to {_MOST_OPTIONS} entries, not {len(options):,}.")
        for place, option in enumerate(options):
            if type(option) not in (str, bool, type(None)) and not (
                isinstance(option, int | float) and abs(option) < 2**63
            ):
                raise SettingError(
                    "options",
                    f"can hold texts, finite numbers, booleans and None, not {option!r:.80}. Give it a name, and look "
                    "that up in the objective.",
                )
            if option in options[:place]:
                raise SettingError("options", f"has {option!r} twice.")
        object.__setattr__(self, "options", options)

    def place_of(self, setting: str, option: Any) -> int:
        if isinstance(option, np.ndarray) or option not in self.options:
            raise SettingError(setting, f"cannot be {option!r}. {checks.suggestion(option, map(str, self.options))}")
        return self.options.index(option)


def first_value(allowed: Range | Choice) -> Option:
    """Where a parameter starts if no start is given."""
    return allowed.options[0] if isinstance(allowed, Choice) else allowed.middle


def choices_in(bounds: Any) -> dict[str, Choice]:
    """The parameters that are choices, by name."""
    if isinstance(bounds, list | tuple) and any(isinstance(entry, Choice) for entry in bounds):
        raise SettingError("bounds", "must be a dictionary by name to hold an ff.Choice, since a vector holds numbers.")
    named = bounds if isinstance(bounds, Mapping) else {}
    return {name: given for name, given in named.items() if isinstance(given, Choice)}


def with_places(setting: str, given: Any, choices: Mapping[str, Choice]) -> Any:
    """Values by name, with each choice's option replaced by its place."""
    if not isinstance(given, Mapping):
        return given
    return {
        name: choices[name].place_of(f"{name} in {setting}", value) if name in choices else value
        for name, value in given.items()
    }


def parameter_names(x0: Any, bounds: Any) -> list[str]:
    """The keys of `x0`, or else those of `bounds`. The list is empty if neither is a dictionary."""
    named = x0 if isinstance(x0, Mapping) else bounds
    if not isinstance(named, Mapping):
        return []
    if not all(isinstance(name, str) for name in named):
        raise SettingError("x0", f"must name its parameters with text, not {list(named)!r}.")
    return list(named)


def in_order_of(names: list[str], setting: str, given: Any) -> Any:
    """A dictionary by parameter as a list. A parameter that `bounds` leaves out has none."""
    if not isinstance(given, Mapping):
        return given
    for name in given:
        checks.one_of(f"a name in {setting}", name, names)
    if setting == "bounds":
        return [Range.of(given.get(name)) for name in names]
    if missing := [name for name in names if name not in given]:
        raise SettingError(setting, f"lacks the parameter {missing[0]!r}.")
    return [given[name] for name in names]


def by_name(point: Array, names: list[str], integer: Array, choices: Mapping[str, Choice]) -> dict[str, Any]:
    """A point as an objective gets it, with whole numbers as `int` and each choice as its option."""
    numbers = {
        name: int(value) if whole else value for name, value, whole in zip(names, point.tolist(), integer, strict=True)
    }
    return numbers | {name: choice.options[numbers[name]] for name, choice in choices.items()}
