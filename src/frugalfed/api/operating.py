"""What `fleet status`, `remove` and `finish` do. They reach the server only through files in its folder."""

import time
from pathlib import Path

import msgspec

from frugalfed.core import checks
from frugalfed.core.errors import InputError, RunFailed
from frugalfed.core.notices import harmless
from frugalfed.core.types import Metrics
from frugalfed.reports import formats
from frugalfed.storage.orders import FINISH, REMOVE, STATUS

# Seconds: after which a status is that of a server that has died, and that an order may take.
_STALE, _PATIENCE = 10.0, 30.0


def status(run: str) -> Metrics:
    try:
        found = msgspec.json.decode(Path(run, STATUS).read_bytes(), type=Metrics)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        raise InputError(
            f"{run} is not the folder of a server. Start one with `frugalfed serve --out {run}`."
        ) from None
    running = found["running"] and time.time() < found["time"] + _STALE
    devices = [own | {"connected": own["connected"] and running} for own in found["devices"]]
    return found | {"running": running, "devices": devices}


def status_text(found: Metrics) -> str:
    def row(device: Metrics) -> list[str]:
        state = device["left"] or ("connected" if device["connected"] else "away")
        last = "never" if device["last_answer"] is None else f"{time.time() - device['last_answer']:,.0f} s ago"
        return [device["name"], state, last, harmless(" ".join(device["warnings"]))]

    scores = (
        f"{title}: {formats.figure(key, found['figures'][key])}"
        for key, title in formats.SCORES.items()
        if found["figures"].get(key) is not None
    )
    heading = f"Round {found['round']:,}. The server is {found['doing'] if found['running'] else 'not running'}."
    table = formats.markdown_table(["Device", "State", "Last answer", "Warnings"], list(map(row, found["devices"])))
    return "\n".join([heading, *scores, "", table])


def _order(path: Path) -> None:
    path.touch()
    give_up = time.monotonic() + _PATIENCE
    while path.exists():
        if time.monotonic() > give_up:
            path.unlink(missing_ok=True)
            raise RunFailed(f"The server did not take the order within {_PATIENCE:g} s, so it is withdrawn.")
        time.sleep(0.05)


def remove(run: str, name: str) -> str:
    found = status(run)
    checks.one_of("NAME", name, [own["name"] for own in found["devices"]])
    if not found["removable"]:
        raise InputError("This run's method compares points over all its devices, so none can be removed. Finish it.")
    if not found["running"]:
        Path(run, REMOVE + name).touch()
        return f"The server is not running. It will remove {name!r} when it goes on."
    _order(Path(run, REMOVE + name))
    return f"Removed {name!r}."


def finish(run: str) -> str:
    if not status(run)["running"]:
        raise InputError(f"No server is running in {run}. To end its devices too, resume it first.")
    _order(Path(run, FINISH))
    return "The server is finishing."
