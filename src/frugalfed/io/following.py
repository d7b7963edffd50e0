"""Read a file as it grows."""

import io
import os
import time
from pathlib import Path
from typing import Any

_POLL_SECONDS = 0.05


class GrowingFile(io.RawIOBase):
    """A file that is still being written, so that reading waits for more bytes at its end.

    If the file is replaced or emptied, the rest of the old one is read first, and then the new one from its start.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._file = self._path.open("rb", buffering=0)
        self._line_ended = True

    def readable(self) -> bool:
        return True

    def _rotated(self) -> bool:
        try:
            now = self._path.stat()
        except FileNotFoundError:
            return False
        return not os.path.samestat(now, os.fstat(self._file.fileno())) or now.st_size < self._file.tell()

    def readinto(self, buffer: Any) -> int:
        while True:
            # Check before reading, so that the old file's last lines are not lost.
            rotated = self._rotated()
            if count := self._file.readinto(buffer):
                self._line_ended = buffer[count - 1] in b"\r\n"
                return count
            if not rotated:
                time.sleep(_POLL_SECONDS)
            elif not self._line_ended:
                buffer[0] = ord("\n")
                self._line_ended = True
                return 1
            else:
                self._file.close()
                self._file = self._path.open("rb", buffering=0)
