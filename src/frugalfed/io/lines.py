"""Rows from a live stream: CSV under a header line, a JSON object a line, or dictionaries."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.types import Array
from frugalfed.io import files
from frugalfed.io.arrays import as_column
from frugalfed.io.delimited import find_layout, records
from frugalfed.io.grids import column_names
from frugalfed.io.json_files import json_row
from frugalfed.io.sources import Wanted
from frugalfed.io.table import TEXT, Format, Table

SOURCE = "the stream"
LONGEST_LINE = 2**22
# Stands for a longer line, which would fill the memory.
OVERLONG = b"\x00"
_OBJECTS = Format(ragged=True)


class Layout(NamedTuple):
    """What a reader has learnt of its stream, and how many lines it has had."""

    lines: int
    names: list[str]
    header: list[str]
    separator: str
    objects: bool


def lines_of(file: BinaryIO) -> Iterator[bytes]:
    """The file's lines. `OVERLONG` takes the place of one that is too long."""
    # Latin-1 keeps every byte, and the wrapper knows all three line endings.
    text = io.TextIOWrapper(file, "latin-1")
    while line := text.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE:
            while len(line) == LONGEST_LINE and not line.endswith("\n"):
                line = text.readline(LONGEST_LINE)
            line = OVERLONG.decode()
        yield line.encode("latin-1")


def standard_input() -> Iterator[bytes]:
    # Not sys.stdin, whose lock a thread that is still reading would hold as the process ends.
    return lines_of(open(0, "rb", closefd=False))


def _cell(name: str, cell: Any) -> Array:
    return np.array([cell]) if type(cell) is float else as_column(name, np.fromiter([cell], object))


class LineReader:
    """A reader that makes a one-row table of each item in a stream. With `gaps`, a row of blanks is a row too."""

    def __init__(self, wanted: Wanted, *, gaps: bool = False) -> None:
        self._wanted = wanted
        self._count = 0
        self._gaps = gaps
        self._header: list[str] = []
        self._names: list[str] = []
        self._separator = ","
        self._objects = False
        self._announced: set[str] = set()

    @property
    def layout(self) -> Layout:
        return Layout(self._count, self._names, self._header, self._separator, self._objects)

    def go_on_with(self, layout: Layout) -> None:
        self._count, self._names, self._header, self._separator, self._objects = layout

    def tables(self, items: Iterable[Any]) -> Iterator[Table | None]:
        """A table for each row, and None for each malformed line.

        Blank lines, opening remarks and a repeated header are skipped.
        """
        for item in items:
            self._count += 1
            if not isinstance(item, str | bytes):
                yield self._of_object(item)
                continue
            line = (self._decoded(item) if isinstance(item, bytes) else item).strip("\r\n\ufeff")
            begun = bool(self._names or self._objects)
            if not line.strip() or (not begun and line.startswith(("# ", "sep="))):
                continue
            if "\x00" in line:
                if not begun:
                    raise InputError(
                        "The stream is not text in UTF-8. Convert it, or give the file's name in place of -."
                    )
                yield None
            elif self._objects or (not begun and line.rstrip().endswith("}")):
                # A stream that is joined in the middle of a line begins with the end of an object.
                self._objects = True
                yield self._of_json(line)
            elif begun or self._begins_without_header(line):
                yield from self._of_line(line)

    def _decoded(self, line: bytes) -> str:
        encoding = self._wanted.encoding or ("utf-8" if line.isascii() else files.encoding_of(line))
        if not self._wanted.encoding and encoding not in self._announced:
            self._announced.add(encoding)
            files.announce(f"Line {self._count:,} of the stream", encoding)
        return line.decode(encoding, errors="replace")

    def _take_header(self, header: list[str]) -> None:
        self._names = column_names(header, SOURCE)
        self._header = list(filter(None, header))

    def _begins_without_header(self, line: str) -> bool:
        self._separator, header = find_layout([line], self._wanted.names, SOURCE)
        self._take_header(header.names)
        if len(self._names) < 2 and not (self._gaps and len(self._wanted.names) == 1):
            raise InputError(f"The stream's first line must name its columns, but it is {line[:200]!r}.")
        return header.start == 0

    def _of_line(self, line: str) -> Iterator[Table | None]:
        try:
            cells = [cell.strip() for cell in next(records([line], self._separator, strict=True))]
        except csv.Error:
            cells = []
        width = len(self._names)
        if 2 * len(set(cells).intersection(self._header)) > len(cells):
            # The header again, as after a log's rotation. Its columns may have changed.
            self._take_header(cells)
        elif len(cells) < width or any(cells[width:]):
            yield None
        elif self._gaps or any(cells):
            columns = dict(zip(self._names, np.array(cells[:width], TEXT)[:, None], strict=True))
            yield Table(columns, SOURCE, np.array([self._count]), separators=[self._separator])

    def _of_json(self, line: str) -> Table | None:
        try:
            return self._of_object(json.loads(line))
        except (ValueError, RecursionError):
            return None

    def _of_object(self, row: Any) -> Table | None:
        if not isinstance(row, Mapping):
            return None
        columns = {name: _cell(name, cell) for name, cell in json_row(row).items()}
        return Table(columns, SOURCE, np.array([self._count]), _OBJECTS)
