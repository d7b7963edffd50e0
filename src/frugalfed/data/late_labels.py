"""A stream in which a row comes first, and its label later on a line with only the row's id."""

from collections import OrderedDict
from dataclasses import replace
from typing import Any

import numpy as np

from frugalfed.io.names import is_missing, spelling
from frugalfed.io.table import TEXT, Table, as_text

WAITING_ROWS = 10_000
# A row's id, its columns' names and its cells.
Waiting = tuple[str, list[str], list[Any]]


def cell_of(row: Table | None, name: str) -> str | None:
    """One cell as text, or None if it is blank or absent."""
    if row is None or (column := row.lookup([name])[0]) is None or row.columns[column].dtype == object:
        return None
    text = as_text(row.columns[column])[0]
    if is_missing(text):
        return None
    return text if row.columns[column].dtype == TEXT else spelling(text)


class LateLabels:
    """The latest rows that wait for a label. They are kept as plain values, which take less memory than tables."""

    def __init__(self, id: str, label: str) -> None:
        self._id = id
        self._label = label
        self._names: list[str] = []
        self._waiting: OrderedDict[str, tuple[list[str], list[Any]]] = OrderedDict()

    def waiting(self) -> list[Waiting]:
        return [(key, names, cells) for key, (names, cells) in self._waiting.items()]

    def restore(self, waiting: list[Waiting]) -> None:
        for key, names, cells in waiting:
            if self._names != names:
                self._names = names
            self._waiting[key] = self._names, cells

    def joined(self, row: Table) -> Table:
        """The row itself, or for a late label its whole row. Raises `LookupError` if that row is not waiting."""
        if not row.format.ragged:
            row.column("id", self._id)
        if (key := cell_of(row, self._id)) is None:
            return row
        key = spelling(key)
        id_column, label_column = row.lookup([self._id, self._label])
        if label_column is None or cell_of(row, label_column) is None:
            # Rows with the same columns share one list of names, to save memory.
            if self._names != row.names:
                self._names = row.names
            self._waiting.pop(key, None)
            self._waiting[key] = self._names, [cells.item(0) for cells in row.columns.values()]
            if len(self._waiting) > WAITING_ROWS:
                self._waiting.popitem(last=False)
            return row
        waited = self._waiting.pop(key, None)
        if any(cell_of(row, name) is not None for name in row.columns if name not in (id_column, label_column)):
            return row
        if waited is None:
            raise LookupError(
                f"Its id, {key[:40]!r}, is not among the latest {WAITING_ROWS:,} rows that wait for a label."
            )
        columns = {
            name: np.array([cell], TEXT if isinstance(cell, str) else None) for name, cell in zip(*waited, strict=True)
        }
        return replace(row, columns=columns | {label_column: row.columns[label_column]})
