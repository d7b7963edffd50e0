"""Nested state in one safetensors file, written atomically and verified when read."""

import hashlib
import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from frugalfed.core.types import Array, State

# No name in a state can be this, since it stands for an array in the file's skeleton.
_ARRAY = "\x00array"


class Damaged(Exception):
    """The file is cut short or altered."""


def _flush(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        # There, fsync leaves the data in the drive's cache. Network drives lack this.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    os.fsync(descriptor)


def patiently(change: Callable[[], object]) -> None:
    """Rename or delete a file. Windows refuses while another process, such as a virus scanner, has it open."""
    for _ in range(40 if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            change()
            return
        time.sleep(0.05)
    change()


def _replace(partial: Path, path: Path) -> None:
    patiently(lambda: partial.replace(path))
    # Otherwise a power cut could undo the renaming. Not every system can flush a folder.
    with suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            _flush(folder)
        finally:
            os.close(folder)


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            _flush(file.fileno())
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _digest(skeleton: str, tensors: dict[str, Array]) -> str:
    digest = hashlib.sha256(skeleton.encode())
    for name in sorted(tensors):
        digest.update(f"{name} {tensors[name].dtype.str} {tensors[name].shape}".encode() + tensors[name].tobytes())
    return digest.hexdigest()


def _skeleton(value: Any, path: str, tensors: dict[str, Array], names: dict[int, str]) -> Any:
    """The value with a name in place of each array. This adds the arrays to `tensors`, and their ids to `names`."""
    if isinstance(value, dict):
        skeleton = {}
        for name, inner in value.items():
            if not isinstance(name, str):
                raise TypeError(f"state is kept under names that are strings, but {path!r} has the key {name!r}")
            skeleton[name] = _skeleton(inner, f"{path}/{name}" if path else name, tensors, names)
        return skeleton
    # A name with a slash in it may spell another array's path.
    while path in tensors:
        path += "'"
    if isinstance(value, np.ndarray):
        if id(value) not in names:
            names[id(value)] = path
            tensors[path] = np.asarray(value, order="C")
        return {_ARRAY: names[id(value)]}
    if isinstance(value, np.generic):
        # Its type matters: a float32 and a Python float round differently in later arithmetic.
        tensors[path] = np.array([value])
        return {_ARRAY: path, "scalar": True}
    if value is None or isinstance(value, float | int | str):
        return value
    raise TypeError(f"state holds only arrays and numbers, but {path!r} is a {type(value).__name__}")


def pack(state: State) -> bytes:
    """A tensor is named by its path, such as `server/method/x`. One that many clients share is stored once."""
    tensors: dict[str, Array] = {}
    text = json.dumps(_skeleton(state, "", tensors, names={}))
    return save(tensors, {"outline": text, "sha256": _digest(text, tensors)})


def unpack(path: Path) -> State:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        text = metadata["outline"]
        expected = metadata["sha256"]
    except (SafetensorError, OSError, KeyError, TypeError) as error:
        raise Damaged(str(error)) from error
    if _digest(text, tensors) != expected:
        raise Damaged("its checksum is wrong")

    def filled(entry: dict[str, Any]) -> Any:
        if _ARRAY not in entry:
            return entry
        return tensors[entry[_ARRAY]][0] if "scalar" in entry else tensors[entry[_ARRAY]]

    return json.loads(text, object_hook=filled)
