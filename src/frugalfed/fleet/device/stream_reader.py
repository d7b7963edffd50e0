"""Read a live stream on a thread of its own, and know where to go on after a restart."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec

from frugalfed.core.errors import Error, RunFailed
from frugalfed.io.following import FollowedFile, Place
from frugalfed.io.lines import Layout, LineReader
from frugalfed.io.sources import Wanted
from frugalfed.io.table import Table

# Rows that may be read ahead of the device's own thread. Beyond them, whoever writes the stream waits.
_READ_AHEAD = 16
# The event after the last line.
END = "end of the stream"


class Bookmark(msgspec.Struct):
    """Just after a row of a followed file."""

    place: Place
    layout: Layout


class Line(NamedTuple):
    """A row of the stream, or None for a line that is no row."""

    row: Table | None
    bookmark: Bookmark | None


class StreamReader:
    """Delivers each `Line`, and then `END` or an error. A line takes up room until `make_room` is called."""

    def __init__(self, given: Iterable[Any], deliver: Callable[[Any], None]) -> None:
        self._given = given
        self._deliver = deliver
        self._room = threading.Semaphore(_READ_AHEAD)
        self._started = False
        self._stopped = False

    def start(self, wanted: Wanted, bookmark: Bookmark | None) -> None:
        """A stream that is being read goes on where it is."""
        if self._started:
            return
        self._started = True
        reader = LineReader(wanted)
        if bookmark and isinstance(self._given, FollowedFile):
            self._given.place = bookmark.place
            reader.go_on_with(bookmark.layout)
        threading.Thread(target=self._read, args=(reader,), name="frugalfed-stream", daemon=True).start()

    def make_room(self, lines: int = 1) -> None:
        if lines:
            self._room.release(lines)

    def stop(self) -> None:
        """Let the thread end. One that waits for a user's iterator ends with that iterator's next row."""
        self._stopped = True
        self.make_room()
        if isinstance(self._given, FollowedFile):
            self._given.stop_waiting()

    def _read(self, reader: LineReader) -> None:
        given = self._given
        try:
            for row in reader.tables(given):
                self._room.acquire()
                if self._stopped:
                    return
                self._deliver(
                    Line(row, Bookmark(given.place, reader.layout) if isinstance(given, FollowedFile) else None)
                )
        except Error as error:
            self._deliver(error)
        except Exception as error:
            self._deliver(RunFailed(f"Reading the stream failed: {type(error).__name__}: {error}"))
        else:
            self._deliver(END)
