"""Read a column's cells as numbers, dates or text, and say where a cell is stray or ambiguous."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from frugalfed.core.errors import InputError
from frugalfed.core.types import Array
from frugalfed.data import dates, numerals
from frugalfed.data.names import MISSING, MISSING_AMONG_NUMBERS, TRAILING_ZEROS, WHOLE_NUMBER, commonest_spellings
from frugalfed.data.schema import Schema
from frugalfed.data.table import Table

_SAMPLE = 500


def clean_text(series: pl.Series, *, keep_words: bool = False) -> pl.Series:
    """Trimmed text, with null for a missing value. With `keep_words`, only a blank is missing."""
    if series.dtype.is_nested() or series.dtype in (pl.Object, pl.Binary):
        raise InputError(
            f"Column {series.name!r} holds {series.dtype}, not single values. Spread it over columns, or drop it."
        )
    text = (series.fill_nan(None) if series.dtype.is_float() else series).cast(pl.String)
    if text.str.contains(r"[^!-~]").any():
        text = text.str.normalize("NFC").str.replace_all(r"\s+", " ").str.strip_chars()
    return text.set(text.str.to_lowercase().is_in([""] if keep_words else MISSING), None)


def _plain_forms(text: pl.Series) -> pl.Series:
    """Full-width digits, ligatures and the like as their ordinary characters."""
    return text.str.normalize("NFKC") if text.str.contains(r"[^ -~]").any() else text


@dataclass(frozen=True)
class Numbers:
    # Float64, with NaN for a missing value.
    values: Array
    date: bool = False
    unit: str | None = None


class Cells:
    """`decimal` and `day_first` are the user's word. `like` is how the training file was written: a last resort."""

    def __init__(
        self, table: Table, decimal: str | None = None, day_first: bool | None = None, like: Schema | None = None
    ) -> None:
        self.table, self._given_decimal, self._like = table, decimal, like
        # What the table has turned out to use.
        self.decimal, self.day_first = decimal, like.day_first if like else day_first

    def numbers(self, name: str, *, required: bool = False) -> Numbers | None:
        """The column as numbers or dates, or None if it is text and numbers are not `required`."""
        series = self.table.frame[name]
        if series.dtype.is_numeric() or series.dtype == pl.Null:
            return self._finite(name, Numbers(series.cast(pl.Float64).to_numpy()))
        if series.dtype == pl.Duration:
            return Numbers(series.dt.total_microseconds().cast(pl.Float64).to_numpy() / 1e6)
        text = clean_text(series)
        plain = text.cast(pl.Float64, strict=False)
        if plain.null_count() == text.null_count() and self._points_are_decimals(text):
            return self._finite(name, Numbers(plain.to_numpy()))
        text = _plain_forms(text)
        text = text.set(text.str.to_lowercase().is_in(MISSING_AMONG_NUMBERS), None)
        sample = self._sample(text)
        if not len(sample):
            return Numbers(np.full(len(text), np.nan)) if required else None
        if dates.look_like_dates(sample).sum() >= len(sample) / 2:
            found = Numbers(self._dates(name, text), date=True)
        elif required or numerals.is_number(numerals.bare(sample)[0]).sum() >= len(sample) / 2:
            bare, unit = numerals.bare(text)
            found = Numbers(self._spelt_numbers(name, bare), unit=unit)
        else:
            return None
        stray = np.isnan(found.values) & text.is_not_null().to_numpy()
        if not stray.any():
            return self._finite(name, found)
        # Codes such as ticket numbers are often part digits and part words.
        many_words = stray.sum() > text.count() / 10 and text.filter(stray).n_unique() > 3
        if not required and (many_words or stray.sum() > text.count() / 2):
            return None
        row, others = int(stray.argmax()), f" ({stray.sum():,} such cells in all)" if stray.sum() > 1 else ""
        mend = "Correct it or leave it blank" + (
            "." if required else ", or name the column in `categorical` or `drop`."
        )
        raise InputError(
            f"{self.table.place(row)}: column {name!r} holds {'dates' if found.date else 'numbers'}, "
            f"but this cell is {series[row]!r}{others}. {mend}"
        )

    def _finite(self, name: str, found: Numbers) -> Numbers:
        if (huge := np.abs(found.values) > 1e150).any():
            row = int(huge.argmax())
            raise InputError(
                f"{self.table.place(row)}: column {name!r} is {self.table.frame[name][row]!r}, which no model can "
                "use. Correct it or leave it blank."
            )
        return found

    @staticmethod
    def _sample(text: pl.Series) -> pl.Series:
        present = text.drop_nulls()
        return present.gather_every(len(present) // _SAMPLE + 1)

    @cached_property
    def _text_columns(self) -> list[pl.Series]:
        return [self._sample(clean_text(column)) for column in self.table.frame if column.dtype == pl.String]

    def _points_are_decimals(self, text: pl.Series) -> bool:
        """Whether cells that Python could read mean what it would take them for."""
        if self.table.separator is None and not self.table.separators and self._given_decimal != ",":
            return True
        if numerals.shown_decimal(text.head(_SAMPLE)) == "." and not self.table.separators:
            self.decimal = self.decimal or "."
            return True
        return not text.str.contains(r"^[-+]?[1-9]\d{0,2}\.\d{3}$").any()

    @cached_property
    def _table_decimal(self) -> str | None:
        shown = {numerals.shown_decimal(numerals.bare(sample)[0]) for sample in self._text_columns}
        marks = [mark for mark in shown if mark]
        return marks[0] if len(marks) == 1 else None

    def _unshown_decimal(self, has_commas: bool) -> str | None:
        separator, like = self.table.separator, self._like
        as_in_training = like.decimal if like and like.separator == separator else None
        usual = "." if separator == "," or (separator != ";" and not has_commas) else None
        return self._given_decimal or self._table_decimal or as_in_training or usual

    def _spelt_numbers(self, name: str, text: pl.Series) -> Array:
        if self.table.separators:
            # A folder's files were saved in different ways, so each kind has its own decimal mark.
            values = np.empty(len(text))
            for rows, part in self._parts:
                values[rows] = part._spelt_numbers(name, text.filter(rows))
            return values
        decimal = numerals.shown_decimal(text)
        if decimal is None and (marked := text.str.contains("[.,]") & numerals.is_number(text)).any():
            decimal = self._unshown_decimal(text.filter(marked).str.contains(",").any())
            if decimal is None:
                row = int(marked.arg_max() or 0)
                raise InputError(
                    f"{self.table.place(row)}: {text[row]!r} in column {name!r} is ambiguous: its mark may start "
                    "decimals or group thousands. Set `decimal` to '.' or ','."
                )
        self.decimal = self.decimal or decimal
        return numerals.values(text, decimal or ".")

    @cached_property
    def _parts(self) -> list[tuple[Array, "Cells"]]:
        table, parts = self.table, []
        for separator in dict.fromkeys(table.separators):
            rows = np.array([own == separator for own in table.separators])[table.file_of]
            part = replace(table.only(rows), separator=separator, separators=())
            parts.append((rows, Cells(part, self._given_decimal, like=self._like)))
        return parts

    def _dates(self, name: str, text: pl.Series) -> Array:
        parts = dates.Dates(text)
        order = parts.day_first()
        if order is None:
            order = self.day_first
        try:
            seconds = parts.seconds(order)
        except dates.AmbiguousOrder as unclear:
            shown = {dates.Dates(sample).day_first() for sample in self._text_columns} - {None}
            if len(shown) != 1:
                raise InputError(
                    f"{self.table.place(unclear.row)}: the date {text[unclear.row]!r} in column {name!r} is ambiguous: "
                    "either number may be the month. Set `dates` to day-first or month-first."
                ) from None
            seconds = parts.seconds(order := shown.pop())
        self.day_first = order if self.day_first is None else self.day_first
        return seconds


def category_keys(series: pl.Series, *, keep_words: bool = False) -> pl.Series:
    """Cells as what they stand for: `Yes` and `yes.` are one category, as are `3.0` and `3`, but not `A` and `a`."""
    text = _plain_forms(spellings(series, keep_words=keep_words)).str.replace(r"(\p{L})\.$", "$1")
    text = text.str.replace(TRAILING_ZEROS, "$1")
    return text.str.to_lowercase().zip_with((text.str.len_chars() > 1).fill_null(False), text)


def spellings(series: pl.Series, *, keep_words: bool = False) -> pl.Series:
    return clean_text(series, keep_words=keep_words).str.replace(WHOLE_NUMBER, "$1$2")


def named_groups(series: pl.Series, *, keep_words: bool = False) -> tuple[list[str], Array]:
    """The distinct values in order, each in its commonest spelling, and each cell's place among them or -1."""
    cells = pl.DataFrame(
        {"key": category_keys(series, keep_words=keep_words), "name": spellings(series, keep_words=keep_words)}
    )
    counted = cells.drop_nulls().group_by("key", "name").len().iter_rows()
    names = commonest_spellings({(key, name): count for key, name, count in counted})
    return list(names.values()), positions(cells["key"], list(names))


def positions(keys: pl.Series, known: list[str]) -> Array:
    """Each cell's place among `known`, or -1."""
    return keys.cast(pl.Enum(known), strict=False).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
