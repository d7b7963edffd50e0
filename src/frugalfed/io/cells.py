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

_SAMPLE_CELLS = 500
LARGEST_NUMBER = 1e150
_CELLS_AT_ONCE = 200_000


class Notation(NamedTuple):
    """A table's decimal mark, its order of day and month, and its separator. Each is None where it is not known."""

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
    """A column of text.

    Attributes:
        keys: Its different values.
        places: Each row's place among `keys`, or -1 for a missing value.
        spellings: Its different cells, as they are written.
        spelling_places: Each row's place among `spellings`.
    """

    keys: list[str]
    places: Array
    spellings: list[str]
    spelling_places: Array


class BadCells(InputError):
    """The error for cells that cannot be used. `rows` marks their rows."""

    def __init__(self, message: str, rows: Array) -> None:
        super().__init__(message)
        self.rows = rows


def ordinary_word(cell: str) -> str:
    """The cell with ordinary digits and spaces, or "" for a missing value."""
    text = " ".join(unicodedata.normalize("NFKC", cell).split())
    return "" if text.lower() in MISSING_AMONG_NUMBERS else text


def _counted(words: Sequence[str], places: Array) -> Counter[str]:
    counts = Counter[str]()
    for word, count in zip(words, np.bincount(places, minlength=len(words)).tolist(), strict=True):
        if word and count:
            counts[word] += count
    return counts


def _sample(words: list[str], places: Array) -> Counter[str]:
    """Count an evenly spaced sample of the cells that are not missing."""
    has_value = np.array([word.strip().lower() not in MISSING_AMONG_NUMBERS for word in words], bool)
    present = places[has_value[places]]
    step = len(present) // _SAMPLE_CELLS + 1
    return Counter(ordinary_word(words[place]) for place in present[::step])


def _bare(words: Mapping[str, int]) -> Counter[str]:
    """The same counts, with the unit taken off each word."""
    counts = Counter[str]()
    for word, bare in numerals.without_unit(words)[0].items():
        counts[bare] += words[word]
    return counts


