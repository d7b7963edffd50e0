"""Turn a table into a model's inputs under a fitted schema."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from frugalfed.core import limits
from frugalfed.core.errors import InputError
from frugalfed.core.notices import counted, some_of
from frugalfed.core.types import Array
from frugalfed.data.cells import Cells, Numbers, category_keys, positions
from frugalfed.data.schema import Category, Number, Schema
from frugalfed.data.table import Table

# In standard deviations.
_FAR = 20
Parsed = Mapping[str, Numbers | pl.Series]


def parse_like(schema: Schema, table: Table) -> Parsed:
    """Read a further table's columns, found by name, as the kinds that the schema says."""
    names = [column.name for column in schema.columns]
    found = table.lookup(names)
    if schema.array_width and table.array_width not in (None, schema.array_width):
        raise InputError(
            f"The model was trained on {schema.array_width} columns, but {table.source} has {table.array_width}."
        )
    if not any(found) and table.frame.columns == [f"x{index}" for index in range(len(names))]:
        found = list(table.frame.columns)
    if not table.sparse and (absent := [name for name, own in zip(names, found, strict=True) if own is None]):
        raise InputError(
            f"{table.source} lacks the model's column {some_of(absent)}. It has {some_of(table.frame.columns)}. "
            "Add the column, with blanks if its values are unknown."
        )
    cells = Cells(table, like=schema)
    parsed: dict[str, Numbers | pl.Series] = {}
    for column, own in zip(schema.columns, found, strict=True):
        if own is None:
            parsed[column.name] = Numbers(np.zeros(table.frame.height))
        elif isinstance(column, Category):
            parsed[column.name] = category_keys(table.frame[own])
        else:
            numbers = cells.numbers(own, required=True)
            assert numbers is not None
            if numbers.date != column.date and not np.isnan(numbers.values).all():
                kinds = ("dates", "numbers") if column.date else ("numbers", "dates")
                raise InputError(f"Column {own!r} held {kinds[0]} in training, but holds {kinds[1]} in {table.source}.")
            if column.unit and numbers.unit not in (None, column.unit):
                raise InputError(
                    f"Column {own!r} was in {column.unit} in training, but is in {numbers.unit} in {table.source}."
                )
            parsed[column.name] = numbers
    return parsed


def encode(schema: Schema, parsed: Parsed, rows: Array) -> Array:
    limits.check_memory(
        8.0 * len(rows) * schema.width,
        f"{len(rows):,} rows of {schema.width:,} inputs",
        "Name the columns with the most categories in `drop`.",
    )
    # Filled a column at a time, which in a matrix of rows would touch every cache line each time.
    inputs, start = np.zeros((schema.width, len(rows)), np.float32), 0
    for column in schema.columns:
        cells = parsed[column.name]
        if isinstance(column, Number):
            assert isinstance(cells, Numbers)
            inputs[start] = column.scaled(cells.values[rows])
            if column.flagged:
                inputs[start + 1] = np.isnan(cells.values[rows])
        else:
            assert isinstance(cells, pl.Series)
            places = positions(cells, column.categories)[rows]
            inputs[start + places[places >= 0], np.flatnonzero(places >= 0)] = 1
        start += column.width
    return np.ascontiguousarray(inputs.T)


def odd_rows(schema: Schema, parsed: Parsed, table: Table) -> list[str]:
    """Notes on rows whose predictions mean little: with no input at all, or with one far outside the training rows."""
    notes: list[str] = []
    empty = np.ones(table.frame.height, bool)
    for column in schema.columns:
        cells = parsed[column.name]
        if isinstance(column, Number) and isinstance(cells, Numbers):
            empty &= np.isnan(cells.values)
            if not schema.image and (far := np.abs(column.scaled(cells.values)) > _FAR).any() and len(notes) < 5:
                notes.append(
                    f"{table.place(row := int(far.argmax()))}: {cells.values[row]:g} in column {column.name!r} is far "
                    f"outside what training saw ({counted(int(far.sum()), 'such row')})."
                )
        elif isinstance(cells, pl.Series):
            empty &= cells.is_null().to_numpy()
    if empty.any():
        notes.append(
            f"{table.place(int(empty.argmax()))} has none of the model's inputs, so its prediction means nothing "
            f"({counted(int(empty.sum()), 'such row')})."
        )
    return notes


def unseen_categories(schema: Schema, parsed: Parsed) -> list[str]:
    notes = []
    for column in schema.columns:
        if isinstance(column, Category) and isinstance(cells := parsed[column.name], pl.Series):
            unseen = cells.filter(cells.is_not_null() & ~cells.is_in(column.categories))
            if len(unseen):
                values = some_of(unseen.unique(maintain_order=True).to_list())
                notes.append(
                    f"Column {column.name!r} has categories that training never saw, which count as missing: {values}."
                )
    return notes
