"""All the Numba code: random streams and fused loops."""

from functools import cache
from importlib import import_module
from typing import Any


@cache
def routines(compiled: bool) -> Any:
    """The module `compiled`, which loads Numba, or its twin `plain`."""
    return import_module(f"{__name__}.{'compiled' if compiled else 'plain'}")
