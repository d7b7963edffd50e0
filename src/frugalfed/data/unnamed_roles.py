"""Warnings of a column that looks like a person's identifier or a time, where the user has named none."""

import re
from collections.abc import Sequence

import numpy as np

from frugalfed.core.types import Array
from frugalfed.data.summaries import ENOUGH, named_like_an_id
from frugalfed.io.cells import Categories, Numbers
from frugalfed.io.names import is_missing, plain_name
from frugalfed.io.table import Table

_PERSON_NAME = re.compile(
    r"(patient|pat|subject|subj|participant|person|user|customer|household|family|animal|usubj) ?"
    r"(id|no|nr|num|number|code|key|name)?|pid|sid"
)
_TIME_NAME = re.compile(r"t|ts|step|epoch|period|quarter|.*\b(time|timestamp|datetime|date|day|week|month|year)")
_BIRTH_NAME = re.compile(r"birth|born|\bdob\b")
# The share of rows that repeat a group, below which it does little harm.
_REPEATS = 0.05


def _looks_like_groups(
    table: Table, name: str, cells: Numbers | Categories | None, labels: Array, sites: Array
) -> bool:
    named = named_like_an_id(name) or bool(_PERSON_NAME.fullmatch(plain_name(name)))
    if not (named or isinstance(cells, Categories)) or table.columns[name].dtype == object:
        return False
    words, places = (cells.spellings, cells.spelling_places) if isinstance(cells, Categories) else table.distinct(name)
    if len(words) <= (ENOUGH // 2 if named else ENOUGH):
        return False
    filled = np.array([not is_missing(word) for word in words], bool)[places]
    # Sites often number their own people from 1, so only repeats within a site count.
    groups = (sites * len(words) + places)[filled]
    count = len(np.unique(groups))
    if count >= (1 - _REPEATS) * len(groups):
        return False
    if named:
        return True
    # Without a telling name, the sign is a value for every few rows, which nearly always have the same label.
    if not len(groups) / 50 < count < len(groups) / 2:
        return False
    _, label_places, label_counts = np.unique(labels[filled], return_inverse=True, return_counts=True)
    mixed = len(np.unique(groups * len(label_counts) + label_places)) - count
    return bool(mixed < 0.1 * (1 - label_counts.max() / len(groups)) * (len(groups) - count))


def group_warning(
    table: Table, typed: dict[str, Numbers | Categories | None], labels: Array, sites: Array
) -> list[str]:
    """`typed` has the columns to look at, with None for one that was not read. `sites` has each row's site."""
    for name, cells in typed.items():
        if _looks_like_groups(table, name, cells, labels, sites):
            return [
                f"Several rows share each value of column {name!r}. If those are one person's rows, test scores and "
                "intervals will look better than they are. Name the column in `group`."
            ]
    return []


def _looks_like_time(name: str, cells: Numbers | Categories | None, series: Sequence[Array]) -> bool:
    if not isinstance(cells, Numbers) or _BIRTH_NAME.search(plain_name(name)):
        return False
    if not (cells.date or _TIME_NAME.fullmatch(plain_name(name))) or len(np.unique(cells.values)) <= ENOUGH:
        return False
    # A plain number may be a duration, so the rows must also be in its order.
    moves = np.sign(np.concatenate([np.diff(cells.values[np.sort(rows)]) for rows in series]))
    return cells.date or abs(np.nansum(moves)) > 0.8 * np.nansum(abs(moves))


def time_warning(typed: dict[str, Numbers | Categories | None], series: Sequence[Array]) -> list[str]:
    """`series` has each site's rows."""
    for name, cells in typed.items():
        if _looks_like_time(name, cells, series):
            return [
                f"Column {name!r} looks like a time, but the test rows are random ones, which flatters a forecast. "
                "To test on the latest rows, name the column in `time`."
            ]
    return []
