"""Turn a table's cells into a model's inputs. Training rows, test rows, live rows and rows to predict all come here."""

from typing import Any

import numpy as np

from frugalfed.core import limits
from frugalfed.core.errors import InputError
from frugalfed.core.notices import counted, some_of
from frugalfed.core.types import Array
from frugalfed.data.events import events_in, survival_labels
from frugalfed.data.labels import class_places
from frugalfed.data.private_scaling import bucket
from frugalfed.data.schema import Category, Number, Schema
from frugalfed.data.sparse import SparseRows
from frugalfed.io.cells import Cells, Notation
from frugalfed.io.dates import WORKBOOK_DAY
from frugalfed.io.table import TEXT, Table

# A value this many standard deviations from the training mean gets a note.
_FAR = 20
_CELLS_AT_ONCE = 2**20
_MOST_DENSE_CELLS = 2**24


def notation_of(schema: Schema) -> Notation:
    return Notation(schema.decimal, schema.day_first, schema.separator)


def _standardised(values: Array, mean: Array | float, scale: Array | float) -> Array:
    """Scaled in float64, so that a column near 1.7e9 keeps its small changes. A missing value becomes 0."""
    return np.where(np.isnan(values), 0, ((values - mean) / scale).clip(-1e30, 1e30)).astype(np.float32)


def _as_in_training(column: Number, cells: Cells, name: str) -> Array:
    """A column's numbers, in the training rows' units."""
    values, date, unit = cells.numbers(name)
    table = cells.table
    if date != column.date and not np.isnan(values).all():
        before, now = ("dates", "numbers") if column.date else ("numbers", "dates")
        raise InputError(f"Column {name!r} held {before} in training, but holds {now} in {table.source}.")
    if unit and column.unit and unit != column.unit:
        raise InputError(f"Column {name!r} was in {column.unit} in training, but is in {unit} in {table.source}.")
    if unit and not column.unit:
        fractions = unit == "%" and abs(column.mean) + column.scale <= 1
        table.notes.append(
            f"Column {name!r} had no unit in training, so 1 {unit} counts as {0.01 if fractions else 1}."
        )
        return values / 100 if fractions else values
    if (
        column.unit == "%"
        and not unit
        and table.format.fractions
        and np.nansum(abs(100 * values - column.mean) - abs(values - column.mean)) < 0
    ):
        table.notes.append(f"Column {name!r} was in % in training, so a sheet's 0.01 counts as 1 %.")
        return values * 100
    # Models of release 0.1 may have a sheet's times on the sheet's own day 0.
    return values + WORKBOOK_DAY if date and 0 <= column.mean - WORKBOOK_DAY < 86400 else values


def _check_labels(unfit: Array, table: Table, name: str, wanted: str) -> None:
    if unfit.any():
        row = int(unfit.argmax())
        raise InputError(f"{table.place(row)}: the label {name!r} is {table.columns[name][row]}, and must be {wanted}.")


