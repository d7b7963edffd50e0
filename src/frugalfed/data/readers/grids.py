"""Find the table in a grid of text cells, as people lay one out in a CSV file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from frugalfed.core.errors import InputError
from frugalfed.core.types import Array
from frugalfed.data.names import plain_name
from frugalfed.data.table import Table, check_size

HEAD_ROWS = 100
_NOT_A_NAME = re.compile(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?|\?|NA|")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    # The first row of data, among the rows that were searched.
    start: int
    names: list[str]
    # Whether it has a column that was asked for.
    matched: bool


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def find_header(rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> Header | None:
    """The row with the most wanted names, or else the first that is about as full as the data."""
    if not any(map(_filled, rows)):
        return None
    names = {plain_name(name) for name in wanted}
    usual = int(np.median([count for row in rows if (count := _filled(row))]))
    scores = [(len(names & {plain_name(cell) for cell in row}), min(_filled(row), usual)) for row in rows]
    best = scores.index(max(scores))
    if scores[best][0]:
        return Header(best + 1, [cell.strip() for cell in rows[best]], True)
    first = next(index for index, row in enumerate(rows) if _filled(row) > 0.7 * usual)
    cells = [cell.strip() for cell in rows[first]]
    if all(map(_NOT_A_NAME.fullmatch, cells)) or any(re.fullmatch(r"column\d+", name) for name in names):
        numbered = [f"column{number}" for number in range(1, len(cells) + 1)]
        return Header(first, numbered, bool(names & set(numbered)))
    return Header(first + 1, cells, False)


def tidy(body: pl.DataFrame, lines: Array, names: list[str], source: str, separator: str | None = None) -> Table:
    """Name the columns, and drop what is not data: empty columns, rules, a repeated header, a total."""
    check_size(source, *body.shape)
    body = body.select(pl.all().fill_null("").str.strip_chars())
    pairs = list(zip(body.columns, names, strict=True))
    kept = [
        (old, name or f"unnamed{number}")
        for number, (old, name) in enumerate(pairs, 1)
        if name or (body[old] != "").any()
    ]
    if repeated := [name for name, count in Counter(name for _, name in kept).items() if count > 1]:
        raise InputError(f"{source} has more than one column named {repeated[0]!r}. Give each its own name.")
    blank, rule, header = np.ones((3, body.height), bool)
    for old, name in pairs:
        blank &= (body[old] == "").to_numpy()
        header &= (body[old] == name).to_numpy()
        if rule.any():
            rule &= body[old].str.contains(r"^(:?[-=_]{2,}:?)?$").to_numpy()
    frame = pl.DataFrame([body[old].alias(name) for old, name in kept])
    before_the_end = np.maximum.accumulate(~(rule | header)[::-1])[::-1]
    table = Table(frame, source, lines, separator=separator, gaps=blank).only(
        before_the_end & (blank | ~(rule | header))
    )
    if table.frame.height > 1:
        first = next((column for column in table.frame if column[-1]), None)
        if first is not None and _TOTAL.fullmatch(first[-1]) and (first == first[-1]).sum() == 1:
            table.notes.append(f"Left out {table.place(-1)}: it is a total.")
            table = table.only(np.arange(table.frame.height) < table.frame.height - 1)
    return table
