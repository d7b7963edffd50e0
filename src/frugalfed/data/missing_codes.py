"""Codes that stand for a missing value in one column, such as 0 for a cholesterol that was never measured."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from frugalfed.core.errors import SettingError
from frugalfed.io.names import category_key, plain_name
from frugalfed.io.table import TEXT, Table


def _names_a_column(entry: object) -> bool:
    return isinstance(entry, str) and bool(entry.rpartition("=")[0].strip())


def listed_codes(missing: Any) -> list[str]:
    """The `missing` setting as a list of "COLUMN=VALUE".

    It may be one such text, a list of them, or a dictionary with one code or several for each column.
    """
    if isinstance(missing, Mapping):
        return [f"{name}={code}" for name, codes in missing.items() for code in np.array(codes, object, ndmin=1)]
    listed = [missing] if isinstance(missing, str) else missing or []
    if not (np.iterable(listed) and all(map(_names_a_column, listed))):
        raise SettingError("missing", f"must name a column and its code, as in chol=0, not {missing!r}.")
    return list(listed)


def code_key(cell: str) -> float | str:
    """`-9`, `-9.0` and `-9,0` are one code. Three digits after a comma may be thousands, and are compared as text."""
    try:
        return category_key(cell) if cell[-4:-3] == "," else float(cell.replace(",", "."))
    except ValueError:
        return category_key(cell)


def without_codes(table: Table, codes: Sequence[str], *, strict: bool = False) -> Table:
    """The table with a blank in place of each code. `strict` refuses an absent column, and notes the blanks made."""
    for entry in codes:
        given, _, code = entry.rpartition("=")
        name = table.column("missing", given.strip()) if strict else table.lookup([given.strip()])[0]
        if not name:
            continue
        words, places = table.distinct(name)
        cells = table.columns[name]
        coded = np.array([code_key(word) == code_key(code) for word in words], bool)[places]
        if strict:
            table.notes.append(f"In column {name!r}, {code.strip()!r} counts as missing: {coded.sum():,} cells.")
        blanked = np.where(coded, "" if cells.dtype == TEXT else np.nan, cells)
        table = replace(table, columns=table.columns | {name: blanked})
    return table


def codes_of(codes: Sequence[str], column: str) -> list[str]:
    pairs = (entry.rpartition("=") for entry in codes)
    return [code for name, _, code in pairs if plain_name(name) == plain_name(column)]
