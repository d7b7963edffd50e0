"""Summarise and encode a live stream a row at a time, with no table library in memory."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.notices import warn
from frugalfed.core.types import Array
from frugalfed.data.agreement import TableSummary
from frugalfed.data.lines import Row
from frugalfed.data.names import MISSING, MISSING_AMONG_NUMBERS, category_key, plain_name, spelling
from frugalfed.data.reading import Reading
from frugalfed.data.schema import Category, Moments, Number, Schema, standardised
from frugalfed.data.summaries import NumberSummary, TextSummary, are_quantities, identifier, tells_categories

_NO_NUMBER = {*MISSING, *MISSING_AMONG_NUMBERS}
# In standard deviations. One instrument's overflow value would otherwise wreck the model for the whole fleet.
_FARTHEST = 1000
_plain_name = lru_cache(2**17)(plain_name)
_category_key = lru_cache(4096)(category_key)


class Malformed(Exception):
    """A row that cannot be used. The message says why."""


class UnknownLabel(Malformed):
    pass


def _text(cell: Any) -> str:
    if isinstance(cell, list | dict):
        raise Malformed("a cell holds several values")
    return "" if cell is None else str(cell).lower() if isinstance(cell, bool | np.bool_) else str(cell)


def _number(cell: Any, date: bool, decimal: str | None) -> float:
    """NaN for a missing value."""
    text = _text(cell).strip()
    if text.lower() in _NO_NUMBER:
        return math.nan
    try:
        if date:
            moment = datetime.fromisoformat(text)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        if decimal == "," and isinstance(cell, str):
            text = "?" if "." in text else text.replace(",", ".")
        if abs(number := float(text)) <= 1e150 and "_" not in text:
            return number
    except ValueError:
        pass
    raise Malformed(f"{text[:40]!r} is not a {'date in ISO form' if date else 'number'}")


def _by_plain_name(row: Row) -> dict[str, Any]:
    return {_plain_name(name): cell for name, cell in row.items()}


def _those_that_parse(cells: Sequence[Any], parse: Callable[[Any], Any]) -> list[Any]:
    parsed = []
    for cell in cells:
        try:
            parsed.append(parse(cell))
        except Malformed:
            continue
    return parsed


def _as_numbers(cells: Sequence[Any], decimal: str | None) -> tuple[Array, bool] | None:
    """The values and whether they are dates, if at least half of the cells that are not missing are."""
    for date in (False, True):
        values = np.array(_those_that_parse(cells, lambda cell: _number(cell, date, decimal)))  # noqa: B023
        if np.isfinite(values).sum() >= len(cells) - len(values):
            return values, date
    return None


def _column(name: str, cells: list[Any], reading: Reading) -> NumberSummary | TextSummary:
    categorical = plain_name(name) in map(plain_name, reading.categorical)
    keep = categorical or plain_name(name) in map(plain_name, reading.keep)
    if not categorical and (found := _as_numbers(cells, reading.decimal)):
        values, date = found
        if not keep and not date and (withheld := identifier(name, values, len(values))):
            return NumberSummary(name, withheld=withheld)
        moments = Moments.of(values)
        if moments.count >= 20 and (far := np.nanmax(np.abs(values - moments.mean))) ** 2 > 0.9 * moments.m2 > 0:
            warn(
                f"One value of column {name!r} is {far:.3g} from its mean, and alone sets its scale for the whole run. "
                "If it stands for a missing value, leave such cells blank and start again."
            )
        # A stray cell costs its row, and is not a missing value.
        return NumberSummary(name, date=date).having(moments.count + len(cells) - len(values), moments.mean, moments.m2)
    if not categorical and reading.decimal is None and _as_numbers(cells, ","):
        raise InputError(
            f"Column {name!r} of the stream has commas in its numbers. If they are decimal commas, set `decimal` to "
            "','; thousands must be written without them."
        )
    keys = [key for key in _those_that_parse(cells, lambda cell: _category_key(_text(cell))) if key]
    told = keys if keep or tells_categories(name, len(cells), len(keys), len(set(keys))) else []
    return TextSummary(name, len(keys), len(told), sorted(set(told)))


def _no_column(setting: str, name: str, columns: Iterable[str]) -> SettingError:
    return SettingError(
        setting, f"names {name!r}, which is not a column of the stream. {checks.suggestion(name, columns)}"
    )


def summarise_rows(rows: Sequence[Row], reading: Reading) -> TableSummary:
    """A column is one that at least half of the rows have."""
    seen = Counter(str(name) for row in rows for name in row)
    names = {plain_name(name): name for name, count in seen.items() if 2 * count >= len(rows)}
    for setting in ("label", "drop", "keep", "categorical"):
        for name in [reading.label] if setting == "label" else getattr(reading, setting):
            if plain_name(name) not in names:
                raise _no_column(setting, name, names.values())
    plain = [_by_plain_name(row) for row in rows]
    labels = [row.get(plain_name(reading.label)) for row in plain]
    classes: dict[str, int] | None = Counter(
        filter(None, _those_that_parse(labels, lambda cell: spelling(_text(cell))))
    )
    quantities = None
    if reading.task != "classify" and (found := _as_numbers(labels, reading.decimal)) and not found[1]:
        values = found[0][~np.isnan(found[0])]
        quantities = NumberSummary(reading.label).having(*vars(Moments.of(values)).values())
        classes = None if reading.task == "regress" or are_quantities(np.unique(values)) else classes
    unused = {plain_name(name) for name in (reading.label, reading.client, reading.time, *reading.drop) if name}
    columns = [
        _column(name, [row.get(key) for row in plain], reading) for key, name in names.items() if key not in unused
    ]
    return TableSummary(
        rows=len(rows), columns=columns, label=reading.label, classes=classes, quantities=quantities, live=True
    )


def name_columns(row: Row, reading: Reading) -> TableSummary:
    """All that there is to tell once the schema is frozen."""
    if plain_name(reading.label) not in _by_plain_name(row):
        raise _no_column("label", reading.label, map(str, row))
    columns: list[NumberSummary | TextSummary] = [NumberSummary(str(name)) for name in row]
    label = NumberSummary(reading.label)
    return TableSummary(rows=0, columns=columns, label=reading.label, classes=None, quantities=label, live=True)


class RowEncoder:
    """`encoding.encode` for one row."""

    def __init__(self, schema: Schema, reading: Reading) -> None:
        self._schema, self._label, self._decimal = schema, plain_name(reading.label), reading.decimal
        self._classes = {category_key(name): place for place, name in enumerate(schema.classes or [])}
        starts = np.cumsum([0, *(column.width for column in schema.columns)])
        placed = list(zip(schema.columns, starts.tolist(), strict=False))
        numbers = [(column, start) for column, start in placed if isinstance(column, Number)]
        self._numbers = [(plain_name(column.name), column.date) for column, _ in numbers]
        self._places = np.array([start for _, start in numbers], np.int64)
        self._flagged = np.array([column.flagged for column, _ in numbers], bool)
        self._means, self._scales = (np.array([getattr(own, part) for own, _ in numbers]) for part in ("mean", "scale"))
        self._categories = {
            plain_name(column.name): {key: start + place for place, key in enumerate(column.categories)}
            for column, start in placed
            if isinstance(column, Category)
        }
        self._width = schema.width

    def __call__(self, row: Row) -> tuple[Array, float]:
        cells, features = _by_plain_name(row), np.zeros(self._width, np.float32)
        try:
            values = np.array([_number(cells[name], date, self._decimal) for name, date in self._numbers])
            for name, places in self._categories.items():
                if (key := _category_key(_text(cells[name]))) in places:
                    features[places[key]] = 1
            label = self._target(cells[self._label])
        except KeyError as name:
            raise Malformed(f"it lacks the column {name}") from None
        features[self._places] = scaled = standardised(values, self._means, self._scales)
        if len(far := np.flatnonzero(np.abs(scaled) > _FARTHEST)):
            raise Malformed(f"{values[far[0]]:g} is far outside the scale of column {self._numbers[far[0]][0]!r}")
        features[self._places[self._flagged] + 1] = np.isnan(values[self._flagged])
        return features, label

    def _target(self, cell: Any) -> float:
        if not self._classes:
            if not math.isnan(number := _number(cell, False, self._decimal)):
                if abs(scaled := float(self._schema.label.scaled(np.array(number)))) > _FARTHEST:
                    raise Malformed(f"{number:g} is far outside the scale of the label")
                return scaled
        elif (key := _category_key(_text(cell))) in self._classes:
            return self._classes[key]
        elif key:
            raise UnknownLabel(f"{_text(cell)[:40]!r} is not one of the run's labels")
        raise Malformed("it has no label")
