"""Read a file's lines as it grows, through rotation, from a place that outlasts the process.

The file is opened anew for each read, since Windows would not let its writer rename a file that is held open.
"""

import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from frugalfed.core.notices import warn
from frugalfed.io.lines import LONGEST_LINE, OVERLONG

_POLL_SECONDS = 0.05
# A file is known again by so many bytes before the place, whatever it is called by then.
_KNOWN_BY = 512


class Place(NamedTuple):
    """How far a file has been read: the bytes, a checksum of the last of them, and the file's number and time."""

    offset: int = 0
    checksum: int = 0
    inode: int = 0
    modified: int = 0


class _Read(NamedTuple):
    """The bytes just before a place and those after it, with the file's number and time."""

    before: bytes
    after: bytes
    inode: int
    modified: int


def _read_at(path: Path, place: Place, size: int = LONGEST_LINE) -> _Read | None:
    """None if the file is not there, or is not the one that the place is in."""
    with suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
        status = os.fstat(file.fileno())
        known = min(place.offset, _KNOWN_BY)
        file.seek(place.offset - known)
        before = file.read(known)
        if len(before) == known and zlib.crc32(before) == place.checksum:
            return _Read(before, file.read(size), status.st_ino, status.st_mtime_ns)
    return None


class FollowedFile(Iterator[bytes]):
    """The whole lines of a file that is still being written. `place` is just after the last line that was given.

    Args:
        path: The name that the writer writes to.
        waits: Whether to wait for more lines, or else to stop at the last one so far.
    """

    def __init__(self, path: Path, *, waits: bool = True) -> None:
        self._path = path
        self._waits = waits
        # Where the file that is being read is now. After a rotation, that is another name.
        self._current = path
        self._lines = self._all_lines()
        self.place = Place()

    def __next__(self) -> bytes:
        return next(self._lines)

    def stop_waiting(self) -> None:
        self._waits = False

    def _all_lines(self) -> Iterator[bytes]:
        while True:
            # Looked for before reading, so that the old file's last lines are not lost.
            read = self._read_on()
            following = self._following(read) if read else None
            if following:
                read = self._read_on()
            start = self.place
            if read:
                yield from self._lines_in(read, is_last=following is not None)
            if self.place != start:
                continue
            if following:
                self._current = following
                self.place = Place()
            elif self._waits:
                time.sleep(_POLL_SECONDS)
            else:
                return

    def _lines_in(self, read: _Read, *, is_last: bool) -> Iterator[bytes]:
        """A line without an end is still being written, unless its file has been rotated."""
        before = read.before
        for line in read.after.splitlines(keepends=True):
            whole = line.endswith((b"\n", b"\r")) or (is_last and len(read.after) < LONGEST_LINE)
            if not (whole or len(line) == LONGEST_LINE):
                return
            ends_an_overlong_line = bool(before) and not before.endswith((b"\n", b"\r"))
            before = (before + line)[-_KNOWN_BY:]
            self.place = Place(self.place.offset + len(line), zlib.crc32(before), read.inode, read.modified)
            if not ends_an_overlong_line:
                yield line if whole else OVERLONG

    def _read_on(self) -> _Read | None:
        """What follows the place, in whichever file has it now. None while there is no file at all."""
        place = self.place
        read = _read_at(self._current, place)
        if read and (read.inode == place.inode or not place.offset):
            return read
        # Logs begin alike, so an older file could seem to hold the place too.
        candidates = [(modified, path) for modified, path in self._siblings() if modified >= place.modified]
        holders = [(path, read) for _, path in candidates if place.offset and (read := _read_at(path, place))]
        if holders:
            self._current, read = min(holders, key=lambda holder: holder[1].inode != place.inode)
            return read
        read = _read_at(self._path, Place())
        if read:
            warn(f"{self._path} was replaced, and the old file is not beside it. Its last rows may have been missed.")
            self._current = self._path
            self.place = Place()
        return read

    def _siblings(self) -> list[tuple[int, Path]]:
        """The file and those that a rotation could have made of it, with their times, the oldest first."""
        stem = self._path.name.partition(".")[0]
        # `pump12` is no rotation of `pump1`.
        begins_alike = re.compile(re.escape(stem) + r"(?!(?<=\d)\d)")
        found = []
        for path in self._path.parent.iterdir():
            with suppress(FileNotFoundError):
                if begins_alike.match(path.name) and path.is_file():
                    found.append((path.stat().st_mtime_ns, path))
        return sorted(found)

    def _following(self, read: _Read) -> Path | None:
        """The next file of a rotation, once its writer has gone on to it."""
        if self._current == self._path:
            return None
        # Only the numbers that the rotation added may differ. Those of the name itself tell sensors apart.
        kept = os.path.commonprefix([self._path.name, self._current.name])  # noqa: RUF071
        added = self._current.name.removeprefix(kept)
        named_alike = re.compile(re.escape(kept) + re.sub(r"\d+", r"\\d+", re.escape(added)))
        for modified, path in self._siblings():
            if (
                modified > read.modified
                and path not in (self._path, self._current)
                and named_alike.fullmatch(path.name)
            ):
                return path
        newest = _read_at(self._path, Place(), 1)
        return self._path if newest and newest.after else None
