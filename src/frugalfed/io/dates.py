"""Dates and times as seconds since 1970. A time without a zone counts as UTC.

dateutil reads the day. It would find one in nearly any text, so a cell must first have the shape of a date.
"""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import lru_cache

from dateutil import parser

_EPOCH = datetime(1970, 1, 1)
# A workbook puts a time without a date on this day.
WORKBOOK_DAY = (datetime(1899, 12, 31) - _EPOCH).total_seconds()
YEAR_100 = (datetime(100, 1, 1) - _EPOCH).total_seconds()

_PART = r"(?:\d{1,2}(?:st|nd|rd|th)?|[a-z]{3,9})"
_DAY = rf"(?:\d{{4}}|{_PART})[-/. ] ?{_PART}[-/., ] ?(?:\d{{4}}|\d{{1,2}})|(?:19|20)\d\d-(?:0[1-9]|1[0-2])"
_CLOCK = r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([ap]m)? ?(?:z|utc|gmt)?(?:([-+])(\d\d):?(\d\d)?)?"
_SHAPE = re.compile(rf"(?:(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?({_DAY}))?(?:(?:t|,? |^){_CLOCK})?", re.I)
# Either of these two numbers may be the month.
_PAIR = re.compile(r"(?:[a-z]+,? )?(\d\d?)([-/. ]) ?(\d\d?)[-/., ]", re.I)
_VERSION = re.compile(r"\d\.\d+\.\d\d?|\d\d\.\d\.\d\d?|\d\d\.\d\d\.\d")


class _Calendar(parser.parserinfo):  # type: ignore[misc]
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        # dateutil's own rule moves with today's date.
        return year if year >= 100 or century_specified else year + (2000 if year < 69 else 1900)


_CALENDAR = _Calendar()


def looks_like_date(cell: str) -> bool:
    return bool(_SHAPE.fullmatch(cell))


def _pair(cell: str) -> re.Match[str] | None:
    return _PAIR.match(cell) if _SHAPE.fullmatch(cell) and not _VERSION.fullmatch(cell) else None


def needs_order(cell: str) -> bool:
    """Whether the date's meaning depends on the order of day and month."""
    pair = _pair(cell)
    return pair is not None and int(pair[1]) != int(pair[3])


def shown_day_first(cells: Mapping[str, int]) -> bool | None:
    """Whether the day comes before the month, if the counted cells show it."""
    pairs = [(pair, count) for cell, count in cells.items() if (pair := _pair(cell))]
    days_first = sum(count for pair, count in pairs if int(pair[1]) > 12)
    months_first = sum(count for pair, count in pairs if int(pair[3]) > 12)
    return days_first >= months_first if days_first or months_first else None


def marks(cells: Iterable[str]) -> set[str]:
    """The characters that stand between the day and the month. With dots, the day is usually first."""
    return {pair[2] for pair in map(_pair, cells) if pair}


@lru_cache(4096)
def _midnight(day: str, day_first: bool) -> float:
    pair = _PAIR.match(day)
    try:
        moment = parser.parse(day, _CALENDAR, dayfirst=bool(pair) and day_first, default=_EPOCH)
    except (ValueError, OverflowError):
        return math.nan
    # dateutil swaps a day and a month that do not fit.
    if _VERSION.fullmatch(day) or moment.tzinfo or (pair and moment.day != int(pair[1 if day_first else 3])):
        return math.nan
    seconds = (moment - _EPOCH).total_seconds()
    return 0.0 if seconds == WORKBOOK_DAY else seconds


def seconds(cell: str, day_first: bool) -> float:
    """Seconds since 1970, or NaN if the cell is not a date or a time. Hours may pass 23, as in a duration."""
    if not (cell and (match := _SHAPE.fullmatch(cell))):
        return math.nan
    # A part that the cell lacks comes out as "0".
    day, hour, minute, second, am_pm, sign, zone_hour, zone_minute = match.groups("0")
    hours = int(hour)
    if am_pm != "0":
        hours = hours % 12 + (12 if am_pm.lower() == "pm" else 0)
    zone = (-60 if sign == "-" else 60) * (60 * int(zone_hour) + int(zone_minute))
    midnight = 0.0 if day == "0" else _midnight(day, day_first)
    return midnight + 3600 * hours + 60 * int(minute) + float(second.replace(",", ".")) - zone
