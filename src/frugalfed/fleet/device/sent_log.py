"""A device's log of the kind and size of each message that it sent."""

import os
import threading
from datetime import UTC, datetime

from frugalfed.storage.arrays import patiently
from frugalfed.storage.folder import SENT, SENT_EARLIER, RunFolder, to_json

# When the log is so long, it takes the place of the one before it.
LONGEST = 4 * 2**20


class SentLog:
    """It takes two files of bounded size. Several threads may add to it."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._path = folder.path / SENT
        self._lock = threading.Lock()
        self._size: int | None = None

    def add(self, kind: str, size: int) -> None:
        entry = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "kind": kind, "bytes": size}
        line = to_json(entry) + b"\n"
        with self._lock:
            if self._size is None:
                self._size = self._mended_size()
            if self._size >= LONGEST:
                self._set_aside()
                self._size = 0
            self._folder.append(SENT, line)
            self._size += len(line)

    def _tail(self, length: int) -> bytes:
        with self._path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - length, 0))
            return file.read()

    def _mended_size(self) -> int:
        """A crash may have cut the last line short, and it must not spoil the next."""
        if not self._path.exists():
            return 0
        if self._tail(1) not in (b"", b"\n"):
            self._folder.append(SENT, b"\n")
        return self._path.stat().st_size

    def _set_aside(self) -> None:
        """Release 0.2 let the log grow without end, so only its last lines are kept."""
        tail = self._tail(2 * LONGEST)
        self._folder.write(SENT_EARLIER, tail.partition(b"\n")[2] if len(tail) == 2 * LONGEST else tail)
        patiently(self._path.unlink)
