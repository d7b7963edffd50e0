"""A table's label and client columns, which are names and not measurements."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from frugalfed.core import limits
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.notices import counted, some_of
from frugalfed.core.seeds import key_of
from frugalfed.core.types import Array
from frugalfed.data.schema import Moments, Schema
from frugalfed.data.summaries import Column, LabelSummary, rests_on_few
from frugalfed.io.cells import BadCells, Cells
from frugalfed.io.names import commonest_spellings, is_missing, name_key, spelling, trimmed
from frugalfed.io.table import Table

_MOST_NUMBERED = 20
_MOST_IN_BENCHMARKS = 1000


def named_groups(table: Table, column: str) -> tuple[list[str], Array]:
    """The column's names in order, each in its commonest spelling, and each row's place among them or -1."""
    words, places = table.distinct(column)
    counts = Counter[str]()
    spellings: dict[str, set[str]] = {}
    for word, count in zip(words, np.bincount(places).tolist(), strict=True):
        if spelling(word):
            counts[spelling(word)] += count
            spellings.setdefault(name_key(word), set()).add(trimmed(word))
    names = list(commonest_spellings(counts).values())
    if merged := [" = ".join(sorted(group)) for group in spellings.values() if len(group) > 1]:
        table.notes.append(f"In column {column!r}, these spellings count as one: {some_of(merged)}.")
    return names, places_among(names, words)[places]


def group_numbers(table: Table, column: str) -> Array:
    """Each row's group as a number from 0. Rows that name no group make one together."""
    words, places = table.distinct(column)
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name_key(word), len(numbers)) for word in words], np.int64)[places]


def group_coins(table: Table, column: str, seed: int) -> Array:
    """A number from 0 to 1 for each of those groups. It follows from the group's name, so all sites agree."""
    keys = dict.fromkeys(map(name_key, table.distinct(column)[0]))
    return np.array([key_of(seed, "group", key) % 2**32 for key in keys]) / 2**32


def places_among(names: list[str], words: list[str]) -> Array:
    """Each word's place among the names, or -1."""
    place_of = {name_key(name): place for place, name in enumerate(names)}
    return np.array([place_of.get(name_key(word), -1) for word in words], np.int64)


def as_labels(values: Any) -> list[str]:
    """Labels that were given in Python, as a table spells them."""
    if values is None:
        return []
    return [str(value).lower() if isinstance(value, bool | np.bool_) else str(value) for value in values]


def checked_labels(labels: Any, task: str | None) -> list[str]:
    """The classes that a user has declared, if any."""
    if isinstance(labels, str) or (len(labels) and task not in (None, "classify")):
        raise SettingError("labels", "must be a list of the classes, and cannot go with regression.")
    if len(labels) == 1:
        raise SettingError("labels", f"must name at least two classes, not only {labels[0]!r}.")
    return as_labels(labels)


def typed_labels(names: list[str]) -> Array:
    """Classes as Python would have them: whole numbers as integers, and lower-case booleans as booleans."""
    if names == ["false", "true"]:
        return np.array([False, True])
    whole = all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in names)
    return np.array([int(name) for name in names] if whole else names)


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
    others = [label for label, is_positive in zip(labels, named, strict=True) if not is_positive]
    positive_name = " or ".join(
        labels[place] if place >= 0 else name
        for name, place in zip(positive, places_among(labels, list(positive)), strict=True)
    )
    if len(others) == 1:
        return [others[0], positive_name]
    if len(positive) == 1:
        return [f"not {positive_name}", positive_name]
    return ["other", positive_name]


def labelled_rows(table: Table, label: str, what: str = "a label") -> Table:
    words, places = table.distinct(label)
    missing = np.array([is_missing(word) for word in words], bool)[places]
    if missing.all():
        raise InputError(f"{table.source} has no rows with a value in {label!r}.")
    if missing.any():
        first = table.place(int(missing.argmax()))
        table.notes.append(f"Left out {counted(int(missing.sum()), 'row')} without {what}. The first is {first}.")
    return table.only(~missing)


def are_quantities(distinct: Array, whole_class_rows: int) -> bool:
    """Whether a label with these different values is to be regressed."""
    most = max(_MOST_NUMBERED, min(whole_class_rows // 20, _MOST_IN_BENCHMARKS))
    return bool(len(distinct) > 2 and (len(distinct) > most or (distinct % 1).any()))


class Labels:
    """A label column, read as numbers, as classes, or as both if other clients' labels have yet to decide which.

    Attributes:
        numbers: The labels as numbers, or None if they are text.
        classes: The classes' names. It is empty if the label is a quantity.
        places: Each row's place among `classes`.
    """

    def __init__(self, cells: Cells, name: str, task: str | None) -> None:
        table = cells.table
        self.name = name
        self._whole_classes = table.format.whole_classes
        self.numbers = None if task == "classify" else cells.numbers_or_text(name, required=task is not None)
        # Nothing is told of the times to an event.
        self._secret = task == "survival"
        if self.numbers and self.numbers.date and task in ("count", "survival"):
            raise SettingError("label", f"is {name!r}, which holds dates. The task {task} needs numbers, such as days.")
        if self.numbers and (blank := np.isnan(self.numbers.values)).any():
            row = int(blank.argmax())
            raise BadCells(
                f"{table.place(row)}: the label {name!r} holds numbers, but this cell is "
                f"{table.columns[name][row]!r}. Leave it blank, or set `task` to classify.",
                blank,
            )
        self.classes: list[str] = []
        self.places = np.zeros(len(table), np.int64)
        # The other clients' rows are not known here, so allow as many classes as any number of rows would.
        whole_class_rows = 10**9 if self._whole_classes else 0
        quantity = self.numbers and (task or are_quantities(np.unique(self.numbers.values), whole_class_rows))
        if not quantity:
            self.classes, self.places = named_groups(table, name)
        if len(self.classes) > limits.MAX_CLASSES:
            raise InputError(
                f"The label {name!r} has {len(self.classes):,} classes, and the limit is {limits.MAX_CLASSES:,}."
            )

    def lone_classes(self) -> list[str]:
        """The classes with one row, or with up to three among hundreds. They are often typing mistakes."""
        few = min(max(len(self.places) // 200, 1), 3)
        return [name for name, rows in zip(self.classes, np.bincount(self.places), strict=False) if rows <= few]

    def summary(self, rows: Array, test_rows: int, min_count: int) -> LabelSummary:
        whole_class_rows = len(rows) + test_rows if self._whole_classes else 0
        summary = LabelSummary(Column.of(self.name, self.numbers), whole_class_rows=whole_class_rows)
        counts = np.bincount(self.places[rows])
        common = np.flatnonzero(counts >= min_count)
        rare = ~np.isin(self.places[rows], common)
        # The total less the common classes would give a few rare rows away, so they count as the commonest class.
        if len(common) and 0 < rare.sum() < min_count:
            rows = np.where(rare, rows[self.places[rows] == counts.argmax()][0], rows)
            counts = np.bincount(self.places[rows])
        if self.classes:
            summary.classes = {self.classes[place]: int(counts[place]) for place in common}
        if self.numbers:
            values = self.numbers.values[rows]
            size, mean, m2 = Moments.of(values)
            few = min_count > 1 and rests_on_few(values[:, None], min_count)[0]
            summary.moments = (0, 0.0, 0.0) if few or self._secret else (int(size), float(mean), float(m2))
            summary.values = np.unique(values[np.isin(self.places[rows], common)]).tolist() if self.classes else []
        return summary
