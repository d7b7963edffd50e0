"""A table in which each row is read by itself. How the reading ends depends on the header and the settings alone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.notices import counted, warn
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array
from frugalfed.data.encoder import Encoder
from frugalfed.data.holders import Site
from frugalfed.data.labels import class_places, group_numbers
from frugalfed.data.options import ReadOptions
from frugalfed.data.schema import Number, Schema
from frugalfed.data.summaries import named_like_an_id
from frugalfed.io.cells import Cells
from frugalfed.io.lone_cells import DATE, MISSING, NUMBER, LoneCells, lone_cells
from frugalfed.io.table import Table

# In standard deviations. A slip of the keyboard then stays a finite number.
_FARTHEST = 1e4


class Encoded(NamedTuple):
    """Every row of a table under a schema. A row whose label the schema lacks is not `known`."""

    features: Array
    labels: Array
    texts: Array
    known: Array


class PrivateTable:
    """The rows of one site, or of a whole simulation.

    Args:
        table: The raw rows that have a label.
        label: The label's column.
        options: The settings for reading it.
        site: What its owner allows.
    """

    def __init__(self, table: Table, label: str, options: ReadOptions, site: Site) -> None:
        self.table = table
        self.label = label
        self.options = options
        self.site = site
        self._cells: dict[str, LoneCells] = {}

    def cells(self, name: str) -> LoneCells:
        if name not in self._cells:
            self._cells[name] = lone_cells(self.table, name, self.options.notation)
        return self._cells[name]

    @cached_property
    def inputs(self) -> list[str]:
        """The columns that are offered. An identifier is known by its name alone."""
        table = self.table
        options = self.options
        allowed = table.names
        if self.site.columns is not None:
            allowed = [table.column("columns", name) for name in self.site.columns]
        if self.label not in allowed:
            raise SettingError("columns", f"does not have the label, {self.label!r}. Add it, if the server may use it.")
        roles = [name for name in (options.client, options.time, options.group) if isinstance(name, str)]
        unused = {self.label, table.format.client, table.format.label, *table.lookup([*roles, *options.text])}
        unused |= {table.column("drop", name) for name in options.drop}
        if options.encode:
            unused |= set(filter(named_like_an_id, table.names)) - set(table.lookup(self.site.keep))
        return [name for name in table.names if name in set(allowed) - unused]

    @cached_property
    def categorical(self) -> set[str]:
        named = {self.table.column("categorical", name) for name in self.options.categorical}
        return named | set(self.table.format.categorical)

    @cached_property
    def units(self) -> Array:
        """Each row's group as a number from 0. Without groups, a row is its own."""
        if self.options.group is None:
            return np.arange(len(self.table))
        return group_numbers(self.table, self.table.column("group", self.options.group))

    def shares(self, rows: Array) -> Array:
        """Each of these rows' share of its group, so that a group counts as one however many rows it has."""
        return shares_of(self.units[rows])

    def coins(self, secret: Secret) -> Array:
        """A secret number between 0 and 1 for each row, which the rows of a group share."""
        return secret.uniforms(len(self.table))[self.units]

    def test_rows(self, secret: Secret) -> Array:
        """Marks the rows to set aside. Were they the latest, one row would move another between the two sides."""
        if self.options.test_share and self.options.tests_on_latest:
            warn("Under privacy the test rows are random ones, and not the latest. For later rows, give `test` a file.")
        return self.coins(secret.child("split")) < (self.options.test_share or 0)

    def in_time_order(self, rows: Array) -> Array:
        if not self.options.time:
            return rows
        times = self.cells(self.table.column("time", self.options.time)).values
        return rows[np.argsort(times[rows], kind="stable")]

    def encoded(self, schema: Schema) -> Encoded:
        numbers = [column for column in schema.columns if isinstance(column, Number)]
        names = Encoder(schema).found_in(self.table)
        values = {names[column.name]: self._values(column, names[column.name]) for column in numbers}
        if not schema.encoded:
            values = {name: np.nan_to_num(cells).clip(-(2**24), 2**24) for name, cells in values.items()}
        # The values are plain numbers now, whatever they were written as.
        plain = [
            msgspec.structs.replace(column, date=False, unit=None) if isinstance(column, Number) else column
            for column in schema.columns
        ]
        encoder = Encoder(msgspec.structs.replace(schema, columns=plain))
        table = replace(self.table, columns=self.table.columns | values)
        (features,) = encoder.inputs(Cells(table), np.arange(len(table)))
        features = features[np.arange(len(table))]
        if schema.encoded:
            features = np.nan_to_num(features).clip(-_FARTHEST, _FARTHEST)
        labels, known = self._targets(schema)
        return Encoded(features, labels, encoder.texts(self.table), known)

    def _targets(self, schema: Schema) -> tuple[Array, Array]:
        if schema.classes:
            words, places = self.table.distinct(self.label)
            targets = class_places(schema, words)[places]
            return targets.astype(np.float32), targets >= 0
        values = (self._values(schema.label, self.label) - schema.label.mean) / schema.label.scale
        return np.nan_to_num(values).clip(-_FARTHEST, _FARTHEST).astype(np.float32), ~np.isnan(values)

    def _values(self, column: Number, name: str) -> Array:
        values = self.cells(name).of_kind(DATE if column.date else NUMBER)
        self._warn_of_misreading(name, values)
        return values

    def _warn_of_misreading(self, name: str, values: Array) -> None:
        """For the owner's eyes only. Nothing that leaves the site depends on it."""
        if stray := int(np.sum(np.isnan(values) & (self.cells(name).kinds != MISSING))):
            warn(
                f"Column {name!r} is used as numbers, so {counted(stray, 'cell')} of other kinds count as missing. "
                "If it holds text, name it in `categorical`."
            )
            return
        with suppress(InputError):
            together = Cells(self.table, self.options.notation).numbers(name).values
            if not np.allclose(together, values, equal_nan=True):
                warn(
                    f"Under privacy each cell is read by itself, and {name!r} may be misread. Set `decimal` or `dates`."
                )


def shares_of(units: Array) -> Array:
    _, places, sizes = np.unique(units, return_inverse=True, return_counts=True)
    return 1 / sizes[places]


def warn_of_unknown_labels(known: Sequence[bool] | Array) -> None:
    if unknown := len(known) - int(np.sum(known)):
        warn(f"Left out {counted(unknown, 'row')} whose label the run lacks. Declare all the classes in `labels`.")
