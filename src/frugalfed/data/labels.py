"""A table's label and client columns, which are names and not measurements."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from frugalfed.core import limits
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.notices import counted, some_of
from frugalfed.core.types import Array
from frugalfed.data.schema import Moments, Schema
from frugalfed.data.summaries import Column, LabelSummary, rests_on_few
from frugalfed.io.cells import BadCells, Cells
from frugalfed.io.names import commonest_spellings, is_missing, name_key, spelling, trimmed
from frugalfed.io.table import Table

_MOST_NUMBERED, _MOST_IN_BENCHMARKS = 20, 1000


def named_groups(table: Table, column: str) -> tuple[list[str], Array]:
    """The column's names in order, each in its commonest spelling, and each row's place among them or -1."""
    words, places = table.distinct(column)
    counts, ways = Counter[str](), dict[str, set[str]]()
    for word, count in zip(words, np.bincount(places).tolist(), strict=True):
        if spelling(word):
            counts[spelling(word)] += count
            ways.setdefault(name_key(word), set()).add(trimmed(word))
    names = list(commonest_spellings(counts).values())
    if merged := [" = ".join(sorted(own)) for own in ways.values() if len(own) > 1]:
        table.notes.append(f"In column {column!r}, these spellings count as one: {some_of(merged)}.")
    return names, places_among(names, words)[places]


def places_among(names: list[str], words: list[str]) -> Array:
    """Each word's place among the names, or -1."""
    known = {name_key(name): place for place, name in enumerate(names)}
    return np.array([known.get(name_key(word), -1) for word in words], np.int64)


def as_labels(values: Any) -> list[str]:
    """Labels that were given in Python, as a table spells them."""
    return [
        str(own).lower() if isinstance(own, bool | np.bool_) else str(own) for own in (() if values is None else values)
    ]


def class_places(schema: Schema, words: list[str]) -> Array:
    """Each label's place among the schema's classes, or -1."""
    if schema.positive:
        return (places_among(list(schema.positive), words) >= 0).astype(np.int64)
    return places_among(schema.classes or [], words)


def two_classes(labels: list[str], positive: Sequence[str]) -> list[str]:
    """The names of the negative and the positive class."""
    named = places_among(list(positive), labels) >= 0
    if not named.any() or named.all():
        wrong = "every label" if named.any() else f"{some_of(positive)}, which no training row has"
        raise SettingError("positive", f"names {wrong}. The labels are {some_of(labels, 20)}.")
    others = [label for label, own in zip(labels, named, strict=True) if not own]
    own = " or ".join(
        labels[place] if place >= 0 else name
        for name, place in zip(positive, places_among(labels, list(positive)), strict=True)
    )
    return [others[0] if len(others) == 1 else f"not {own}" if len(positive) == 1 else "other", own]


def labelled_rows(table: Table, label: str) -> Table:
    words, places = table.distinct(label)
    missing = np.array([is_missing(word) for word in words], bool)[places]
    if missing.all():
        raise InputError(f"{table.source} has no rows with a value in {label!r}.")
    if missing.any():
        first = table.place(int(missing.argmax()))
        table.notes.append(f"Left out {counted(int(missing.sum()), 'row')} without a label. The first is {first}.")
    return table.only(~missing)


def are_quantities(distinct: Array, whole_class_rows: int) -> bool:
    """Whether a label with these different values is to be regressed."""
    most = max(_MOST_NUMBERED, min(whole_class_rows // 20, _MOST_IN_BENCHMARKS))
    return bool(len(distinct) > 2 and (len(distinct) > most or (distinct % 1).any()))


class Labels:
    """A label column as numbers, as classes, or as both where other clients' labels may yet decide.

    Attributes:
        numbers: None for text.
        classes: Empty for a quantity.
        places: Each row's place among `classes`.
    """

    def __init__(self, cells: Cells, name: str, task: str | None) -> None:
        table = cells.table
        self.name, self._whole_classes = name, table.format.whole_classes
        self.numbers = None if task == "classify" else cells.numbers_or_text(name, required=task == "regress")
        if self.numbers and (blank := np.isnan(self.numbers.values)).any():
            raise BadCells(
                f"{table.place(row := int(blank.argmax()))}: the label {name!r} holds numbers, but this cell is "
                f"{table.columns[name][row]!r}. Leave it blank, or set `task` to classify.",
                blank,
            )
        self.classes, self.places = list[str](), np.zeros(len(table), np.int64)
        if not (self.numbers and (task or are_quantities(np.unique(self.numbers.values), 10**9 * self._whole_classes))):
            self.classes, self.places = named_groups(table, name)
        if len(self.classes) > limits.MAX_CLASSES:
            raise InputError(
                f"The label {name!r} has {len(self.classes):,} classes, and the limit is {limits.MAX_CLASSES:,}."
            )

    def lone_classes(self) -> list[str]:
        """Those with one row, or with up to three among hundreds, which are often slips of the keyboard."""
        few = min(max(len(self.places) // 200, 1), 3)
        return [name for name, rows in zip(self.classes, np.bincount(self.places), strict=False) if rows <= few]

    def summary(self, rows: Array, test_rows: int, min_count: int) -> LabelSummary:
        told = LabelSummary(
            Column.of(self.name, self.numbers), whole_class_rows=(len(rows) + test_rows) * self._whole_classes
        )
        common = np.flatnonzero((counts := np.bincount(self.places[rows])) >= min_count)
        if self.classes:
            told.classes = {self.classes[place]: int(counts[place]) for place in common}
        if self.numbers:
            size, mean, m2 = Moments.of(values := self.numbers.values[rows])
            few = min_count > 1 and rests_on_few(values[:, None], min_count)[0]
            told.moments = (0, 0.0, 0.0) if few else (int(size), float(mean), float(m2))
            told.values = np.unique(values[np.isin(self.places[rows], common)]).tolist() if self.classes else []
        return told
