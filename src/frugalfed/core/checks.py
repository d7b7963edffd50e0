"""Checks of settings, with messages that name the setting and the mend."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import TYPE_CHECKING

from frugalfed.core.errors import SettingError

if TYPE_CHECKING:
    from frugalfed.core.types import Array


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def whole(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SettingError(name, f"must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise SettingError(name, f"must be at most {most:,}, not {value!r}.")


def positive(name: str, value: float, *, or_zero: bool = False) -> None:
    if not is_number(value) or value < 0 or (value == 0 and not or_zero):
        raise SettingError(name, f"must be a number {'of 0 or more' if or_zero else 'above 0'}, not {value!r}.")


def share(name: str, value: float) -> None:
    if not is_number(value) or not 0 < value <= 1:
        raise SettingError(name, f"must be a share above 0 and at most 1 (0.1 is 10%), not {value!r}.")


def flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise SettingError(name, f"must be true or false, not {value!r}.")


def step(name: str, value: float | str) -> None:
    if value != "auto" and (isinstance(value, str) or not is_number(value) or value < 0):
        raise SettingError(name, f"must be 'auto' or a number of 0 or more, such as 0.01, not {value!r}.")


def suggestion(word: object, known: Iterable[str]) -> str:
    """The closest known name, if one is close, and the first few of them."""
    names = list(known)
    close = difflib.get_close_matches(str(word), names, n=1)
    listed = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return (f"Did you mean {close[0]!r}? " if close else "") + f"Choose from: {listed}."


def one_of(name: str, value: object, known: Iterable[str]) -> None:
    names = list(known)
    if value not in names:
        raise SettingError(name, f"cannot be {value!r}. {suggestion(value, names)}")


def vector(name: str, value: object, size: int | None = None, *, finite: bool = True) -> "Array":
    """A fresh float64 vector. With `size`, a single number stands for all of its entries."""
    # Imported here, since the command line's help needs this module and must be instant.
    import numpy as np

    try:
        array = np.atleast_1d(np.array(value, dtype=np.float64))
    except (TypeError, ValueError):
        raise SettingError(name, f"must hold numbers, not {value!r}.") from None
    if array.ndim != 1 or array.size == 0:
        raise SettingError(name, f"must be a flat, non-empty vector, but has shape {array.shape}.")
    if np.isnan(array).any() or (finite and np.isinf(array).any()):
        raise SettingError(name, f"must hold finite numbers, not {value!r}.")
    if size is None or array.size == size:
        return array
    if array.size != 1:
        raise SettingError(name, f"has {array.size} entries, but there are {size} parameters.")
    return np.full(size, array[0])
