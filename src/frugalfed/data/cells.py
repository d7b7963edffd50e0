"""Read a column's cells as numbers, dates or text, and say where a cell is stray or ambiguous."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from frugalfed.core.errors import InputError
from frugalfed.core.types import Array
from frugalfed.data import dates
from frugalfed.data.table import Table, natural_order

_MISSING = ["", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "#n/a", "<na>"]
# These are words of their own among categories.
_MISSING_AMONG_NUMBERS = ["none", "-", "--", "–", "—", ".", "missing", "nil"]
_UNIT = r"^[$€£¥] ?| ?(?:[%$€£¥]|°?[a-zA-Zµμ°]+(?:/[a-zA-Z]+)?)$"
_SAMPLE = 500


def _number_pattern(decimal: str) -> str:
    point, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    return rf"^[-+]?(?:(?:[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|\d+)(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?$"


def clean_text(series: pl.Series, *, keep_words: bool = False) -> pl.Series:
    """Trimmed text, with null for a missing value. With `keep_words`, only a blank is missing."""
    if series.dtype.is_nested() or series.dtype in (pl.Object, pl.Binary):
        raise InputError(
            f"Column {series.name!r} holds {series.dtype}, not single values. Spread it over columns, or drop it."
        )
    text = (series.fill_nan(None) if series.dtype.is_float() else series).cast(pl.String)
    if text.str.contains(r"[^!-~]").any():
        text = text.str.normalize("NFC").str.replace_all(r"\s+", " ").str.strip_chars()
    return text.set(text.str.to_lowercase().is_in([""] if keep_words else _MISSING), None)


def _plain_forms(text: pl.Series) -> pl.Series:
    """Full-width digits, ligatures and the like as their ordinary characters."""
    return text.str.normalize("NFKC") if text.str.contains(r"[^ -~]").any() else text


@dataclass(frozen=True)
class Numbers:
    # Float64, with NaN for a missing value.
    values: Array
    date: bool = False


class Cells:
    """`decimal` and `day_first` settle what the table's own values leave open."""

    def __init__(self, table: Table, decimal: str | None, day_first: bool | None) -> None:
        self.table, self.decimal, self.day_first = table, decimal, day_first

    def numbers(self, name: str, *, required: bool = False) -> Numbers | None:
        """The column as numbers or dates, or None if it is text and numbers are not `required`."""
        series = self.table.frame[name]
        if series.dtype.is_numeric() or series.dtype == pl.Null:
            return self._finite(name, Numbers(series.cast(pl.Float64).to_numpy()))
        if series.dtype == pl.Duration:
            return Numbers(series.dt.total_microseconds().cast(pl.Float64).to_numpy() / 1e6)
        text = clean_text(series)
        plain = text.cast(pl.Float64, strict=False)
        if plain.null_count() == text.null_count() and self.table.separator != ";" and self.decimal != ",":
            self.decimal = self.decimal or ("." if self._shown_decimal(text.head(_SAMPLE)) == "." else None)
            return self._finite(name, Numbers(plain.to_numpy()))
        text = _plain_forms(text)
        text = text.set(text.str.to_lowercase().is_in(_MISSING_AMONG_NUMBERS), None)
        sample = self._sample(text)
        if not len(sample):
            return Numbers(np.full(len(text), np.nan)) if required else None
        if sample.str.to_lowercase().str.contains(dates.PATTERN).mean() >= 0.5:  # type: ignore[operator]
            found = Numbers(self._dates(name, text), date=True)
        elif required or self._either_number(self._bare(sample)).mean() >= 0.5:  # type: ignore[operator]
            found = Numbers(self._spelt_numbers(name, self._bare(text)))
        else:
            return None
        stray = np.isnan(found.values) & text.is_not_null().to_numpy()
        if not stray.any():
            return self._finite(name, found)
        # Codes such as ticket numbers are often part digits and part words.
        if not required and (text.filter(stray).n_unique() > max(3, len(text) / 50) or stray.sum() > text.count() / 2):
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

    @staticmethod
    def _bare(text: pl.Series) -> pl.Series:
        """With a plain minus, and without a unit that every cell shares."""
        text = text.str.replace("^[−–]", "-").str.replace(r"^\((.*\d.*)\)$", "-$1").str.replace(r"^([\d., ]+)-$", "-$1")
        text = text.str.replace(r"^-([$€£¥])", "$1-")
        units = text.drop_nulls().str.extract(f"({_UNIT})").str.strip_chars()
        return text.str.replace(_UNIT, "") if units.null_count() == 0 and units.n_unique() == 1 else text

    @staticmethod
    def _either_number(text: pl.Series) -> pl.Series:
        return text.str.contains(_number_pattern(".")) | text.str.contains(_number_pattern(","))

    @staticmethod
    def _shown_decimal(text: pl.Series) -> str | None:
        point, comma = (text.str.contains(_number_pattern(decimal)) for decimal in ".,")
        only_point, only_comma = (point & ~comma).sum(), (comma & ~point).sum()
        return None if only_point == only_comma == 0 else "." if only_point >= only_comma else ","

    @cached_property
    def _text_columns(self) -> list[pl.Series]:
        return [self._sample(clean_text(column)) for column in self.table.frame if column.dtype == pl.String]

    @cached_property
    def _table_decimal(self) -> str | None:
        shown = {self._shown_decimal(self._bare(sample)) for sample in self._text_columns} - {None}
        return shown.pop() if len(shown) == 1 else "." if self.table.separator == "," and not shown else None

    def _spelt_numbers(self, name: str, text: pl.Series) -> Array:
        decimal = self._shown_decimal(text)
        if decimal is None and (marked := text.str.contains("[.,]") & self._either_number(text)).any():
            decimal = self.decimal or self._table_decimal
            if decimal is None:
                row = int(marked.arg_max() or 0)
                raise InputError(
                    f"{self.table.place(row)}: {text[row]!r} in column {name!r} is ambiguous: its mark may start "
                    "decimals or group thousands. Set `decimal` to '.' or ','."
                )
        self.decimal = self.decimal or decimal
        valid = text.str.contains(_number_pattern(decimal or ".")).fill_null(False)
        digits = text.str.replace_all("[. '’]" if decimal == "," else "[, '’]", "").str.replace(",", ".", literal=True)
        return digits.set(~valid, None).cast(pl.Float64, strict=False).to_numpy()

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
    return text.str.to_lowercase().zip_with((text.str.len_chars() > 1).fill_null(False), text)


def spellings(series: pl.Series, *, keep_words: bool = False) -> pl.Series:
    return clean_text(series, keep_words=keep_words).str.replace(r"^(?:\+|(-))?(\d+)(?:[.,]0{1,2}|[.,]0{4,})?$", "$1$2")


def named_groups(series: pl.Series, *, keep_words: bool = False) -> tuple[list[str], Array]:
    """The distinct values in order, each in its commonest spelling, and each cell's place among them or -1."""
    cells = pl.DataFrame(
        {"key": category_keys(series, keep_words=keep_words), "name": spellings(series, keep_words=keep_words)}
    )
    counted = cells.drop_nulls().group_by("key", "name").len().sort("len", "name", descending=[True, False])
    names = dict(counted.unique("key", keep="first", maintain_order=True).select("key", "name").iter_rows())
    try:
        keys = sorted(names, key=lambda key: (float(key), key))
    except ValueError:
        keys = sorted(names, key=natural_order)
    return [names[key] for key in keys], positions(cells["key"], keys)


def positions(keys: pl.Series, known: list[str]) -> Array:
    """Each cell's place among `known`, or -1."""
    return keys.cast(pl.Enum(known), strict=False).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
