"""The ways that people write a number: decimal marks, grouped thousands, signs and units."""

import polars as pl

from frugalfed.core.types import Array

_UNIT = r"^[$€£¥] ?| ?(?:[%$€£¥]|°?[a-zA-Zµμ°]+(?:/[a-zA-Z]+)?)$"


def _written_with(text: pl.Series, decimal: str) -> pl.Series:
    point, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|\d+)"
    return text.str.contains(rf"^[-+]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?$").fill_null(False)


def is_number(text: pl.Series) -> pl.Series:
    return _written_with(text, ".") | _written_with(text, ",")


def shown_decimal(text: pl.Series) -> str | None:
    """The decimal mark, if some cell can be read in only one way."""
    point, comma = _written_with(text, "."), _written_with(text, ",")
    only_point, only_comma = (point & ~comma).sum(), (comma & ~point).sum()
    return None if only_point == only_comma == 0 else "." if only_point >= only_comma else ","


def bare(text: pl.Series) -> tuple[pl.Series, str | None]:
    """With a plain minus, and without the unit that most cells share. A cell that lacks it is stray, unless it is 0."""
    text = text.str.replace("^[−–]", "-").str.replace(r"^\((.*\d.*)\)$", "-$1").str.replace(r"^([\d., ]+)-$", "-$1")
    text = text.str.replace(r"^-([$€£¥])", "$1-")
    units, zero = text.str.extract(f"({_UNIT})").str.strip_chars(), (text == "0").fill_null(False)
    unit = units.filter(text.str.contains(r"\d")).drop_nulls().mode().sort().first()
    has_it = (units == unit).fill_null(False) if unit else None
    if has_it is None or has_it.sum() < 0.8 * (text.count() - int(zero.sum())):
        return text, None
    return text.str.replace(_UNIT, "").set(~(has_it | zero), "?"), str(unit)


def values(text: pl.Series, decimal: str) -> Array:
    """NaN where a cell is not a number under this mark."""
    digits = text.str.replace_all("[. '’]" if decimal == "," else "[, '’]", "").str.replace(",", ".", literal=True)
    return digits.set(~_written_with(text, decimal), None).cast(pl.Float64, strict=False).to_numpy()
