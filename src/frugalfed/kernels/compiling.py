"""Compile kernels once, cache them outside the install folder, and time the wait."""

import hashlib
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event

from frugalfed.core.notices import log
from frugalfed.core.paths import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz"}


def _writable_cache() -> Path | None:
    # Numba would keep a stale callee from another file, so the folder is named after all the sources.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    folder = cache_folder() / "kernels" / hashlib.sha256(sources).hexdigest()[:16]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


_CACHE = _writable_cache()


def _compiled(function: Function, **options: Any) -> Function:
    previous = numba.config.CACHE_DIR
    # Numba picks a function's cache folder as it is decorated, so other code keeps its own.
    numba.config.CACHE_DIR = str(_CACHE or previous)
    try:
        usual = {"nogil": True, "cache": _CACHE is not None, "fastmath": _FAST_MATH, "error_model": "numpy"}
        return numba.njit(no_cfunc_wrapper=True, **usual, **options)(function)
    finally:
        numba.config.CACHE_DIR = previous


def kernel(function: Function) -> Function:
    """`numba.njit` without the GIL, cached when the cache folder can be written."""
    return _compiled(function, _nrt=True)


def inner(function: Function) -> Function:
    """A kernel that makes no array and returns none, and so need not count references to those that it slices."""
    return _compiled(function, _nrt=False)


def spliced(function: Function) -> Function:
    """A piece that is written into its caller, so that an inner kernel can have a view from it."""
    return numba.njit(inline="always")(function)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and str(started.data["dispatcher"].py_func.__module__).startswith("frugalfed."):
            self.said = True
            later = (
                "they are kept for later runs" if _CACHE else "set FRUGALFED_CACHE to a writable folder to keep them"
            )
            log.warning("Compiling the kernels that this run needs; %s.", later)

    def on_end(self, ended: Any) -> None:
        return None


class _CompileClock(event.Listener):  # type: ignore[misc]
    """Adds up the time in which any thread compiles or loads compiled code."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._depth = 0
        self._since = 0.0
        self._lock = threading.Lock()

    def on_start(self, started: Any) -> None:
        with self._lock:
            self._depth += 1
            if self._depth == 1:
                self._since = time.perf_counter()

    def on_end(self, ended: Any) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                self.seconds += time.perf_counter() - self._since


compile_clock = _CompileClock()
event.register("numba:compile", _CompileNotice())
event.register("numba:compiler_lock", compile_clock)


def working_time() -> float:
    """A clock that stands still while code compiles."""
    return time.perf_counter() - compile_clock.seconds
