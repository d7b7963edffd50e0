"""Read each cell by itself, so that no row decides how another is read, and none can make the reading fail."""

import math
from typing import NamedTuple

import numpy as np

from frugalfed.core.types import Array
from frugalfed.io import dates, numerals
from frugalfed.io.cells import LARGEST_NUMBER, Notation, ordinary_word
from frugalfed.io.table import TEXT, Table

MISSING = 0
NUMBER = 1
DATE = 2
WORD = 3


class LoneCells(NamedTuple):
    """A column: each cell's kind, and its value or NaN. A date's value is its seconds since 1970."""

    kinds: Array
    values: Array

    def of_kind(self, kind: int) -> Array:
        """The values, with NaN for every cell of another kind."""
        return np.where(self.kinds == kind, self.values, np.nan)


def lone_cells(table: Table, name: str, notation: Notation) -> LoneCells:
    """`notation` is what the user has said. It decides only the cells that can be read in two ways."""
    cells = table.columns[name]
    if cells.dtype.kind in "fiu":
        values = cells.astype(np.float64)
        kinds = np.full(len(values), NUMBER)
    else:
        words, places = table.distinct(name)
        commas_group = cells.dtype == TEXT and table.separators[0] == ","
        read = np.array([_read(ordinary_word(word), notation, commas_group) for word in words]).reshape(-1, 2)
        kinds = read[places, 0].astype(np.int64)
        values = read[places, 1]
    usable = abs(values) <= LARGEST_NUMBER
    return LoneCells(np.where(usable | (kinds == WORD), kinds, MISSING), np.where(usable, values, np.nan))


def _read(word: str, notation: Notation, commas_group: bool) -> tuple[int, float]:
    if not word:
        return MISSING, math.nan
    bare = numerals.without_unit({word: 1})[0][word]
    if numerals.is_number(bare):
        likely = "," if "," in bare and not commas_group else "."
        return NUMBER, numerals.value(bare, numerals.shown_decimal({bare: 1}) or notation.decimal or likely)
    if dates.looks_like_date(word):
        day_first = dates.shown_day_first({word: 1})
        if day_first is None:
            day_first = "." in dates.marks([word]) if notation.day_first is None else notation.day_first
        return DATE, dates.seconds(word, day_first)
    return WORD, math.nan
