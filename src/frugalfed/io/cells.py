"""Read a column's cells as numbers or dates, and say where a cell is stray or ambiguous."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.types import Array
from frugalfed.io import dates, numerals
from frugalfed.io.names import MISSING_AMONG_NUMBERS, category_key, is_missing
from frugalfed.io.table import TEXT, Table

_SAMPLE, _LARGEST, _CELLS_AT_ONCE = 500, 1e150, 200_000


class Notation(NamedTuple):
    """How a table is written, as far as that is known."""

    decimal: str | None = None
    day_first: bool | None = None
    separator: str | None = None


UNKNOWN = Notation()


class Numbers(NamedTuple):
    """A column in float64, with NaN for a missing value. Dates are seconds since 1970."""

    values: Array
    date: bool = False
    unit: str | None = None


class Categories(NamedTuple):
    """A column of text: its different values, and each row's place among them, or -1 for a missing value."""

    keys: list[str]
    places: Array


class BadCells(InputError):
    """Some cells cannot be used. `rows` marks them."""

    def __init__(self, message: str, rows: Array) -> None:
        super().__init__(message)
        self.rows = rows


def _word(cell: str) -> str:
    """With ordinary digits and spaces, or "" for a missing value."""
    text = " ".join(unicodedata.normalize("NFKC", cell).split())
    return "" if text.lower() in MISSING_AMONG_NUMBERS else text


def _counted(words: Sequence[str], places: Array) -> Counter[str]:
    counts = Counter[str]()
    for word, count in zip(words, np.bincount(places, minlength=len(words)).tolist(), strict=True):
        if word and count:
            counts[word] += count
    return counts


