"""Stated limits, well above what users really bring, and the memory and cores that this process may use."""

import math
import os
from functools import cache

from frugalfed.core import control_groups
from frugalfed.core.errors import InputError

MAX_COLUMNS = 100_000
MAX_CATEGORIES = 10_000
MAX_CLASSES = 10_000
MAX_UNPACKED_BYTES = 2 * 2**30


@cache
def memory_bytes() -> float:
    """This machine's memory, or its container's or its job's if that is less."""
    import psutil

    return min(float(psutil.virtual_memory().total), control_groups.memory_limit())


def usable_cores() -> int:
    """The cores that this process may keep busy. Under a quota, further threads would only use it up by waiting."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(math.floor(min(cores, control_groups.processor_limit())), 1)


def check_memory(needed: float, what: str, mend: str) -> None:
    if needed > (present := memory_bytes()):
        raise InputError(
            f"{what} would take about {needed / 2**30:,.1f} GiB, and this machine has {present / 2**30:,.1f} GiB. "
            f"{mend}"
        )