class Encoder:
    """The converter from a table's cells to a schema's inputs. It finds each column by its name."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.names = [column.name for column in schema.columns]
        self._width = schema.width
        starts = np.array([block.start for _, block in schema.blocks()], np.int64)
        numeric = np.array([isinstance(column, Number) for column in schema.columns], bool)
        self.numbers = [column for column in schema.columns if isinstance(column, Number)]
        # Where each number, and each flag for a missing one, goes among the inputs.
        self.places = starts[numeric]
        self._flagged = np.array([column.flagged for column in self.numbers], bool)
        self._means, self._scales = np.array([(column.mean, column.scale) for column in self.numbers]).reshape(-1, 2).T
        placed = [
            (column, start)
            for column, start in zip(schema.columns, starts.tolist(), strict=True)
            if isinstance(column, Category)
        ]
        # For each column of categories, the input that each category sets.
        self._categories = {
            column.name: {key: start + place for place, key in enumerate(column.categories)} for column, start in placed
        }
        self._all_plain = schema.encoded and not (placed or any(column.date or column.unit for column in self.numbers))
        self._hashed = {column.name: (start, column.buckets) for column, start in placed if column.buckets}

    def found_in(self, table: Table) -> dict[str, str]:
        """The table's name for each of the schema's columns that it has."""
        matches = table.lookup(self.names)
        trained = self.schema.array_width
        given = table.format.array_width
        if trained and given not in (None, trained):
            raise InputError(f"The model was trained on {trained} columns, but {table.source} has {given}.")
        if matches and not any(matches) and table.names == [f"x{index}" for index in range(len(matches))]:
            # An array's columns have no names, so they are taken in order.
            return dict(zip(self.names, table.names, strict=True))
        absent = [
            column.name
            for column, match in zip(self.schema.columns, matches, strict=True)
            if not (match or table.format.sparse or (table.format.ragged and getattr(column, "flagged", True)))
        ]
        if absent:
            raise InputError(
                f"{table.source} lacks the model's column {some_of(absent)}. It has {some_of(table.names)}. "
                "Add the column, with blanks if its values are unknown."
            )
        return {name: match for name, match in zip(self.names, matches, strict=True) if match}

    def _place(self, name: str, key: str) -> int:
        start, buckets = self._hashed.get(name, (0, 0))
        return start + bucket(key, buckets) if buckets else self._categories[name].get(key, -1)

    def _read(self, cells: Cells) -> tuple[list[Array], list[Array]]:
        """The columns of numbers, and the columns of categories. A category is the input that it sets, or -1."""
        table_names = self.found_in(cells.table)
        absent = np.full(len(cells.table), 0 if cells.table.format.sparse else np.nan)
        cells.read_ahead([table_names[column.name] for column in self.numbers if column.name in table_names])
        numbers = [
            _as_in_training(column, cells, table_names[column.name]) if column.name in table_names else absent
            for column in self.numbers
        ]
        if not self.schema.encoded:
            self._check_fit_float32(numbers, cells.table)
        hot = []
        for name in self._categories.keys() & table_names:
            keys, places, *_ = cells.categories(table_names[name])
            hot.append(np.array([*(self._place(name, key) for key in keys), -1])[places])
        return numbers, hot

    def _check_fit_float32(self, numbers: list[Array], table: Table) -> None:
        for column, values in zip(self.numbers, numbers, strict=True):
            unfit = np.isnan(values) | ((abs(values) > 2**24) & (values != values.astype(np.float32)))
            if unfit.any():
                raise InputError(
                    f"{table.place(int(unfit.argmax()))}: column {column.name!r} is missing or too large for "
                    "float32, and with encode=False nothing mends that."
                )

    def inputs(self, cells: Cells, *parts: Array) -> list[Any]:
        """A matrix of float32 for each part's row numbers. A large one that is mostly zeros is `SparseRows`."""
        numbers, hot = self._read(cells)
        return [self._matrix(numbers, hot, rows) for rows in parts]

    def plain_row(self, row: Table) -> Array | None:
        """One row's inputs, if each is a number as Python writes it. It spares a live row the cost of a table."""
        if not self._all_plain:
            return None
        try:
            cells = [row.columns[name].item(0) for name in self.names]
            values = np.array(list(map(float, cells)))
        except (KeyError, TypeError, ValueError):
            return None
        if not (abs(values) < 1e100).all() or any(isinstance(cell, str) and "_" in cell for cell in cells):
            return None
        features = np.zeros(self._width, np.float32)
        features[self.places] = _standardised(values, self._means, self._scales)
        return features

    def _matrix(self, numbers: list[Array], hot: list[Array], rows: Array) -> Array | SparseRows:
        places = np.concatenate([self.places, self.places[self._flagged] + 1])
        sparse = len(rows) * self._width > _MOST_DENSE_CELLS and self._width > 4 * (len(places) + len(hot))
        width = len(places) if sparse else self._width
        limits.check_memory(4.0 * len(rows) * width, f"{len(rows):,} rows of {width:,} inputs", "Use a part of them.")
        dense = np.zeros((len(rows), width), np.float32)
        if numbers:
            size = _CELLS_AT_ONCE // (len(numbers) + 1)
            for start in range(0, len(rows), size):
                part = slice(start, start + size)
                values = np.array([column[rows[part]] for column in numbers]).T
                scaled = _standardised(values, self._means, self._scales)
                flags = np.isnan(values[:, self._flagged])
                dense[part, slice(None) if sparse else places] = np.hstack([scaled, flags])
        set_by_row = np.array([column[rows] for column in hot], np.int64).reshape(len(hot), len(rows)).T
        if not sparse:
            dense[np.nonzero(set_by_row >= 0)[0], set_by_row[set_by_row >= 0]] = 1
            return dense
        from scipy.sparse import csr_array

        inputs = np.hstack([np.broadcast_to(places, dense.shape), set_by_row])
        entries = np.hstack([dense, np.ones(set_by_row.shape, np.float32)])[inputs >= 0]
        return SparseRows(
            csr_array((entries, (np.nonzero(inputs >= 0)[0], inputs[inputs >= 0])), (len(rows), self._width))
        )

    def texts(self, table: Table) -> Array:
        """Each row's text, with a line for each of the schema's text columns."""
        matches = table.lookup(self.schema.text)
        if absent := [name for name, match in zip(self.schema.text, matches, strict=True) if not match]:
            raise InputError(f"{table.source} lacks the model's text column {some_of(absent)}.")
        joined = np.zeros(len(table), TEXT)
        for number, name in enumerate(filter(None, matches)):
            words, places = table.distinct(name)
            separator = "\n" if number else ""
            joined = joined + separator + np.array(words, TEXT)[places]
        return joined

    def targets(self, cells: Cells, name: str) -> Array:
        """The label column `name`, as a `Dataset` holds its labels. An unknown class is -1."""
        if self.schema.classes:
            words, places = cells.table.distinct(name)
            return class_places(self.schema, words)[places].astype(np.float32)
        values = _as_in_training(self.schema.label, cells, name)
        if np.isnan(values).any():
            raise InputError(f"{cells.table.place(int(np.isnan(values).argmax()))} has no number for its label.")
        if self.schema.event:
            _check_labels(values < 0, cells.table, name, "a time from 0 upward")
            return survival_labels(values, events_in(cells.table, self.schema.event, self.schema.positive))
        if self.schema.task == "count":
            _check_labels((values < 0) | (values % 1 != 0), cells.table, name, "a count, a whole number from 0 upward")
        return _standardised(values, self.schema.label.mean, self.schema.label.scale)

    def unseen_categories(self, cells: Cells) -> list[str]:
        """Notes on the categories that training never saw."""
        notes = []
        for name, table_name in self.found_in(cells.table).items():
            trained = self._categories.get(name)
            if trained and (unseen := sorted(cells.categories(table_name).keys - trained.keys())):
                notes.append(
                    f"Column {name!r} has categories that training never saw, which count as missing: "
                    f"{some_of(unseen)}."
                )
        return notes

    def odd_rows(self, cells: Cells) -> list[str]:
        """Notes on rows whose predictions mean little: with no input at all, or one far outside the training rows."""
        numbers, hot = self._read(cells)
        notes = []
        if self.schema.encoded and not self.schema.image:
            notes += self._far_values(numbers, cells.table)
        if not self.schema.text:
            empty = np.all([*map(np.isnan, numbers), *(places < 0 for places in hot)], axis=0)
            if empty.any():
                notes.append(
                    f"{cells.table.place(int(empty.argmax()))} has none of the model's inputs, so its prediction "
                    f"means nothing ({counted(int(empty.sum()), 'such row')})."
                )
        return notes

    def _far_values(self, numbers: list[Array], table: Table) -> list[str]:
        """Notes on the first five columns that have a value far outside the training rows."""
        notes = []
        for column, values in zip(self.numbers, numbers, strict=True):
            far = abs(values - column.mean) > _FAR * column.scale
            if far.any():
                row = int(far.argmax())
                notes.append(
                    f"{table.place(row)}: {values[row]:g} in column {column.name!r} is far "
                    f"outside what training saw ({counted(int(far.sum()), 'such row')})."
                )
                if len(notes) == 5:
                    break
        return notes
