"""Rows from a stream of lines: CSV under a header line, or a JSON object a line."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import msgspec

from frugalfed.core.errors import InputError

_LONGEST_LINE = 2**22
Row = Mapping[str, Any]


def lines_of(file: BinaryIO) -> Iterator[bytes]:
    """An endless line must not fill the memory, so it comes out as one that cannot be decoded."""
    # Latin-1 keeps every byte, and the wrapper knows all three line endings.
    text = io.TextIOWrapper(file, "latin-1")
    while line := text.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            while len(line) == _LONGEST_LINE and not line.endswith("\n"):
                line = text.readline(_LONGEST_LINE)
            line = "\x00"
        yield line.encode("latin-1")


def _decoded(line: bytes) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        return line.decode("cp1252", errors="replace")


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
        ]
    except csv.Error:
        return []


def _object(line: str) -> Row | None:
    try:
        return msgspec.json.decode(line, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return None


def rows_of(items: Iterable[Row | str | bytes]) -> Iterator[Row | None]:
    """None for each malformed line. Blank lines, opening remarks and a repeated header are passed over."""
    header, separator, objects = None, ",", False
    for item in items:
        if not isinstance(item, str | bytes):
            yield item if isinstance(item, Mapping) else None
            continue
        line = (_decoded(item) if isinstance(item, bytes) else item).strip("\r\n\ufeff")
        if not line.strip() or (header is None and line.startswith(("# ", "sep="))):
            continue
        if "\x00" in line:
            if header is None and not objects:
                raise InputError("The stream is not text in UTF-8. Convert it, or give the file's name in place of -.")
            yield None
        elif objects or (header is None and line.rstrip().endswith("}")):
            # A stream that is joined in the middle of a line begins with the end of an object.
            objects = True
            yield _object(line)
        elif header is None:
            separator = max(",;\t|", key=lambda mark: len(_cells(line, mark)))
            header = _cells(line, separator)
            if len(header) < 2 or len(set(header)) < len(header):
                raise InputError(f"The stream's first line must name its columns, each once, but it is {line[:200]!r}.")
        elif (cells := _cells(line, separator)) != header:
            yield dict(zip(header, cells, strict=True)) if len(cells) == len(header) else None
