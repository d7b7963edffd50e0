"""The usual spellings of dates and times, as seconds since 1970. A time without a zone counts as UTC."""

import numpy as np
import polars as pl

from frugalfed.core.types import Array

_CLOCK = r"(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))? ?(?<half>[ap]m)?"
_ZONE = r" ?(?:z|utc|gmt)?(?:(?<sign>[-+])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?"
_DAY = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?<a>\d{4}|\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?<gap>[-/. ]) ?"
    r"(?<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ] ?(?<c>\d{4}|\d{1,2})"
)
_PATTERN = rf"^(?:{_DAY})?(?:(?:t|,? |^){_CLOCK}{_ZONE})?$"
_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_MONTH_NUMBERS = {name[:length]: str(number) for number, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)}


def _prepared(text: pl.Series) -> pl.Series:
    """A month on its own, such as 2021-03, counts as its first day."""
    return text.str.to_lowercase().str.replace(r"^((?:19|20)\d\d-(?:0[1-9]|1[0-2]))$", "$1-01")


def look_like_dates(text: pl.Series) -> pl.Series:
    return _prepared(text).str.contains(_PATTERN)


class AmbiguousOrder(Exception):
    def __init__(self, row: int) -> None:
        self.row = row


class Dates:
    """A column of text, split into the parts of dates."""

    def __init__(self, text: pl.Series) -> None:
        self._parts = parts = _prepared(text).str.extract_groups(_PATTERN).struct.unnest()
        self._a, self._b, self._c = (self._number(name) for name in "abc")
        self._year_first = self._test(parts["a"].str.len_chars() == 4) & (self._a > 12)
        self._a_named, self._b_named = (self._test(parts[name].str.contains("^[a-z]")) for name in "ab")
        # 1.2.10 is a version number; dates with dots have two-digit parts or a whole year.
        self._dotted = self._test(parts["gap"] == ".")
        self._version = (
            self._dotted & (self._a < 100) & (self._c < 100) & self._test(text.str.contains(r"^\d\.|\.\d(\.|$)"))
        )
        self._open = ~(self._year_first | self._a_named | self._b_named | np.isnan(self._a) | self._version)

    @staticmethod
    def _test(series: pl.Series) -> Array:
        return series.fill_null(False).to_numpy()

    def _number(self, name: str) -> Array:
        cells = self._parts[name].replace(_MONTH_NUMBERS) if name in "ab" else self._parts[name].str.replace(",", ".")
        return cells.cast(pl.Float64, strict=False).to_numpy()

    def day_first(self) -> bool | None:
        """What the values themselves show, if anything."""
        days_first, months_first = ((self._open & (part > 12)).sum() for part in (self._a, self._b))
        if days_first or months_first:
            return bool(days_first >= months_first)
        return True if (self._open & self._dotted).any() else None

    def seconds(self, day_first: bool | None) -> Array:
        """NaN where a cell is not a date."""
        a, b, c = self._a, self._b, self._c
        if day_first is None and (unclear := self._open & (a != b)).any():
            raise AmbiguousOrder(int(unclear.argmax()))
        month_first = self._a_named | (self._open & (not day_first))
        year = np.where(self._year_first, a, np.where(c < 69, c + 2000, np.where(c < 100, c + 1900, c)))
        month, day = np.where(month_first, a, b), np.where(self._year_first, c, np.where(month_first, b, a))
        months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
        first, following = ((months + ahead).astype("datetime64[D]").astype(np.int64) for ahead in (0, 1))
        real = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first) & (year > 0) & ~self._version
        clock_only = self._test(self._parts["a"].is_null() & self._parts["hour"].is_not_null())
        days = np.where(real, first + day - 1, np.where(clock_only, 0, np.nan))

        hour, minute, second, zone_hour, zone_minute = (
            np.nan_to_num(self._number(name)) for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
        )
        half = self._parts["half"]
        hour = np.where(self._test(half.is_not_null()), hour % 12 + 12 * self._test(half == "pm"), hour)
        zone = np.where(self._test(self._parts["sign"] == "-"), -60, 60) * (60 * zone_hour + zone_minute)
        return 86400 * days + 3600 * hour + 60 * minute + second - zone
