"""Stated limits, well above what users really bring, and the check that a job fits in memory."""

import os
from pathlib import Path

from frugalfed.core.errors import InputError

MAX_COLUMNS = 100_000
MAX_CATEGORIES = 10_000
MAX_CLASSES = 10_000
MAX_UNPACKED_BYTES = 2 * 2**30


def memory_bytes() -> float:
    """This machine's memory, or its container's if that is less."""
    try:
        total = float(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    except (AttributeError, ValueError, OSError):
        return float("inf")
    try:
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return total


def check_memory(needed: float, what: str, mend: str) -> None:
    if needed > (present := memory_bytes()):
        raise InputError(
            f"{what} would take about {needed / 2**30:,.1f} GiB, and this machine has {present / 2**30:,.1f} GiB. "
            f"{mend}"
        )
