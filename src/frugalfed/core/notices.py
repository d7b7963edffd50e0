"""How the library speaks: notices go to a logger, and warnings to `warnings`."""

import logging
import re
import warnings
from collections.abc import Sequence

from frugalfed.core.errors import RunWarning

log = logging.getLogger("frugalfed")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_CONTROL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(cell: str) -> str:
    """A spreadsheet runs a cell that starts with one of these signs, and a terminal obeys control codes."""
    cell = _CONTROL_CODES.sub("\ufffd", re.sub(r"\r\n?", "\n", cell))
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell) else cell


def warn(message: str) -> None:
    warnings.warn(message, RunWarning, stacklevel=2)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def some_of(names: Sequence[object], most: int = 8) -> str:
    shown = ", ".join(repr(str(name)) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
