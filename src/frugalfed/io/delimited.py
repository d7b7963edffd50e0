"""CSV and its kin, and Weka's ARFF, which is CSV under a list of its columns."""

import csv
import io
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from frugalfed.core import limits
from frugalfed.core.errors import InputError
from frugalfed.core.notices import some_of
from frugalfed.core.types import Array
from frugalfed.io.grids import HEAD_ROWS, Header, find_header, tidy
from frugalfed.io.table import TEXT, Table, check_size

_CELLS_AT_ONCE = 200_000
_DECLARED = re.compile(r'"?sep=(.)"?\s*')
_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))\s*(\S)""", re.IGNORECASE)


def records(lines: Iterable[str], separator: str, **dialect: Any) -> Iterator[list[str]]:
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, **dialect)


def _has_plain_quote(line: str, separator: str) -> bool:
    """Whether a cell of this line begins with a quote that does not enclose it."""
    try:
        return not next(records([line], separator, strict=True))
    except csv.Error:
        return True


def _quoting(lines: Iterable[str], separator: str) -> int:
    """Files with tabs or bars often have no quoting, and a text in one may begin with a quote.

    That shows where some quote encloses no cell, though the first line has none and all have as many separators.
    """
    if separator not in "\t|":
        return csv.QUOTE_MINIMAL
    filled = (line for line in lines if line.strip())
    first = next(filled, "")
    plain = False
    for line in filled:
        if '"' in first or line.count(separator) != first.count(separator):
            return csv.QUOTE_MINIMAL
        plain = plain or ('"' in line and _has_plain_quote(line, separator))
    return csv.QUOTE_NONE if plain else csv.QUOTE_MINIMAL


def find_layout(head: Sequence[str], wanted: Sequence[str], source: str) -> tuple[str, Header]:
    """Find the separator and the header from a file's first lines.

    The best separator gives a header with a wanted name, and rows of the most even lengths.
    """
    declared = _DECLARED.fullmatch(head[0]) if head else None
    text = "".join(head)
    candidates = [declared[1]] if declared else [mark for mark in ",;\t| " if mark in text]
    layouts = []
    widths = []
    for separator in candidates or [","]:
        rows = list(islice(records(head, separator, quoting=_quoting(head, separator)), HEAD_ROWS))
        # One long text has more spaces than a table may have columns, and says nothing of the other rows.
        widths.append(statistics.median_low([len(row) for row in rows if row] or [0]))
        if widths[-1] <= limits.MAX_COLUMNS and (header := find_header(rows, wanted)):
            lengths = Counter(len(row) for row in rows[header.start :] if row)
            width = len(header.names)
            evenness = lengths[width] / max(lengths.total(), 1)
            score = (header.matched, width > 1 and separator != " ", evenness, width)
            layouts.append((score, separator, header))
    if not any(header.matched and len(header.names) > 1 for _, _, header in layouts):
        check_size(source, 1, max(widths))
    if not layouts:
        raise InputError(f"{source} is empty.")
    _, separator, header = max(layouts, key=lambda layout: layout[0])
    # A file of one column may have a space in some of its cells.
    one_column = find_header([[line.strip().strip('"')] for line in head], wanted)
    if one_column and one_column.matched and not header.matched:
        return ",", one_column
    return separator, header


def _fitted(cells: list[str], names: list[str], place: str, separator: str) -> list[str] | None:
    """Pad or cut a record to the header's length. Returns None for a blank line or a remark."""
    named = max((number for number, name in enumerate(names, 1) if name), default=0)
    short = len(cells) < named and any(map(str.strip, cells))
    remark = short and (len(cells) == 1 or cells[0].startswith("#"))
    if remark or (len(names) > 1 and not "".join(cells).strip()):
        return None
    if short or "".join(cells[len(names) :]).strip():
        raise InputError(
            f"{place} has {len(cells)} cells, and the header has {len(names)}. Look for a lost cell, a stray quote, or "
            f"a {separator!r} in a cell without quotes."
        )
    return (cells + [""] * len(names))[: len(names)]


