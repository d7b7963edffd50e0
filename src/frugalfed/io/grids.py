"""Find the table in a grid of text cells, as people lay one out in a CSV file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.notices import counted
from frugalfed.core.types import Array
from frugalfed.io import dates, numerals
from frugalfed.io.cells import Cells, Notation, ordinary_word
from frugalfed.io.names import plain_name
from frugalfed.io.table import TEXT, Table, check_size

HEAD_ROWS = 100
_NOT_A_NAME = re.compile(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?|\?|NA|")
_RULE = re.compile(r"(:?[-=_]{2,}:?)?")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
# A totals row is the first or one of the last few, and is known by the first few columns of numbers.
_LAST_ROWS = 8
_SUMMED_COLUMNS = 6
_MOST_UNIT_ROWS = 5
# So many rows of data, and so many of their columns, show which columns hold numbers.
_ROWS_SEEN = 10
_COLUMNS_SEEN = 50


class Header(NamedTuple):
    """A table's header.

    Attributes:
        start: The position of the first row of data.
        names: The columns' names.
        matched: Whether a wanted name is among them.
        unit_rows: How many rows between the names and the data describe the columns, as a logger's units do.
    """

    start: int
    names: list[str]
    matched: bool
    unit_rows: int = 0

    def notes(self, source: str) -> list[str]:
        skipped = f"Left out {counted(self.unit_rows, 'row')} of units or remarks under the header of {source}."
        return [skipped] if self.unit_rows else []


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, row)))


def _is_measured(word: str) -> bool:
    return numerals.is_number(word) or dates.looks_like_date(word)


def _describes_columns(row: list[str], data: list[list[str]]) -> bool:
    """Whether a row has words above the data's numbers. One such word, in a row with other text, is a stray cell."""
    columns = [list(filter(None, cells)) for cells in zip(*data, strict=False)]
    measured = [bool(words) and all(map(_is_measured, words)) for words in columns]
    above_numbers = sum(bool(word) for word, is_measured in zip(row, measured, strict=False) if is_measured)
    return above_numbers >= min(2, _filled(row))


def _under(rows: Sequence[Sequence[str]], place: int, matched: bool) -> Header:
    """The header whose names are in the row at this `place`."""
    below = [[ordinary_word(cell) for cell in row[:_COLUMNS_SEEN]] for row in rows[place + 1 :][:_ROWS_SEEN]]
    count = len(list(takewhile(lambda row: not any(map(_is_measured, filter(None, row))), below)))
    data = [row for row in below[count:] if any(row)]
    units = below[:count]
    if count > _MOST_UNIT_ROWS or not any(map(any, units)) or not all(_describes_columns(row, data) for row in units):
        count = 0
    return Header(place + 1 + count, [cell.strip() for cell in rows[place]], matched, count)


def find_header(rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> Header | None:
    """The row with the most wanted names, or else the first that is about as full as the data."""
    filled = [_filled(row) for row in rows]
    if not any(filled):
        return None
    names = {plain_name(name) for name in wanted}
    usual = int(np.median([count for count in filled if count]))
    matches = {cell: name for cell in set().union(*rows) if (name := plain_name(cell)) in names}
    scores = [
        (len({matches[cell] for cell in matches.keys() & row}), min(count, usual))
        for row, count in zip(rows, filled, strict=True)
    ]
    best = scores.index(max(scores))
    if scores[best][0]:
        return _under(rows, best, True)
    first = next(index for index, count in enumerate(filled) if count > 0.7 * usual)
    head = [cell.strip() for cell in rows[first]]
    if all(map(_NOT_A_NAME.fullmatch, head)) or any(re.fullmatch(r"column\d+", name) for name in names):
        numbered = [f"column{number}" for number in range(1, len(head) + 1)]
        return Header(first, numbered, bool(names & set(numbered)))
    return _under(rows, first, False)


def column_names(names: Sequence[str], source: str) -> list[str]:
    names = [name or f"unnamed{number}" for number, name in enumerate(names, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has more than one column named {repeated[0]!r}. Give each its own name.")
    return names


def tidy(grid: Array, lines: Array, names: list[str], source: str, separator: str | None = None) -> Table:
    """Name the columns, and drop what is not data: empty columns, rules, a repeated header, a total."""
    check_size(source, *grid.shape)
    grid = np.strings.strip(grid)
    filled = grid != ""
    blank = ~filled.any(axis=1)
    header = (grid == np.array(names, TEXT)).all(axis=1)
    rule = blank.copy()
    for row in np.flatnonzero(~blank & (np.strings.strip(grid[:, 0], ":-=_") == "")):
        rule[row] = all(map(_RULE.fullmatch, grid[row]))
    before_the_end = np.maximum.accumulate(~(rule | header)[::-1])[::-1]
    used = zip(column_names(names, source), grid.T, names, filled.any(axis=0), strict=True)
    columns = {name: cells for name, cells, given, any_filled in used if given or any_filled}
    table = Table(columns, source, lines, separators=[separator], gaps=blank)
    return _without_total(table.only(before_the_end & (blank | ~(rule | header))))


def _some_numbers(table: Table) -> Array:
    """A row for each of the first few columns of numbers, with NaN for any other cell."""
    decimal = "," if table.separators[0] == ";" else "."
    cells = Cells(table, Notation(decimal))
    columns: list[Array] = []
    for name in table.names[: 10 * _SUMMED_COLUMNS]:
        with suppress(InputError):
            if (plain := cells.plain_numbers([name])) is not None:
                columns.append(plain[0])
            elif (attempt := cells.attempt(name)) and not attempt[0].date:
                columns.append(attempt[0].values)
        if len(columns) == _SUMMED_COLUMNS:
            break
    return np.array(columns).reshape(len(columns), len(table))


def _without_total(table: Table) -> Table:
    """Drop a totals row: one whose numbers are the columns' sums, or a last row that is called a total."""
    if len(table) < 2:
        return table
    places = sorted({0, *range(max(len(table) - _LAST_ROWS, 0), len(table))})
    rows = {place: [cells[place] for cells in table.columns.values()] for place in places}
    numbers = _some_numbers(table)
    sums = np.nansum(numbers, axis=1)
    terms = (np.nan_to_num(numbers) != 0).sum(axis=1)
    for place, row in reversed(rows.items()):
        values = numbers[:, place]
        later = [other for other in places if other > place > 0]
        # A column's sum includes its total, so it is twice that. The cells may be shown rounded.
        equal = int(((abs(sums - 2 * values) < 0.005 * abs(values)) & (terms > 3)).sum())
        word, column = next((pair for pair in zip(row, table.columns.values(), strict=True) if pair[0]), ("", None))
        lone_word = column is not None and not _NOT_A_NAME.fullmatch(word) and (column == word).sum() == 1
        fewest_equal = 1 if lone_word or not all(row) else 2
        summed = equal >= max(np.isfinite(values).sum() / 2, fewest_equal)
        called_total = place > 0 and lone_word and _TOTAL.fullmatch(word)
        only_remarks_below = all(_filled(rows[other]) <= 1 for other in later)
        if only_remarks_below and (summed or called_total):
            remarks = " and the remarks below it" if later else ""
            table.notes.append(f"Left out {table.place(place)}{remarks}: it is a total.")
            return table.only(~np.isin(np.arange(len(table)), [place, *later]))
    return table
