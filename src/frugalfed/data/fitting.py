"""Decide how each column is encoded, from what each client tells of its own training rows."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from frugalfed.core import limits
from frugalfed.core.errors import InputError
from frugalfed.core.types import Array
from frugalfed.data.cells import Numbers
from frugalfed.data.dataset import owners
from frugalfed.data.schema import Category, Moments, Number
from frugalfed.data.table import natural_order, plain_name

_ID_NAME = re.compile(
    r"(^|[ .-])(id|uuid|guid|mrn|ssn)$|^(id .*|index|idx|row( ?(no|num|number))?|no\.?|nr|#|unnamed.*|index level \d)$"
)
# Fewer values than this cannot show that a column identifies its rows.
_ENOUGH = 20
_COLUMNS_AT_ONCE = 64


@dataclass(frozen=True)
class LeftOut:
    name: str
    reason: str


def _named_like_an_id(name: str) -> bool:
    return bool(_ID_NAME.search(plain_name(re.sub(r"(?<=[a-z])(?=I[dD]$)", " ", name))))


def _identifier(name: str, values: Array, largest_client: int) -> str | None:
    """This looks at test rows too, since setting them aside leaves gaps in a count. No value is learnt from them."""
    if len(values) < 3 or not np.array_equal(values[:50], np.round(values[:50])):
        return None
    if _named_like_an_id(name) and len(np.unique(values)) > min(_ENOUGH, 0.9 * len(values)):
        return "an identifier"
    # Rows without a label leave a few gaps.
    counting = np.mean(np.diff(values) == 1) > 0.9 and len(np.unique(values)) > 0.9 * largest_client
    return "a row number" if counting and len(values) >= _ENOUGH else None


def fit_numbers(columns: dict[str, Numbers], rows: list[Array], keep: Collection[str]) -> dict[str, Number | LeftOut]:
    names, total = list(columns), sum(map(len, rows))
    fitted: dict[str, Number | LeftOut] = {}
    for start in range(0, len(names), _COLUMNS_AT_ONCE):
        group = names[start : start + _COLUMNS_AT_ONCE]
        matrix = np.column_stack([columns[name].values for name in group])
        moments = Moments.merged(Moments.of(matrix[own]) for own in rows)
        for name, count, mean, spread in zip(group, moments.count, moments.mean, moments.deviation, strict=True):
            if name in keep:
                reason = None
            elif not count or (spread == 0 and count == total):
                reason = "constant" if count else "empty"
            else:
                reason = None if columns[name].date else _identifier(name, columns[name].values, max(map(len, rows)))
            number = Number(
                name, float(mean), float(spread) or 1.0, bool(count < total), columns[name].date, columns[name].unit
            )
            fitted[name] = LeftOut(name, reason) if reason else number
    return fitted


def fit_category(name: str, keys: pl.Series, rows: list[Array], keep: bool) -> Category | LeftOut:
    cells = pl.DataFrame({"client": owners(rows), "key": keys.gather(np.concatenate(rows))}).drop_nulls()
    if not cells.height:
        return LeftOut(name, "empty")
    # A client whose values are nearly all different withholds them: they would name its rows.
    size, distinct = pl.len().over("client"), pl.col("key").n_unique().over("client")
    told = cells if keep else cells.filter((size < _ENOUGH) | (distinct <= 0.9 * size))
    categories = sorted(told["key"].unique(), key=natural_order)
    if not keep:
        many = len(categories) > (_ENOUGH if _named_like_an_id(name) else max(_ENOUGH, told.height / 2))
        if many or told.height < cells.height / 2 or len(categories) == told.height > 5:
            return LeftOut(name, "an identifier or free text")
        if len(categories) == 1 and cells.height == sum(map(len, rows)):
            return LeftOut(name, "constant")
    if len(categories) > limits.MAX_CATEGORIES:
        raise InputError(
            f"Column {name!r} has {len(categories):,} categories, and the limit is {limits.MAX_CATEGORIES:,}. "
            "Group them, or name the column in `drop`."
        )
    return Category(name, categories)
