"""The reference levels that a user names."""

from collections.abc import Mapping, Sequence
from typing import Any

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.data.schema import Category, Schema
from frugalfed.io.names import category_key, plain_name


def listed_references(given: Any) -> tuple[str, ...]:
    """The setting as "COLUMN=VALUE" for each column. It may be a dictionary, a list, or one text with commas."""
    if isinstance(given, Mapping):
        return tuple(f"{name}={level}" for name, level in given.items())
    listed = given.split(",") if isinstance(given, str) else given
    if not (isinstance(listed, Sequence) and all(isinstance(entry, str) and "=" in entry for entry in listed)):
        raise SettingError("reference", f"must name a column and its level, as in ward=general, not {given!r}.")
    return tuple(listed)


def reference_places(schema: Schema, references: Sequence[str]) -> dict[str, int]:
    """By a column's name, the place of its named level among its categories."""
    columns = {plain_name(column.name): column for column in schema.columns if isinstance(column, Category)}
    places = {}
    for entry in references:
        name, _, level = entry.partition("=")
        column = columns.get(plain_name(name))
        if column is None:
            options = checks.suggestion(name, list(columns)) if columns else "The model has none."
            raise SettingError("reference", f"names {name!r}, which is not a column of categories. {options}")
        if category_key(level) not in column.categories:
            raise SettingError("reference", f"names {level!r}. {checks.suggestion(level, column.categories)}")
        places[column.name] = column.categories.index(category_key(level))
    return places
