"""Stated limits, well above what users really bring, and the check that a job fits in memory."""

from functools import cache
from pathlib import Path

from frugalfed.core.errors import InputError

MAX_COLUMNS = 100_000
MAX_CATEGORIES = 10_000
MAX_CLASSES = 10_000
MAX_UNPACKED_BYTES = 2 * 2**30


@cache
def memory_bytes() -> float:
    """This machine's memory, or its container's if that is less."""
    import psutil

    total = float(psutil.virtual_memory().total)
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
