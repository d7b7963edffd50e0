"""A table to learn from: its label, its clients' rows, their summaries, and the data set under a schema."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.notices import some_of
from frugalfed.core.types import Array
from frugalfed.data.dataset import Dataset, entries_of, owners, without_empty
from frugalfed.data.encoder import Encoder
from frugalfed.data.holders import Pooled, Site, within_rules
from frugalfed.data.labels import Labels, group_coins, group_numbers, named_groups
from frugalfed.data.missing_codes import without_codes
from frugalfed.data.options import ReadOptions
from frugalfed.data.partitions import DEFAULT_CLIENTS, group_rows, partition_rows
from frugalfed.data.schema import Schema
from frugalfed.data.splits import Split, set_aside, set_groups_aside, set_latest_aside
from frugalfed.data.summaries import TableSummary, identifiers, summarise_columns
from frugalfed.data.tested_rows import TestedRows, previous_labels, rows_of_second_table, series_numbers
from frugalfed.data.unnamed_roles import group_warning, time_warning
from frugalfed.data.usable_rows import held_out, placed_rows, rows_of, with_outcomes
from frugalfed.io.arrays import with_column
from frugalfed.io.cells import Categories, Cells, Numbers
from frugalfed.io.sources import read_source
from frugalfed.io.table import Table

# Fewer rows than this cannot show what a column is.
_FEWEST_DOUBTED = 40


class LabelledTable:
    """A table with its label read, and its rows divided among clients and into training and test rows.

    Args:
        table: The raw table.
        options: The settings for reading it.
        whose: A `Pooled` in a simulation, and a `Site` on a device.
        seed: Fixes the split.
        declared: The classes, if the user has named them.
    """

    def __init__(
        self, table: Table, options: ReadOptions, whose: Pooled | Site, seed: int, declared: Sequence[str] = ()
    ) -> None:
        table, label = with_role(table, "label", options.label)
        table, self.client = with_role(table, "client", options.client)
        if label is None:
            raise SettingError(
                "label", f"is needed: name the column to predict. {table.source} has {some_of(table.names, 30)}."
            )
        time = options.time and table.column("time", options.time)
        group = options.group and table.column("group", options.group)
        event = options.event and table.column("event", options.event)
        if label in (self.client, time, group, event):
            raise SettingError(
                "label", f"is {label!r}, which is the client, time, group or event column too. Name another."
            )
        site = whose if isinstance(whose, Site) else None
        if site is None or site.columns is None:
            allowed = set(table.names)
        else:
            allowed = {table.column("columns", name) for name in site.columns}
        if label not in allowed:
            raise SettingError("columns", f"does not have the label, {label!r}. Add it, if the server may use it.")
        if site:
            options = within_rules(options, site, table, allowed)
        if site and self.client:
            table = rows_of(site.name, table, self.client)
        table = with_outcomes(without_codes(table, options.missing, strict=True), label, options)
        table = placed_rows(table, self.client, time, options)
        self._tested: Table | None = None
        if options.test_client is not None and not site:
            table, self._tested = held_out(options.test_client, table, self.client)
        elif site and options.test_client == site.name:
            self._tested = table
        self.options = options
        self.declared = declared
        self.table = table
        self.text = [table.column("text", name) for name in options.text]
        if barred := [
            name for name in self.text if name not in allowed or name == label or name in table.lookup(options.drop)
        ]:
            raise SettingError("text", f"names {barred[0]!r}, which is the label or may not be used.")
        dropped = {table.column("drop", name) for name in options.drop}
        keep = {table.column("keep", name) for name in options.keep}
        categorical = {table.column("categorical", name) for name in options.categorical}
        if options.edition > 1 or not table.format.frame:
            categorical |= set(table.format.categorical)
        self.categorical = categorical
        cells = Cells(table, options.notation)
        self.cells = cells
        self._times = cells.numbers(time).values if time else None
        self._groups = group_numbers(table, group) if group else None
        self.labels = Labels(cells, label, options.task or ("classify" if label in categorical else None))
        self.divided_at_random = isinstance(whose, Pooled) and self.client is None and whose.partition in (None, "iid")
        if isinstance(whose, Site):
            self.names = [whose.name]
            rows: list[Array] = [np.arange(len(table))]
        else:
            self.names, rows = self._clients(whose, seed)
        # Each site's rows. Rows that were only divided up here all come from one site.
        self._series = rows if self.client else [np.arange(len(table))]
        if self._times is not None:
            rows = [client_rows[np.argsort(self._times[client_rows], kind="stable")] for client_rows in rows]
        self.rows, self.held = self._split(rows, group, seed)
        roles = {label, self.client, time, group, event, table.format.client, table.format.label}
        self._dropped = [name for name in table.names if name in dropped - roles]
        unused = {*roles, *dropped, *self.text}
        names = [name for name in table.names if name in allowed and name not in unused]
        cells.read_ahead([name for name in names if name not in categorical])
        self.typed = {name: _typed(cells, name, name in categorical) for name in names}
        whole_rows = table.format.image or not options.encode
        self.keep = set(names) if whole_rows else keep | categorical
        # The columns that a summary describes even if they look like identifiers.
        self._disclosed = self.keep
        if site and not table.format.image:
            self._disclosed = set(filter(None, table.lookup(site.keep)))
        # Training rows that were left out, since the schema lacks their label.
        self.unknown_labels = 0

    def _split(self, rows: list[Array], group: str | None, seed: int) -> Split:
        share = self.options.test_share or 0.0
        if self._times is not None and self.options.tests_on_latest:
            return set_latest_aside(rows, self._times, self._groups, share)
        if self._groups is not None and group:
            return set_groups_aside(rows, self._groups, group_coins(self.table, group, seed) < share)
        return set_aside(self.names, rows, share, seed)

    def _divided(self, pooled: Pooled, seed: int) -> list[Array]:
        """The rows of each made-up client. A group stays at one client."""
        groups = np.arange(len(self.table)) if self._groups is None else self._groups
        firsts = np.unique(groups, return_index=True)[1]
        # Survival compares rows only within a client, so made-up clients would change its model.
        usual = 1 if self.options.event else min(DEFAULT_CLIENTS, max(len(firsts) // 5, 1))
        count = usual if pooled.clients is None else pooled.clients
        has_classes = bool(self.labels.classes)
        parts = partition_rows(self.labels.places[firsts], count, pooled.partition or "iid", seed, classes=has_classes)
        return group_rows(owners(parts)[np.argsort(np.concatenate(parts))][groups], count)

    def _clients(self, pooled: Pooled, seed: int) -> tuple[list[str], list[Array]]:
        if self.client is None:
            rows = self._divided(pooled, seed)
            return without_empty([str(number) for number in range(len(rows))], rows)
        if pooled != Pooled():
            setting = "partition" if pooled.clients is None else "clients"
            raise SettingError(
                setting, f"divides pooled rows, but these already have their clients, in {self.client!r}. Leave it out."
            )
        names, owner = named_groups(self.table, self.client)
        return names, group_rows(owner, len(names))

    def summaries(self) -> Iterator[TableSummary]:
        """Each client's summary of its training rows."""
        form = self.table.format
        min_count = self.options.min_count or 1
        edition = self.options.edition
        longest_series = max(map(len, self.rows if edition == 1 else self._series))
        identifying = identifiers(self.typed, longest_series, edition)
        columns = summarise_columns(self.typed, self.rows, identifying, self._disclosed, min_count)
        for rows, held, inputs in zip(self.rows, self.held, columns, strict=True):
            yield TableSummary(
                rows=len(rows),
                inputs=inputs,
                label=self.labels.summary(rows, len(held), min_count),
                image=form.image,
                # With the label among an array's columns, later rows may come with or without it.
                array_width=form.array_width if self.labels.name == form.label else None,
                notation=self.cells.notation,
            )

    def _sites(self) -> Array:
        """Each row's place among the series."""
        return owners(self._series)[np.argsort(np.concatenate(self._series))]

    def _doubts(self, targets: Array) -> list[str]:
        """Warnings of columns that should have had a role."""
        options = self.options
        if len(self.table) < _FEWEST_DOUBTED or self.table.format.image:
            return []
        columns: dict[str, Numbers | Categories | None] = {**self.typed, **dict.fromkeys(self._dropped)}
        doubts = [] if options.group else group_warning(self.table, columns, targets, self._sites())
        if options.test_share and not (options.time or options.split or options.group):
            doubts += time_warning(columns, self._series)
        return doubts

    def _split_notes(self) -> list[str]:
        options = self.options
        notes = []
        if options.test_share and options.group:
            which = "latest" if options.tests_on_latest else "random"
            notes.append(f"The test rows are those of {which} groups, by {options.group!r}.")
        elif options.test_share and options.time:
            which = "latest rows" if options.tests_on_latest else "random rows, and not its latest"
            notes.append(f"The test rows are each client's {which}, by {options.time!r}.")
        if (
            self._groups is not None
            and len(np.unique(series_numbers(self._sites(), self._groups))) > self._groups.max() + 1
        ):
            notes.append(
                f"Some values of {options.group!r} are at several clients. Estimates count each client's apart."
            )
        return notes

    def dataset(self, schema: Schema, notes: list[str], origin: dict[str, Any] | None = None) -> Dataset:
        if (schema.task, schema.event is None) != (self.options.schema_task, self.options.event is None):
            raise SettingError("task", "is not the same here as in the run. Set it, and `event`, on the server.")
        # A server's schema cannot name another column than the one that this site has agreed to.
        schema = msgspec.structs.replace(schema, event=self.options.event)
        encoder = Encoder(schema)
        targets = encoder.targets(self.cells, self.labels.name)
        rows = self.rows
        if schema.classes:
            rows = [client_rows[targets[client_rows] >= 0] for client_rows in rows]
        used = np.sort(np.concatenate(rows))
        aside = np.concatenate(self.held)
        if not len(used):
            raise InputError(f"No training row of {self.table.source} has one of the run's labels.")
        self.unknown_labels = sum(map(len, self.rows)) - len(used)
        if self.unknown_labels:
            self.table.notes.append(f"Left out {self.unknown_labels:,} rows whose label is not one of the run's.")
        features, held_features = encoder.inputs(self.cells, used, aside)
        texts = encoder.texts(self.table)
        if other := self.test_table(encoder.names):
            table, label = other
            test = rows_of_second_table(table, label, encoder, self.options, self.client, self.names)
            self.table.notes.extend(table.notes)
        else:
            previous = previous_labels(schema, targets, self._times, series_numbers(self._sites(), self._groups))
            test = TestedRows(
                held_features,
                targets[aside],
                owners(self.held),
                texts[aside],
                [],
                entries_of(self._groups, aside),
                entries_of(previous, aside),
            )
        return Dataset(
            features=features,
            labels=targets[used],
            names=self.names,
            rows=[np.searchsorted(used, client_rows) for client_rows in rows],
            test_features=test.features,
            test_labels=test.labels,
            test_clients=test.clients,
            texts=texts[used],
            test_texts=test.texts,
            test_names=test.names,
            groups=entries_of(self._groups, used),
            test_groups=test.groups,
            times=entries_of(self._times, used) if self.options.tests_on_latest else None,
            test_previous=test.previous,
            min_count=self.options.min_count or 1,
            schema=schema,
            timed=bool(self.options.time),
            origin=origin,
            notes=notes + self._split_notes() + self.table.notes,
            doubts=self._doubts(targets),
        )

    def test_table(self, inputs: Sequence[str]) -> tuple[Table, str] | None:
        """The test rows and their label's column, if they are a held-out client's or a second source."""
        if self._tested is None and self.options.test_share is not None:
            return None
        wanted = self.options.wanted._replace(names=[self.labels.name, *inputs])
        table = self._tested or without_codes(read_source(self.options.test, wanted), self.options.missing)
        table = replace(table, notes=[] if self._tested else table.notes)
        label = table.format.label or table.column("label", self.labels.name)
        return with_outcomes(table, label, self.options), label


def _typed(cells: Cells, name: str, categorical: bool) -> Numbers | Categories:
    if categorical:
        return cells.categories(name)
    return cells.numbers_or_text(name) or cells.categories(name)


def with_role(table: Table, role: str, given: Any) -> tuple[Table, str | None]:
    """Find the label or client column from its position or name. If it was given as an array, add it to the table."""
    if isinstance(given, int) and -len(table.columns) <= given < len(table.columns):
        return table, table.names[given]
    if isinstance(given, str | int):
        return table, table.column(role, given)
    table = table if given is None else with_column(table, role, given)
    return table, getattr(table.format, role)
