"""A user's table with its cells read and its rows divided, before any encoding is chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.notices import some_of
from frugalfed.core.types import Array
from frugalfed.data.cells import Cells, category_keys, named_groups, positions
from frugalfed.data.dataset import Dataset, owners, set_aside, without_empty
from frugalfed.data.encoding import Parsed, encode, parse_like
from frugalfed.data.labels import Labels, labelled_rows
from frugalfed.data.partitions import DEFAULT_CLIENTS, group_rows, partition_rows
from frugalfed.data.readers.arrays import with_column
from frugalfed.data.readers.sources import read_source
from frugalfed.data.reading import Reading
from frugalfed.data.schema import Schema
from frugalfed.data.table import Table


@dataclass(frozen=True)
class Pooled:
    """How to divide rows that have no client column."""

    clients: int | None
    partition: str | None


class ParsedTable:
    """`whose` is a `Pooled`, or the name of the one client whose rows are wanted."""

    def __init__(self, source: Any, reading: Reading, whose: Pooled | str, seed: int) -> None:
        self.reading = reading
        wanted = [name for name in (reading.label, reading.client, reading.time) if isinstance(name, str)]
        table, label = _role(read_source(source, wanted, reading.sheet), "label", reading.label)
        table, self.client = _role(table, "client", reading.client)
        if label is None:
            raise SettingError(
                "label",
                f"is needed: name the column to predict. {table.source} has {some_of(table.frame.columns, 30)}.",
            )
        time = reading.time and table.column("time", reading.time)
        if label in (self.client, time):
            raise SettingError("label", f"is {label!r}, which is the client or time column too. Name another.")
        if isinstance(whose, str) and self.client:
            table = _rows_of(whose, table, self.client)
        self.table = table = labelled_rows(table, label)
        self.dropped, keep, categorical = (
            {table.column(setting, name) for name in getattr(reading, setting)}
            for setting in ("drop", "keep", "categorical")
        )
        day_first = None if reading.dates is None else reading.dates == "day-first"
        self.cells = cells = Cells(table, reading.decimal, day_first)
        self.task = reading.task or ("classify" if label in categorical else None)
        self.labels = Labels.read(cells, label, self.task)
        self.names, rows = (
            ([whose], [np.arange(table.frame.height)]) if isinstance(whose, str) else self._clients(whose, seed)
        )
        if time:
            moments = self._times(time)
            rows = [own[np.argsort(moments[own], kind="stable")] for own in rows]
        self.rows, self.held = set_aside(self.names, rows, reading.test_share or 0.0, seed)
        unused = {label, self.client, time, table.client, table.label, *self.dropped}
        self.parsed: Parsed = {
            name: (None if name in categorical else cells.numbers(name)) or category_keys(table.frame[name])
            for name in table.frame.columns
            if name not in unused
        }
        self.keep = set(self.parsed) if table.image else keep | categorical

    def conventions(self) -> dict[str, Any]:
        """The part of a schema that says how this table was written."""
        table = self.table
        return {
            "image": table.image,
            "decimal": self.cells.decimal,
            "separator": table.separator,
            "day_first": self.cells.day_first,
            # With the label among an array's columns, later rows may come with or without it.
            "array_width": table.array_width if self.labels.name == table.label else None,
        }

    def _clients(self, pooled: Pooled, seed: int) -> tuple[list[str], list[Array]]:
        table, labels, column = self.table, self.labels, self.client
        if column is None:
            count = min(DEFAULT_CLIENTS, max(table.frame.height // 5, 1)) if pooled.clients is None else pooled.clients
            rows = partition_rows(
                labels.values, count, pooled.partition or "iid", seed, classes=labels.classes is not None
            )
            return without_empty([str(number) for number in range(count)], rows)
        if pooled != Pooled(None, None):
            setting = "partition" if pooled.clients is None else "clients"
            raise SettingError(
                setting, f"divides pooled rows, but these already have their clients, in {column!r}. Leave it out."
            )
        names, owner = named_groups(table.frame[column], keep_words=True)
        if (owner < 0).any():
            raise InputError(
                f"{table.place(int(owner.argmin()))} has no client in column {column!r}. Fill it in, or remove the row."
            )
        return names, group_rows(owner, len(names))

    def _times(self, column: str) -> Array:
        numbers = self.cells.numbers(column, required=True)
        assert numbers is not None
        if (missing := np.isnan(numbers.values)).any():
            place = self.table.place(int(missing.argmax()))
            raise InputError(f"{place} has no time in column {column!r}. Fill it in, or remove the row.")
        return numbers.values

    def dataset(self, schema: Schema, parsed: Parsed, targets: Array, **more: Any) -> Dataset:
        used, aside = np.sort(np.concatenate(self.rows)), np.concatenate(self.held)
        if self.reading.test_share is None:
            tested = self._test_table(schema)
        else:
            tested = encode(schema, parsed, aside), targets[aside], owners(self.held)
        return Dataset(
            features=encode(schema, parsed, used),
            labels=targets[used],
            names=self.names,
            rows=[np.searchsorted(used, own) for own in self.rows],
            test_features=tested[0],
            test_labels=tested[1],
            test_clients=tested[2],
            schema=schema,
            timed=bool(self.reading.time),
            notes=more.pop("notes", []) + self.table.notes,
            **more,
        )

    def _test_table(self, schema: Schema) -> tuple[Array, Array, Array]:
        wanted, notes = [self.labels.name, *(column.name for column in schema.columns)], self.table.notes
        table = read_source(self.reading.test, wanted, self.reading.sheet)
        label = table.label or table.column("label", self.labels.name)
        table = labelled_rows(table, label)
        notes += table.notes
        labels = Labels.read(Cells(table, like=schema), label, "classify" if schema.classes else "regress")
        targets, clients = labels.targets(schema), np.full(table.frame.height, -1)
        if schema.classes and (unseen := int((targets < 0).sum())):
            notes.append(f"{unseen:,} test rows have a label that training never saw; they count as wrong.")
        if own := self.client and table.lookup([self.client])[0]:
            clients = _places(table.frame[own], self.names)
        return encode(schema, parse_like(schema, table), np.arange(table.frame.height)), targets, clients


def _role(table: Table, role: str, given: Any) -> tuple[Table, str | None]:
    if isinstance(given, int) and -table.frame.width <= given < table.frame.width:
        return table, table.frame.columns[given]
    if isinstance(given, str | int):
        return table, table.column(role, given)
    table = table if given is None else with_column(table, role, given)
    return table, getattr(table, role)


def _places(cells: pl.Series, names: Sequence[str]) -> Array:
    known = category_keys(pl.Series(names), keep_words=True).to_list()
    return positions(category_keys(cells, keep_words=True), known)


def _rows_of(name: str, table: Table, column: str) -> Table:
    if not (own := _places(table.frame[column], [name]) == 0).any():
        known = some_of(named_groups(table.frame[column], keep_words=True)[0])
        raise InputError(f"No row of {table.source} has this device's name, {name!r}, in {column!r}. It has {known}.")
    return table.only(own)
