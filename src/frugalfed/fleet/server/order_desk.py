"""The server's side of `fleet status`, `remove` and `finish`, on a thread of its own so that no round delays it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from frugalfed.core.types import Metrics
from frugalfed.fleet.server.presence import REMOVED, DeviceStatus, Presence
from frugalfed.storage.arrays import write_atomically
from frugalfed.storage.folder import to_json
from frugalfed.storage.orders import FINISH, REMOVE, STATUS

# Seconds between looks for orders, and the looks between writings of the status.
_LOOK_EVERY = 0.25
_LOOKS_A_STATUS = 4


class OrderDesk:
    """Obeys the orders that appear in the server's folder, and keeps the status file there up to date.

    `progress` gives the status's `round`, `figures`, `doing`, `removable` and `members`.
    """

    def __init__(self, folder: Path, presence: Presence, progress: Callable[[], Metrics]) -> None:
        self._folder = folder
        self._presence = presence
        self._progress = progress

    @contextmanager
    def attending(self) -> Iterator[None]:
        # It was meant for an earlier server.
        (self._folder / FINISH).unlink(missing_ok=True)
        done = threading.Event()
        thread = threading.Thread(target=self._attend, args=(done,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self._write_status(running=False)

    def _attend(self, done: threading.Event) -> None:
        looks = 0
        while not done.wait(_LOOK_EVERY if looks else 0):
            orders = [*self._folder.glob(f"{REMOVE}*"), *self._folder.glob(FINISH)]
            with self._presence.changed:
                for order in orders:
                    if order.name == FINISH:
                        self._presence.finishing = True
                    else:
                        self._presence.dismiss(order.name.removeprefix(REMOVE), REMOVED)
                    self._presence.changed.notify()
            if orders or looks % _LOOKS_A_STATUS == 0:
                self._write_status(running=True)
            for order in orders:
                order.unlink(missing_ok=True)
            looks += 1

    def _device(self, name: str) -> Metrics:
        presence = self._presence
        device = presence.devices.get(name) or DeviceStatus(name)
        return {
            "name": name,
            "connected": device.instance is not None and (device.present or device.number is None or device.busy),
            "last_answer": presence.answered.get(name),
            "left": presence.left.get(name),
            "warnings": list(presence.warnings.get(name, {}).values()),
        }

    def _write_status(self, *, running: bool) -> None:
        with self._presence.changed:
            status: Metrics = self._progress() | {"running": running, "time": time.time()}
            status["devices"] = list(
                map(self._device, dict.fromkeys([*status.pop("members"), *self._presence.devices]))
            )
        # A full disk is reported by the next checkpoint.
        with suppress(OSError):
            write_atomically(self._folder / STATUS, to_json(status))
