"""JSON: an object a line, a list of rows, pandas' other layouts, and LEAF's users."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.notices import some_of
from frugalfed.io.arrays import from_matrix, from_rows, with_column
from frugalfed.io.names import plain_name
from frugalfed.io.table import Table

# The standard library's reader, because its writer puts NaN in such files.
_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"\s*")


class _User(msgspec.Struct):
    x: list[Any]
    y: list[float | str]


class _Leaf(msgspec.Struct):
    user_data: dict[str, _User]


def json_row(row: Mapping[Any, Any]) -> dict[str, Any]:
    """The row with its names as text, and with true and false as JSON spells them."""
    return {str(name): str(cell).lower() if isinstance(cell, bool | np.bool_) else cell for name, cell in row.items()}


def read_json(text: str, wanted: Sequence[str], source: str) -> Table:
    values = []
    end = 0
    try:
        while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            value, end = _DECODER.raw_decode(text, start)
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON: {error}.") from None
    if len(values) == 1 and isinstance(values[0], dict) and "user_data" in values[0]:
        return _leaf(values[0], source)
    rows = _rows(values[0], wanted) if len(values) == 1 else values
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{source} is JSON, but not a table. Write an object for each row, in a list or one a line.")
    return from_rows([json_row(row) for row in rows], source)


def _rows(whole: Any, wanted: Sequence[str]) -> Any:
    """The rows of one JSON value, in any of pandas' `orient` layouts."""
    match whole:
        case {"columns": list(names), "data": list(rows)} if all(
            isinstance(row, list) and len(row) == len(names) for row in rows
        ):
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
        case {"data": [dict(), *_] as rows}:
            return rows
        case dict() if whole and all(isinstance(part, dict) for part in whole.values()):
            if {*map(plain_name, wanted)} & {*map(plain_name, next(iter(whole.values())))}:
                return list(whole.values())
            index = dict.fromkeys(key for cells in whole.values() for key in cells)
            return [{name: cells.get(key) for name, cells in whole.items()} for key in index]
        case dict() if all(isinstance(part, list) for part in whole.values()) and len({*map(len, whole.values())}) == 1:
            return [dict(zip(whole, row, strict=True)) for row in zip(*whole.values(), strict=True)]
    return [whole] if isinstance(whole, dict) else whole


def _leaf(whole: dict[str, Any], source: str) -> Table:
    try:
        users = dict(sorted(msgspec.convert(whole, _Leaf).user_data.items()))
        features = np.array([row for user in users.values() for row in user.x], np.float64)
    except (ValueError, TypeError, msgspec.ValidationError) as error:
        raise InputError(
            f"{source} is not LEAF JSON with numbers, all of one length, in each user's x. Text and image files are "
            f"not read. ({error})"
        ) from None
    for name, user in users.items():
        if len(user.x) != len(user.y):
            raise InputError(f"{source}: user {name!r} has {len(user.x)} rows of x and {len(user.y)} of y.")
    table = with_column(from_matrix(features, source), "label", [y for user in users.values() for y in user.y])
    table = with_column(table, "client", [name for name, user in users.items() for _ in user.y])
    empty = [name for name, user in users.items() if not user.y]
    notes = [f"Left out for having no rows: client {some_of(empty)}."] if empty else []
    return replace(table, notes=notes).saying(whole_classes=True)
