"""Summarise parsed columns from what each client tells of its own training rows."""

from collections.abc import Collection

import numpy as np
import polars as pl

from frugalfed.core.types import Array
from frugalfed.data.cells import Numbers
from frugalfed.data.dataset import owners
from frugalfed.data.encoding import Parsed
from frugalfed.data.schema import Moments
from frugalfed.data.summaries import NumberSummary, TextSummary, identifier, tells_categories

_COLUMNS_AT_ONCE = 64


def summarise(parsed: Parsed, rows: list[Array], keep: Collection[str]) -> list[NumberSummary | TextSummary]:
    numbers = _numbers({name: cells for name, cells in parsed.items() if isinstance(cells, Numbers)}, rows, keep)
    return [
        _text(name, cells, rows, name in keep) if isinstance(cells, pl.Series) else numbers[name]
        for name, cells in parsed.items()
    ]


def _numbers(columns: dict[str, Numbers], rows: list[Array], keep: Collection[str]) -> dict[str, NumberSummary]:
    names, largest, told = list(columns), max(map(len, rows)), {}
    for start in range(0, len(names), _COLUMNS_AT_ONCE):
        group = names[start : start + _COLUMNS_AT_ONCE]
        matrix = np.column_stack([columns[name].values for name in group])
        moments = Moments.merged(Moments.of(matrix[own]) for own in rows)
        for name, *figures in zip(group, moments.count, moments.mean, moments.m2, strict=True):
            cells = columns[name]
            withheld = None if name in keep or cells.date else identifier(name, cells.values, largest)
            summary = NumberSummary(name, date=cells.date, unit=cells.unit, withheld=withheld)
            told[name] = summary if withheld else summary.having(*figures)
    return told


def _text(name: str, keys: pl.Series, rows: list[Array], keep: bool) -> TextSummary:
    cells = pl.DataFrame({"client": owners(rows), "key": keys.gather(np.concatenate(rows))})
    cells = cells.with_columns(rows=pl.len().over("client")).drop_nulls()
    size, distinct = pl.len().over("client"), pl.col("key").n_unique().over("client")
    told = cells if keep else cells.filter(tells_categories(name, pl.col("rows"), size, distinct))
    return TextSummary(name, cells.height, told.height, told["key"].unique().sort().to_list())
