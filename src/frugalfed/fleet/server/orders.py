"""The operator's side of `fleet status`, `remove` and `finish`. It reaches the server through files in its folder."""

import time
from pathlib import Path

import msgspec

from frugalfed.core import checks
from frugalfed.core.errors import InputError, RunFailed
from frugalfed.core.types import Metrics
from frugalfed.storage.orders import FINISH, REMOVE, STATUS

# A status that is so many seconds old is that of a server that has died.
_STALE = 10.0
# Seconds that a running server has to take an order.
_PATIENCE = 30.0


def status(run: str) -> Metrics:
    try:
        saved = msgspec.json.decode(Path(run, STATUS).read_bytes(), type=Metrics)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        raise InputError(
            f"{run} is not the folder of a server. Start one with `frugalfed serve --out {run}`."
        ) from None
    running = saved["running"] and time.time() < saved["time"] + _STALE
    devices = [device | {"connected": device["connected"] and running} for device in saved["devices"]]
    return saved | {"running": running, "devices": devices}


def _order(path: Path) -> None:
    path.touch()
    give_up = time.monotonic() + _PATIENCE
    while path.exists():
        if time.monotonic() > give_up:
            path.unlink(missing_ok=True)
            raise RunFailed(f"The server did not take the order within {_PATIENCE:g} s, so it is withdrawn.")
        time.sleep(0.05)


def remove(run: str, name: str) -> str:
    now = status(run)
    checks.one_of("NAME", name, [device["name"] for device in now["devices"]])
    if not now["removable"]:
        raise InputError("This run's method compares points over all its devices, so none can be removed. Finish it.")
    if not now["running"]:
        Path(run, REMOVE + name).touch()
        return f"The server is not running. It will remove {name!r} when it goes on."
    _order(Path(run, REMOVE + name))
    return f"Removed {name!r}."


def finish(run: str) -> str:
    if not status(run)["running"]:
        raise InputError(f"No server is running in {run}. To end its devices too, resume it first.")
    _order(Path(run, FINISH))
    return "The server is finishing."
