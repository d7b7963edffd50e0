"""The server's side of `fleet status`, `remove` and `finish`, on a thread of its own so that no round delays it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from frugalfed.core.errors import RunFailed
from frugalfed.core.types import Metrics
from frugalfed.fleet.messages import REMOVED, REVOKED
from frugalfed.fleet.server.device_status import DeviceStatus
from frugalfed.fleet.server.presence import Presence
from frugalfed.storage.arrays import patiently, write_atomically
from frugalfed.storage.folder import to_json
from frugalfed.storage.orders import FINISH, REMOVE, STATUS

# Seconds between looks for orders, and the looks between writings of the status.
_LOOK_EVERY = 0.25
_LOOKS_A_STATUS = 4


class OrderDesk:
    """Obeys the orders that appear in the server's folder, and keeps the status file there up to date.

    Args:
        folder: The server's folder.
        presence: Is told of the orders.
        progress: Gives the status's `round`, `figures`, `doing`, `removable` and `members`.
        save_membership: Writes down who has left, and says whether it could.
    """

    def __init__(
        self, folder: Path, presence: Presence, progress: Callable[[], Metrics], save_membership: Callable[[], bool]
    ) -> None:
        self._folder = folder
        self._presence = presence
        self._progress = progress
        self._save_membership = save_membership

    @contextmanager
    def attending(self) -> Iterator[None]:
        # Orders that waited for this server come before its first round.
        self._obey()
        self._write_status(running=True)
        done = threading.Event()
        thread = threading.Thread(target=self._attend, args=(done,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self._obey()
            self._write_status(running=False)

    def note_finished(self) -> None:
        patiently(partial((self._folder / FINISH).unlink, missing_ok=True))

    def _attend(self, done: threading.Event) -> None:
        looks = 0
        while not done.wait(_LOOK_EVERY):
            looks += 1
            if self._obey() or looks % _LOOKS_A_STATUS == 0:
                self._write_status(running=True)

    def _obey(self) -> bool:
        """Whether there was an order. Its file stays until what it did would outlast a crash."""
        presence = self._presence
        removals = list(self._folder.glob(f"{REMOVE}*"))
        finish = (self._folder / FINISH).exists()
        revoked = presence.line.revoked_at_the_broker()
        with presence.changed:
            presence.finishing |= finish
            for name in revoked:
                if presence.left.get(name) not in (REVOKED, REMOVED):
                    presence.dismiss(name, REVOKED)
            for name in (order.name.removeprefix(REMOVE) for order in removals):
                if presence.left.get(name) != REMOVED:
                    presence.dismiss(name, REMOVED)
            # A full disk is reported by the next checkpoint.
            with suppress(RunFailed):
                for order in removals if removals and self._save_membership() else ():
                    patiently(order.unlink)
            presence.changed.notify()
        return bool(removals) or finish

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
            status: Metrics = self._progress() | {
                "running": running,
                "finishing": self._presence.finishing,
                "time": time.time(),
            }
            status["devices"] = list(
                map(self._device, dict.fromkeys([*status.pop("members"), *self._presence.devices]))
            )
        # A full disk is reported by the next checkpoint.
        with suppress(OSError):
            write_atomically(self._folder / STATUS, to_json(status))