def _table(rows: Iterator[list[str]], first: int, names: list[str], source: str, separator: str) -> Table:
    """Make a table of records. They begin at row `first`, and the last is empty unless a quote is still open."""
    width = len(names)
    grids: list[Array] = [np.empty((0, width), TEXT)]
    lines = [np.empty(0, np.int64)]
    remarks = []
    size = max(_CELLS_AT_ONCE // width, 100)
    block = list(islice(rows, size))
    while block:
        following = list(islice(rows, size))
        keep = np.ones(len(block), bool)
        if not following and block[-1]:
            row = first + len(block) - 1
            raise InputError(f"{source}, row {row}: a quote opens here and never closes. Look for a stray quote.")
        for odd in np.flatnonzero(np.fromiter(map(len, block), np.int64) != width):
            cells = _fitted(block[odd], names, f"{source}, row {first + odd}", separator)
            if cells is None and "".join(block[odd]).strip():
                remarks.append(first + odd)
            keep[odd] = cells is not None
            block[odd] = cells or [""] * width
        grids.append(np.array(block, TEXT)[keep])
        lines.append(first + np.flatnonzero(keep))
        first += len(block)
        block = following
    grid = np.concatenate(grids)
    row_numbers = np.concatenate(lines)
    del grids
    notes = _swallowed_rows(grid, row_numbers, source, separator)
    if remarks:
        notes.append(f"Left out remarks among the data in {source}: row {some_of(remarks)}.")
    table = tidy(grid, row_numbers, names, source, separator)
    table.notes.extend(notes)
    return table


def _swallowed_rows(grid: Array, lines: Array, source: str, separator: str) -> list[str]:
    """Notes on cells that seem to hold whole rows.

    Two stray quotes make one cell of the rows between them. Each line of that cell has a row's number of separators.
    """
    width = grid.shape[1]
    notes = []
    for row, column in np.argwhere((np.strings.find(grid, "\n") >= 0) | (np.strings.find(grid, "\r") >= 0)):
        counts = [line.count(separator) for line in re.split(r"\r\n|\r|\n", grid[row, column].replace("\n\n", "\n"))]
        if width > 1 and counts == [width - 1 - column, *[width - 1] * (len(counts) - 2), column]:
            note = f"{source}, row {lines[row]}: a quoted cell runs over {len(counts)} lines that look like rows."
            if sum(counts) >= 4:
                raise InputError(f"{note} Look for a stray quote there.")
            notes.append(note)
    return notes[:3]


def _lines(content: bytes, encoding: str) -> Iterator[str]:
    """The file's lines, and then a blank one. It lets `_table` see that every quote was closed."""
    return chain(io.TextIOWrapper(io.BytesIO(content), encoding, newline=""), ["\n"])


def _has_row_names(head: list[str], header: Header, separator: str) -> bool:
    """R's `write.table` starts each row with a quoted name or its number, and leaves that out of the header."""
    rows = [row for row in islice(records(head, separator), header.start, HEAD_ROWS) if row]
    if not rows or any(len(row) != len(header.names) + 1 for row in rows) or not any(row[-1] for row in rows):
        return False
    names = [row[0] for row in rows]
    counted = names == [str(number + 1) for number in range(len(names))]
    return len(set(names)) == len(names) and (counted or head[header.start].startswith('"'))


def read_delimited(content: bytes, encoding: str, wanted: Sequence[str], source: str) -> Table:
    head = list(islice(_lines(content, encoding), 2 * HEAD_ROWS))
    separator, header = find_layout(head, wanted, source)
    names = ["", *header.names] if _has_row_names(head, header, separator) else header.names
    check_size(source, max(content.count(b"\n"), content.count(b"\r")), len(names))
    from_header = islice(_lines(content, encoding), max(header.start - header.unit_rows - 1, 0), None)
    quoting = _quoting(from_header, separator)
    rows = islice(records(_lines(content, encoding), separator, quoting=quoting), header.start, None)
    table = _table(rows, header.start + 1, names, source, separator)
    table.notes.extend(header.notes(source))
    if quoting == csv.QUOTE_NONE:
        table.notes.append(f"Some quotes in {source} enclose no cell, so all its quotes count as text.")
    if len(names) > len(header.names):
        table.notes.append(f"The rows of {source} have one cell more than its header, so the first is a row's name.")
    if names[0] == "column1":
        table.notes.append(f"{source} has no header, so its columns are column1 to column{len(names)}.")
    return table


def read_arff(text: str, source: str) -> Table:
    lines = ["" if line.lstrip().startswith("%") else line for line in re.split(r"\r\n|\r|\n", text)]
    start = next((number for number, line in enumerate(lines, 1) if line.strip().lower() == "@data"), 0)
    attributes = filter(None, map(_ATTRIBUTE.match, lines[:start]))
    kinds = {match[1] or match[2] or match[3]: match[4] for match in attributes}
    body = "\n".join(lines[start:])
    if not kinds or re.search(r"^\s*\{", body, re.MULTILINE):
        raise InputError(f"{source} is ARFF with sparse rows, or without @attribute and @data lines. Save it as CSV.")
    quote = '"' if re.search(r'(^|,) *"', body, re.MULTILINE) else "'"
    rows = records([*lines[start:], "\n"], ",", quotechar=quote, escapechar="\\")
    table = _table(rows, start + 1, list(kinds), source, ",")
    return table.saying(categorical={name for name, kind in kinds.items() if kind == "{"})