def _sample(words: list[str], places: Array) -> Counter[str]:
    present = places[np.array([word.strip().lower() not in MISSING_AMONG_NUMBERS for word in words], bool)[places]]
    return Counter(_word(words[place]) for place in present[:: len(present) // _SAMPLE + 1])


def _bare(words: Mapping[str, int]) -> Counter[str]:
    counts = Counter[str]()
    for word, bare in numerals.without_unit(words)[0].items():
        counts[bare] += words[word]
    return counts


class Cells:
    """Types the columns of one table.

    A column's own cells decide its decimal mark and its order of day and month. Where they cannot, the user's word
    does, then the other columns, and then the training file.

    Args:
        given: What the user said of this table.
        training: How the model's training file was written.
    """

    def __init__(self, table: Table, given: Notation = UNKNOWN, training: Notation = UNKNOWN) -> None:
        self.table, self._given, self._training = table, given, training
        self._separators = list(dict.fromkeys(table.separators))
        # What the table has turned out to use.
        self.notation = given._replace(separator=table.separators[0])
        self._numbers: dict[str, Numbers] = {}
        self._categories: dict[str, Categories] = {}

    def read_ahead(self, names: Sequence[str]) -> None:
        """Type plain columns many at a time, so that a wide table costs no more than a tall one."""
        names, size = [name for name in names if name not in self._numbers], _CELLS_AT_ONCE // (len(self.table) + 1) + 1
        for block in (names[start : start + size] for start in range(0, len(names), size)):
            if (plain := self.plain_numbers(block)) is not None:
                self._numbers.update(zip(block, map(Numbers, plain), strict=True))

    def categories(self, name: str) -> Categories:
        if name not in self._categories:
            words, places = self.table.distinct(name)
            keys = {"": -1}
            merged = np.array([keys.setdefault(category_key(word), len(keys) - 1) for word in words], np.int64)
            self._categories[name] = Categories(list(keys)[1:], merged[places])
        return self._categories[name]

    def plain_numbers(self, names: Sequence[str]) -> Array | None:
        """A matrix with a row for each column, if every cell is blank or a number as Python writes it."""
        columns = [self.table.columns[name] for name in names]
        if (kinds := {cells.dtype.kind for cells in columns}) <= set("fiu"):
            values = np.array(columns, np.float64)
        elif kinds == {TEXT.kind}:
            text = np.array(columns, TEXT)
            text[text == ""] = "nan"
            try:
                values = text.astype(np.float64)
            except ValueError:
                return None
            if (np.strings.find(text, "_") >= 0).any() or not self._points_are_decimals(text, values):
                return None
        else:
            return None
        for place in np.flatnonzero((np.abs(values) > _LARGEST).any(axis=1)).tolist():
            self._check_size(names[place], values[place])
        return values

    def _points_are_decimals(self, text: Array, values: Array) -> bool:
        """`1.234` may group thousands, unless another cell of its column, such as `0.5`, shows otherwise."""
        if self._given.decimal == "." or (
            self._separators == [None] and "," not in (self._given.decimal, self._training.decimal)
        ):
            return True
        point = np.strings.find(text, ".")
        unclear = (point >= 0) & (np.strings.str_len(text) - point == 4) & (abs(values) >= 1) & (abs(values) < 1000)
        shown = ((point >= 0) & ~unclear).any(axis=1) & (len(self._separators) == 1)
        if shown.any():
            self._note(decimal=".")
        return bool((shown | ~unclear.any(axis=1)).all())

    def _note(self, **shown: object) -> None:
        unknown = {name: value for name, value in shown.items() if getattr(self.notation, name) is None}
        self.notation = self.notation._replace(**unknown)  # type: ignore[arg-type]

    def _check_size(self, name: str, values: Array) -> None:
        if (huge := np.abs(values) > _LARGEST).any():
            row = int(huge.argmax())
            raise BadCells(
                f"{self.table.place(row)}: column {name!r} is {self.table.columns[name].item(row)!r}, which no model "
                "can use. Correct it or leave it blank.",
                huge,
            )

    def numbers(self, name: str) -> Numbers:
        """A column that must hold numbers or dates."""
        found = self.numbers_or_text(name, required=True)
        assert found is not None
        return found

    def numbers_or_text(self, name: str, *, required: bool = False) -> Numbers | None:
        """The column as numbers or dates, or None if it is text."""
        if name not in self._numbers:
            self.read_ahead([name])
        if name in self._numbers:
            return self._numbers[name]
        if (attempt := self.attempt(name, required=required)) is None:
            return None
        found, stray = attempt
        if stray.any():
            present = stray.sum() + np.isfinite(found.values).sum()
            # Codes such as ticket numbers are often part digits and part words.
            many_words = stray.sum() > present / 10 and len(set(self.table.columns[name][stray].tolist())) > 3
            if not required and (many_words or stray.sum() > present / 2):
                return None
            row, others = int(stray.argmax()), f" ({stray.sum():,} such cells in all)" if stray.sum() > 1 else ""
            raise BadCells(
                f"{self.table.place(row)}: column {name!r} holds {'dates' if found.date else 'numbers'}, but this cell "
                f"is {self.table.columns[name][row][:200]!r}{others}. Correct it or leave it blank"
                + ("." if required else ", or name the column in `categorical` or `drop`."),
                stray,
            )
        self._check_size(name, found.values)
        self._numbers[name] = found
        return found

    def attempt(self, name: str, *, required: bool = False) -> tuple[Numbers, Array] | None:
        """The cells that are numbers or dates, and a mark on each stray one; or None if most are neither."""
        words, places = self.table.distinct(name)
        sample = _sample(words, places)
        half = sample.total() / 2
        date = sum(count for word, count in sample.items() if dates.looks_like_date(word)) >= half > 0
        numeric = sum(count for word, count in _bare(sample).items() if numerals.is_number(word)) >= half > 0
        if not (date or numeric or required or all(map(is_missing, words))):
            return None
        words = [_word(word) for word in words]
        found = self._dates(name, words, places) if date else self._spelt_numbers(name, words, places)
        return found, np.isnan(found.values) & np.array([bool(word) for word in words], bool)[places]

    @cached_property
    def _samples(self) -> list[Counter[str]]:
        table = self.table
        return [_sample(*table.distinct(name)) for name, cells in table.columns.items() if cells.dtype == TEXT]

    @cached_property
    def _table_decimal(self) -> str | None:
        shown = {numerals.shown_decimal(_bare(sample)) for sample in self._samples} - {None}
        return shown.pop() if len(shown) == 1 else None

    def _unshown_decimal(self, has_commas: bool) -> str | None:
        separator = self.notation.separator
        # Only another separator suggests that the table was saved another way.
        alike = separator in (None, self._training.separator) or len(self.table.columns) == 1
        as_in_training = self._training.decimal if alike else None
        usual = "." if separator == "," or (separator != ";" and not has_commas) else None
        return self._given.decimal or self._table_decimal or as_in_training or usual

    def _spelt_numbers(self, name: str, words: list[str], places: Array) -> Numbers:
        bare, unit = numerals.without_unit(_counted(words, places))
        words, values = [bare.get(word, "") for word in words], np.empty(len(places))
        for rows, part in self._parts:
            values[rows] = part._values(name, words, places[rows])
        return Numbers(values, unit=unit)

    def _values(self, name: str, words: list[str], places: Array) -> Array:
        counts = _counted(words, places)
        decimal = numerals.shown_decimal(counts)
        if not decimal and (marked := [word for word in counts if {*".,"} & {*word} and numerals.is_number(word)]):
            decimal = self._unshown_decimal(any("," in word for word in marked))
            if not decimal:
                row = [words[place] for place in places].index(marked[0])
                raise InputError(
                    f"{self.table.place(row)}: {marked[0]!r} in column {name!r} is ambiguous: its mark may start "
                    "decimals or group thousands. Set `decimal` to '.' or ','."
                )
        self._note(decimal=decimal)
        return np.array([numerals.value(word, decimal or ".") for word in words])[places]

    @cached_property
    def _parts(self) -> list[tuple[Array | slice, "Cells"]]:
        """A folder's files may be saved in different ways, and then each way has its own decimal mark."""
        table, parts = self.table, list[tuple[Array | slice, Cells]]()
        for separator in self._separators if len(self._separators) > 1 else ():
            rows = np.array([own == separator for own in table.separators])[table.file_of]
            parts.append((rows, Cells(replace(table.only(rows), separators=[separator]), self._given, self._training)))
        return parts or [(slice(None), self)]

    def _dates(self, name: str, words: list[str], places: Array) -> Numbers:
        dotted = "." in dates.marks(words) or None
        # The table's order may then be that of its other dates.
        mixed = dotted and dates.marks(set().union(*self._samples)) != {"."}
        own = dates.shown_day_first(_counted(words, places))
        known = own, mixed or None, self.notation.day_first, self._training.day_first, dotted
        day_first = next((order for order in known if order is not None), None)
        if day_first is None and (unclear := next(filter(dates.needs_order, words), None)):
            shown = {dates.shown_day_first(sample) for sample in self._samples} - {None}
            if len(shown := shown or {True for sample in self._samples if "." in dates.marks(sample)}) != 1:
                raise InputError(
                    f"{self.table.place(int((places == words.index(unclear)).argmax()))}: the date {unclear!r} in "
                    f"column {name!r} is ambiguous: either number may be the month. Set `dates` to day-first or "
                    "month-first."
                )
            day_first = shown.pop()
        self._note(day_first=day_first)
        return Numbers(np.array([dates.seconds(word, bool(day_first)) for word in words])[places], date=True)
