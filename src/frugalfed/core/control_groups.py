"""The limits that Linux's control groups put on this process, as Docker, Slurm and systemd set them."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def _text(file: Path) -> str:
    """Empty where there is no such file, as on other systems."""
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""


def _words(file: Path) -> list[str]:
    return _text(file).split()


def _folders(controller: str) -> Iterator[Path]:
    """The folders of this process's groups and of all those above them, whose limits hold too.

    Version 2 has one tree, with no controller in its line. Version 1 has a tree for each controller.
    """
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers == "" or controller in controllers.split(","):
            own = PurePosixPath(group.lstrip("/"))
            for folder in (own, *own.parents):
                yield _MOUNT / controllers / folder


def memory_limit() -> float:
    """In bytes, or infinity."""
    least = math.inf
    for folder in _folders("memory"):
        words = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if words and words[0].isdecimal():
            least = min(least, float(words[0]))
    return least


def processor_limit() -> float:
    """In cores' worth of time, or infinity."""
    least = math.inf
    for folder in _folders("cpu"):
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        # A group without a limit has "max" or -1 as its quota.
        if len(words) == 2 and words[0].isdecimal():
            quota, period = map(int, words)
            least = min(least, quota / period)
    return least