class Cells:
    """A reader that turns one table's columns into numbers, dates or categories.

    A column's cells decide its decimal mark and its order of day and month. If they are ambiguous, the user's setting
    decides. After that come the table's other columns, and then the training file.

    Args:
        table: The table to read.
        given: The notation that the user set for this table.
        training: How the model's training file was written.
    """

    def __init__(self, table: Table, given: Notation = UNKNOWN, training: Notation = UNKNOWN) -> None:
        self.table = table
        self._given = given
        self._training = training
        self._separators = list(dict.fromkeys(table.separators))
        # What the table has turned out to use.
        self.notation = given._replace(separator=table.separators[0])
        # The part of that which its cells prove, or else which was given.
        self.shown = given
        self._numbers: dict[str, Numbers] = {}
        self._categories: dict[str, Categories] = {}

    def read_ahead(self, names: Sequence[str]) -> None:
        """Read plain columns many at a time, so that a wide table costs no more than a tall one."""
        unread = [name for name in names if name not in self._numbers]
        size = _CELLS_AT_ONCE // (len(self.table) + 1) + 1
        for start in range(0, len(unread), size):
            block = unread[start : start + size]
            if (plain := self.plain_numbers(block)) is not None:
                self._numbers.update(zip(block, map(Numbers, plain), strict=True))

    def categories(self, name: str) -> Categories:
        if name not in self._categories:
            words, places = self.table.distinct(name)
            keys = {"": -1}
            merged = np.array([keys.setdefault(category_key(word), len(keys) - 1) for word in words], np.int64)
            self._categories[name] = Categories(list(keys)[1:], merged[places], words, places)
        return self._categories[name]

    def plain_numbers(self, names: Sequence[str]) -> Array | None:
        """A matrix with a row for each column, if every cell is blank or a number as Python writes it."""
        columns = [self.table.columns[name] for name in names]
        kinds = {cells.dtype.kind for cells in columns}
        if kinds <= set("fiu"):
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
        for place in np.flatnonzero((np.abs(values) > LARGEST_NUMBER).any(axis=1)).tolist():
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
            self.shown = self.shown._replace(decimal=".")
        return bool((shown | ~unclear.any(axis=1)).all())

    def _note(self, **shown: object) -> None:
        """Record what a column has shown of the notation, unless that part is already known."""
        unknown = {name: value for name, value in shown.items() if getattr(self.notation, name) is None}
        self.notation = self.notation._replace(**unknown)  # type: ignore[arg-type]

    def _check_size(self, name: str, values: Array) -> None:
        if (huge := np.abs(values) > LARGEST_NUMBER).any():
            row = int(huge.argmax())
            raise BadCells(
                f"{self.table.place(row)}: column {name!r} is {self.table.columns[name].item(row)!r}, which no model "
                "can use. Correct it or leave it blank.",
                huge,
            )

    def numbers(self, name: str) -> Numbers:
        """A column that must hold numbers or dates."""
        numbers = self.numbers_or_text(name, required=True)
        assert numbers is not None
        return numbers

    def numbers_or_text(self, name: str, *, required: bool = False) -> Numbers | None:
        """The column as numbers or dates, or None if it is text."""
        if name not in self._numbers:
            self.read_ahead([name])
        if name in self._numbers:
            return self._numbers[name]
        if (attempt := self.attempt(name, required=required)) is None:
            return None
        numbers, stray = attempt
        if stray.any():
            present = stray.sum() + np.isfinite(numbers.values).sum()
            # Codes such as ticket numbers are often part digits and part words.
            many_words = stray.sum() > present / 10 and len(set(self.table.columns[name][stray].tolist())) > 3
            if not required and (many_words or stray.sum() > present / 2):
                return None
            row = int(stray.argmax())
            kind = "dates" if numbers.date else "numbers"
            others = f" ({stray.sum():,} such cells in all)" if stray.sum() > 1 else ""
            ending = "." if required else ", or name the column in `categorical` or `drop`."
            raise BadCells(
                f"{self.table.place(row)}: column {name!r} holds {kind}, but this cell "
                f"is {self.table.columns[name][row][:200]!r}{others}. Correct it or leave it blank{ending}",
                stray,
            )
        self._check_size(name, numbers.values)
        self._numbers[name] = numbers
        return numbers

    def attempt(self, name: str, *, required: bool = False) -> tuple[Numbers, Array] | None:
        """Read the column as numbers or dates, and mark the cells that are neither. None if most are neither."""
        words, places = self.table.distinct(name)
        sample = _sample(words, places)
        half = sample.total() / 2
        date = sum(count for word, count in sample.items() if dates.looks_like_date(word)) >= half > 0
        numeric = sum(count for word, count in _bare(sample).items() if numerals.is_number(word)) >= half > 0
        if not (date or numeric or required or all(map(is_missing, words))):
            return None
        words = [ordinary_word(word) for word in words]
        numbers = self._dates(name, words, places) if date else self._spelt_numbers(name, words, places)
        filled = np.array([bool(word) for word in words], bool)[places]
        return numbers, np.isnan(numbers.values) & filled

    @cached_property
    def _samples(self) -> list[Counter[str]]:
        table = self.table
        return [_sample(*table.distinct(name)) for name, cells in table.columns.items() if cells.dtype == TEXT]

    @cached_property
    def _table_decimal(self) -> str | None:
        shown = {numerals.shown_decimal(_bare(sample)) for sample in self._samples} - {None}
        return shown.pop() if len(shown) == 1 else None

    def _unshown_decimal(self, has_commas: bool) -> str | None:
        """The decimal mark for a column whose cells do not show it."""
        separator = self.notation.separator
        # Only another separator suggests that the table was saved another way.
        alike = separator in (None, self._training.separator) or len(self.table.columns) == 1
        as_in_training = self._training.decimal if alike else None
        usual = "." if separator == "," or (separator != ";" and not has_commas) else None
        return self._given.decimal or self._table_decimal or as_in_training or usual

    def _spelt_numbers(self, name: str, words: list[str], places: Array) -> Numbers:
        bare, unit = numerals.without_unit(_counted(words, places))
        words = [bare.get(word, "") for word in words]
        values = np.empty(len(places))
        for rows, part in self._parts:
            values[rows] = part._values(name, words, places[rows])
        return Numbers(values, unit=unit)

    def _values(self, name: str, words: list[str], places: Array) -> Array:
        counts = _counted(words, places)
        decimal = numerals.shown_decimal(counts)
        self.shown = self.shown._replace(decimal=decimal or self.shown.decimal)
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
        """The rows of each separator, with a reader for them. A folder's files may differ in their decimal mark too."""
        if len(self._separators) <= 1:
            return [(slice(None), self)]
        table = self.table
        parts: list[tuple[Array | slice, Cells]] = []
        for separator in self._separators:
            rows = np.array([used == separator for used in table.separators])[table.file_of]
            part = replace(table.only(rows), separators=[separator])
            parts.append((rows, Cells(part, self._given, self._training)))
        return parts

    def _day_first(self, words: list[str], places: Array) -> bool | None:
        """Whether a column's dates have the day first, by the best evidence. None if there is no evidence."""
        dotted = "." in dates.marks(words)
        # Where other dates have no dots, the table's order may be theirs, and says nothing of this column.
        mixed = dotted and dates.marks(set().union(*self._samples)) != {"."}
        shown = dates.shown_day_first(_counted(words, places))
        if shown is not None:
            self.shown = self.shown._replace(day_first=shown)
            return shown
        if mixed:
            return True
        if self.notation.day_first is not None:
            return self.notation.day_first
        if self._training.day_first is not None:
            return self._training.day_first
        return True if dotted else None

    def _dates(self, name: str, words: list[str], places: Array) -> Numbers:
        day_first = self._day_first(words, places)
        if day_first is None and (unclear := next(filter(dates.needs_order, words), None)):
            # Fall back on the table's other columns.
            orders = {dates.shown_day_first(sample) for sample in self._samples} - {None}
            if not orders and any("." in dates.marks(sample) for sample in self._samples):
                orders = {True}
            if len(orders) != 1:
                row = int((places == words.index(unclear)).argmax())
                raise InputError(
                    f"{self.table.place(row)}: the date {unclear!r} in column {name!r} is ambiguous: either number "
                    "may be the month. Set `dates` to day-first or month-first."
                )
            day_first = orders.pop()
        self._note(day_first=day_first)
        seconds = np.array([dates.seconds(word, bool(day_first)) for word in words])
        if len(ancient := np.flatnonzero(seconds < dates.YEAR_100)):
            self.table.notes.append(
                f"Column {name!r} has the date {words[ancient[0]]!r}. If that stands for none, declare it in `missing`."
            )
        return Numbers(seconds[places], date=True)
