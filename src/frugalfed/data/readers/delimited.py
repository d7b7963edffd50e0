"""CSV and its kin. The standard library splits the cells, since it knows each record's line and length."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from frugalfed.core.errors import InputError
from frugalfed.core.notices import some_of
from frugalfed.data.readers.grids import HEAD_ROWS, Header, find_header, tidy
from frugalfed.data.table import Table, check_size

_CELLS_AT_ONCE = 200_000


def _records(path: Path, content: bytes, encoding: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with its first line."""
    ended = False

    def lines() -> Iterator[str]:
        nonlocal ended
        yield from io.TextIOWrapper(io.BytesIO(content), encoding, newline="")
        ended = True

    reader, line = csv.reader(lines(), delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            # The reader runs out of lines within a record only if a quote is still open.
            if ended:
                raise csv.Error("a quote opens here and never closes")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {line}: {error}. Look for a stray quote.") from None


def _layout(path: Path, content: bytes, encoding: str, wanted: Sequence[str]) -> tuple[str, Header]:
    """The separator that gives a header with a wanted name, and the most even rows."""
    declared = re.match(r'"?sep=(.)"?\s*[\r\n]', content[:64].decode(encoding, errors="ignore"))
    best, faults = None, []
    for separator in [declared[1]] if declared else ",;\t| ":
        try:
            rows = [cells for _, cells in islice(_records(path, content, encoding, separator), HEAD_ROWS)]
        except InputError as error:
            faults.append(error)
            continue
        check_size(str(path), 1, max(map(len, rows), default=0))
        if (header := find_header(rows, wanted)) is None:
            continue
        lengths = Counter(len(row) for row in rows[header.start :] if row)
        even = lengths[len(header.names)] / max(lengths.total(), 1)
        score = (header.matched, len(header.names) > 1 and separator != " ", even, len(header.names))
        if best is None or score > best[0]:
            best = score, separator, header
    if faults and (best is None or len(best[2].names) == 1):
        raise faults[0]
    if best is None:
        raise InputError(f"{path} is empty.")
    return best[1], best[2]


def read_delimited(path: Path, content: bytes, encoding: str, wanted: Sequence[str]) -> Table:
    separator, header = _layout(path, content, encoding, wanted)
    width = len(header.names)
    named = max((number for number, name in enumerate(header.names, 1) if name), default=0)
    check_size(str(path), max(content.count(b"\n"), content.count(b"\r")), width)
    schema = {str(number): pl.String for number in range(width)}
    records = islice(_records(path, content, encoding, separator), header.start, None)
    frames, lines, remarks = [pl.DataFrame(schema=schema)], [np.empty(0, np.int64)], []
    while block := list(islice(records, max(_CELLS_AT_ONCE // width, 1000))):
        rows, numbers = [], []
        for line, cells in block:
            if len(cells) != width:
                filled = [cell for cell in cells if cell.strip()]
                if not filled and width > 1:
                    continue
                if filled and len(cells) < named and (len(cells) == 1 or cells[0].startswith("#")):
                    remarks.append(line)
                    continue
                if (filled and len(cells) < named) or any(cell.strip() for cell in cells[width:]):
                    raise InputError(
                        f"{path}, row {line} has {len(cells)} cells, and the header has {width}. "
                        f"Look for a lost cell, or for a {separator!r} in a cell without quotes."
                    )
                cells = (cells + [""] * width)[:width]
            rows.append(cells)
            numbers.append(line)
        if rows:
            frames.append(pl.DataFrame(dict(zip(schema, zip(*rows, strict=True), strict=True)), schema))
            lines.append(np.array(numbers))
    table = tidy(pl.concat(frames), np.concatenate(lines), header.names, str(path), separator)
    if remarks:
        table.notes.append(f"Left out remarks among the data in {path}: row {some_of(remarks)}.")
    if header.names[0] == "column1":
        table.notes.append(f"{path} has no header, so its columns are column1 to column{width}.")
    return table
