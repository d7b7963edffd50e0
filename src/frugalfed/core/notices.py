"""How the library speaks: notices go to a logger, and warnings to `warnings`."""

import logging
import warnings
from collections.abc import Sequence

from frugalfed.core.errors import RunWarning

log = logging.getLogger("frugalfed")


def warn(message: str) -> None:
    warnings.warn(message, RunWarning, stacklevel=2)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def some_of(names: Sequence[object], most: int = 8) -> str:
    shown = ", ".join(repr(str(name)) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
