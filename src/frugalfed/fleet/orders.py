"""The operator's side of `fleet status`, `remove` and `finish`. It reaches the server through files in its folder."""

import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from frugalfed.core import checks
from frugalfed.core.errors import InputError
from frugalfed.core.types import Metrics
from frugalfed.fleet.messages import REMOVED
from frugalfed.storage.arrays import write_atomically
from frugalfed.storage.folder import RunFolder
from frugalfed.storage.orders import FINISH, REMOVE, STATUS

# Seconds to wait for a running server to take an order.
_PATIENCE = 30.0


def status(run: str) -> Metrics:
    try:
        saved = msgspec.json.decode(Path(run, STATUS).read_bytes(), type=Metrics)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        raise InputError(
            f"{run} is not the folder of a server. Name the folder that `frugalfed serve --out` was given."
        ) from None
    # A server that was killed has left its last status behind, but not its lock.
    running = saved["running"] and RunFolder(run).is_held()
    devices = [device | {"connected": device["connected"] and running} for device in saved["devices"]]
    doing = saved["doing"] if running else _why_not_running(run)
    return saved | {"running": running, "doing": doing, "devices": devices}


def _why_not_running(run: str) -> str:
    if RunFolder(run).has_no_rounds_left():
        return "not running, and has no run to go on with"
    return "not running, and its run is unfinished. `frugalfed resume` goes on with it"


def _is_taken(run: str, order: str, obeyed: Callable[[Metrics], bool]) -> bool:
    """Leave the order, and wait while a server may take it. One that is not taken stays for the next."""
    write_atomically(Path(run, order), b"")
    give_up = time.monotonic() + _PATIENCE
    while not obeyed(now := status(run)):
        if not now["running"] or time.monotonic() > give_up:
            return False
        time.sleep(0.05)
    return True


def remove(run: str, name: str) -> str:
    now = status(run)
    checks.one_of("NAME", name, [device["name"] for device in now["devices"]])
    if not now["removable"]:
        raise InputError("This run's method compares points over all its devices, so none can be removed. Finish it.")

    def is_removed(now: Metrics) -> bool:
        return any((device["name"], device["left"]) == (name, REMOVED) for device in now["devices"])

    if _is_taken(run, REMOVE + name, is_removed):
        return f"Removed {name!r}."
    return f"The server is not running. It will remove {name!r} when it goes on."


def finish(run: str) -> str:
    if not status(run)["running"] and RunFolder(run).has_no_rounds_left():
        raise InputError(f"No server is running in {run}, and it has no run to finish.")
    if _is_taken(
        run, FINISH, lambda now: now.get("finishing", False) and (now["running"] or not Path(run, FINISH).exists())
    ):
        return "The server is finishing."
    return f"The server is not running. It will finish when it goes on, with `frugalfed resume {run}`."
