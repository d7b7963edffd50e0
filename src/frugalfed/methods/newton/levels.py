"""A table's levels: the sets of rows, such as a category's, that a coefficient may rest on alone."""

from typing import NamedTuple

import numpy as np

from frugalfed.core.types import Array
from frugalfed.data.schema import Number, Schema
from frugalfed.models.explaining import category_terms, missing_term


class Level(NamedTuple):
    """A level's name, which is that of its term if it has one, and its column."""

    name: str
    column: str


def levels_of(schema: Schema) -> list[Level]:
    """A column has its categories and its blanks. For a number, the categories are 0 and 1, if it has no others."""
    levels = []
    for column in schema.columns:
        names = [f"{column.name}=0", f"{column.name}=1"] if isinstance(column, Number) else category_terms(column)
        levels += [Level(name, column.name) for name in (*names, missing_term(column))]
    return levels


def level_rows(schema: Schema, features: Array) -> tuple[Array, Array]:
    """For each of `levels_of`: a column that marks its rows, and whether these rows show that it is no level."""
    marks = []
    is_no_level = []
    for column, block in schema.blocks():
        inputs = features[:, block]
        if isinstance(column, Number):
            blank = inputs[:, 1:].sum(axis=1) > 0
            values = inputs[:, 0] * column.scale + column.mean
            zero_or_one = np.column_stack([abs(values - level) < 1e-5 for level in (0, 1)]) & ~blank[:, None]
            has_others = not (blank | zero_or_one.any(axis=1)).all()
            marks += [zero_or_one & (not has_others), blank]
            is_no_level += [has_others, has_others, False]
        else:
            marks += [inputs != 0, ~inputs.any(axis=1)]
            is_no_level += [False] * (column.width + 1)
    return np.column_stack(marks), np.array(is_no_level)
