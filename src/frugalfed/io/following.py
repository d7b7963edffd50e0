"""Read a file as it grows."""

import io
import os
import time
from pathlib import Path
from typing import Any

_LOOK_EVERY = 0.05


class GrowingFile(io.RawIOBase):
    """Its end never comes. When the file is replaced or emptied, the old one is read out and the new one begun."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._file, self._line_ended = self._path.open("rb", buffering=0), True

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
            # Asked first, so that the old file's last lines are read after it.
            rotated = self._rotated()
            if count := self._file.readinto(buffer):
                self._line_ended = buffer[count - 1] in b"\r\n"
                return count
            if not rotated:
                time.sleep(_LOOK_EVERY)
            elif not self._line_ended:
                buffer[0], self._line_ended = ord("\n"), True
                return 1
            else:
                self._file.close()
                self._file = self._path.open("rb", buffering=0)
