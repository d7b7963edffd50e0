"""The ways that people write a number: decimal marks, grouped thousands, signs and units."""

import math
import re
from collections import Counter
from collections.abc import Mapping

_UNIT = re.compile(r"^[$€£¥] ?| ?(?:[%$€£¥]|°?[a-zA-Zµμ°]+(?:/[a-zA-Z]+)?)$")
# Accountants' brackets, a minus that follows, and one before the currency.
_NEGATIVE = re.compile(r"\((.*\d.*)\)|([\d., ]+)-|[-−–](.*)")
_GROUPS = {".": ", '’", ",": ". '’"}
_FORMS = {
    mark: re.compile(
        rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    )
    for mark, group in _GROUPS.items()
}
_TO_PLAIN = {mark: str.maketrans(mark, ".", group) for mark, group in _GROUPS.items()}


def is_number(cell: str) -> bool:
    return bool(_FORMS["."].fullmatch(cell) or _FORMS[","].fullmatch(cell))


def value(cell: str, decimal: str) -> float:
    """NaN if the cell is not a number under this decimal mark."""
    return float(cell.translate(_TO_PLAIN[decimal])) if _FORMS[decimal].fullmatch(cell) else math.nan


def shown_decimal(cells: Mapping[str, int]) -> str | None:
    """The decimal mark, if some of the counted cells can be read in only one way."""
    points = 0
    commas = 0
    for cell, count in cells.items():
        fits_point = _FORMS["."].fullmatch(cell)
        fits_comma = _FORMS[","].fullmatch(cell)
        if fits_point and not fits_comma:
            points += count
        elif fits_comma and not fits_point:
            commas += count
    if points == commas == 0:
        return None
    return "." if points >= commas else ","


def _split(cell: str) -> tuple[str, str | None]:
    """The number, with a plain minus, and its unit."""
    sign = ""
    if negative := _NEGATIVE.fullmatch(cell):
        sign = "-"
        cell = negative[negative.lastindex or 0]
    unit = _UNIT.search(cell)
    if not unit or not any(map(str.isdigit, cell)):
        return sign + cell, None
    return sign + cell[: unit.start()] + cell[unit.end() :].replace("−", "-"), unit[0].strip()


def without_unit(cells: Mapping[str, int]) -> tuple[dict[str, str], str | None]:
    """Each counted cell as a bare number, and the unit that most of them share.

    A cell with another unit becomes "?". So does one with none, where there is a shared one, unless it is 0.
    """
    parts = {cell: _split(cell) for cell in cells}
    units = Counter[str]()
    for cell, (_, unit) in parts.items():
        if unit:
            units[unit] += cells[cell]
    shared = max(sorted(units), key=units.__getitem__, default=None)
    if shared and units[shared] < 0.8 * (sum(cells.values()) - cells.get("0", 0)):
        shared = None
    return {cell: bare if unit == shared or cell == "0" else "?" for cell, (bare, unit) in parts.items()}, shared
