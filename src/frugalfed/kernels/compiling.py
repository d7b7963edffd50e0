"""Compile kernels once, cache them outside the install folder, and time the wait."""

import hashlib
import os
import pickle
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba import types
from numba.core import caching, cgutils, event, serialize
from numba.extending import intrinsic

from frugalfed.core.clock import compile_clock
from frugalfed.core.notices import log
from frugalfed.core.paths import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}

# Numba would keep a stale callee from another file, so the folder is named after all the sources.
_SOURCES = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
_FOLDER = cache_folder() / "kernels" / f"{_SOURCES.hexdigest()[:16]}-{numba.__version__}"
with suppress(OSError):
    _FOLDER.mkdir(parents=True, exist_ok=True)


class _Locator(caching.InTreeCacheLocator):  # type: ignore[misc]
    """A locator that points Numba to our cache folder. Numba's own refuse a folder that can only be read."""

    def get_cache_path(self) -> str:
        return str(_FOLDER)

    def ensure_cache_path(self) -> None:
        return

    def get_source_stamp(self) -> str:
        return _FOLDER.name


class _Files(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Numba's storage of compiled functions, with our locator."""

    _locator_classes = (_Locator,)


class _FilesByKey:
    """One file for each compiled form of a function, named after its key: the argument types and the processor.

    Numba's own files are numbered, and an index says which is which. A failed write, or two processes that compile at
    once, can leave that index pointing to the wrong code.
    """

    def __init__(self, function_name: str) -> None:
        self._function_name = function_name

    def _path(self, key: Any) -> Path:
        return _FOLDER / f"{self._function_name}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc"

    def load(self, key: Any) -> Any:
        stored_key, code = pickle.loads(self._path(key).read_bytes())
        return code if stored_key == key else None

    def save(self, key: Any, code: Any) -> None:
        unfinished = _FOLDER / f"{secrets.token_hex(8)}.tmp"
        try:
            unfinished.write_bytes(serialize.dumps((key, code)))
            unfinished.replace(self._path(key))
        finally:
            unfinished.unlink(missing_ok=True)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """A cache that never fails a run. A damaged file or a folder that cannot be written only costs a compilation."""

    _impl_class = _Files

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _FilesByKey(self._impl.filename_base)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)


def kernel(function: Function) -> Function:
    """Compile a function that Python can call. It is cached, and runs without the GIL."""
    compiled = numba.njit(nogil=True, _nrt=True, **_OPTIONS)(function)
    compiled._cache = _Cache(function)
    return compiled


def inner(function: Function) -> Function:
    """Compile a piece of a kernel that makes no array, and so need not count references. Python cannot call it."""
    compiled = numba.njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS)(function)

    # One compilation serves every caller, whatever constants it passes.
    @intrinsic(prefer_literal=False)  # type: ignore[untyped-decorator]
    def call(typing: Any, *arguments: Any) -> Any:
        kinds = tuple(map(types.unliteral, arguments))
        signature: Any = types.Dispatcher(compiled).get_call_type(typing, kinds, {})

        def generate(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            return context.get_function(types.Dispatcher(compiled), signature)(
                builder, cgutils.unpack_tuple(builder, packed[0])
            )

        return signature.return_type(types.StarArgTuple.from_types(signature.args)), generate

    return call


def spliced(function: Function) -> Function:
    """Compile a piece that is inlined into its caller, so that it can return a view to an `inner` function."""
    return numba.njit(inline="always")(function)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """A listener that tells the user, once, that kernels are being compiled."""

    announced = False

    def on_start(self, started: Any) -> None:
        if not self.announced and str(started.data["dispatcher"].py_func.__module__).startswith("frugalfed."):
            self.announced = True
            kept = os.access(_FOLDER, os.W_OK)
            later = "they are kept for later runs" if kept else "set FRUGALFED_CACHE to a writable folder to keep them"
            log.warning("Compiling the kernels that this run needs; %s.", later)

    def on_end(self, ended: Any) -> None:
        return None


class _CompileClock(event.Listener):  # type: ignore[misc]
    """A listener that times the wait for the compiler."""

    def on_start(self, started: Any) -> None:
        compile_clock.begin()

    def on_end(self, ended: Any) -> None:
        compile_clock.end()


event.register("numba:compile", _CompileNotice())
event.register("numba:compiler_lock", _CompileClock())
