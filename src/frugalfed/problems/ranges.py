"""Parameters with names, and their ranges."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.types import Array


@dataclass(frozen=True)
class Range:
    """The values that one parameter may take.

    Args:
        low: The least value, or None for no limit.
        high: The greatest value, or None for no limit.
        log: Whether ratios matter, and not differences. `FedSearch` then searches the logarithm.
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
        if self.log and not 0 < self.low <= self.high < math.inf:
            raise SettingError("log", f"needs a finite range above 0, not {self.low:g} to {self.high:g}.")

    @classmethod
    def of(cls, given: Any) -> "Range":
        """From a range, a (min, max) pair or None."""
        if isinstance(given, cls):
            return given
        try:
            low, high = (None, None) if given is None else given
        except (TypeError, ValueError):
            raise SettingError(
                "bounds", f"needs a (min, max) pair or an ff.Range a parameter, not {given!r}."
            ) from None
        return cls(low, high)

    @property
    def middle(self) -> float:
        middle = math.sqrt(self.low * self.high) if self.log else (self.low + self.high) / 2
        if not math.isfinite(middle):
            raise SettingError("x0", "is needed for a parameter that lacks a bound.")
        return min(max(round(middle) if self.integer else middle, self.low), self.high)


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


def by_name(point: Array, names: list[str], integer: Array) -> dict[str, float]:
    return {
        name: int(value) if whole else value for name, value, whole in zip(names, point.tolist(), integer, strict=True)
    }
