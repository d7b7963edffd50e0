"""A device's table under privacy."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.notices import some_of, warn
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array
from frugalfed.data.dataset import Dataset
from frugalfed.data.holders import Site
from frugalfed.data.labelled import with_role
from frugalfed.data.missing_codes import without_codes
from frugalfed.data.options import ReadOptions
from frugalfed.data.schema import Schema
from frugalfed.data.site_table import SiteTable
from frugalfed.data.summaries import TableSummary
from frugalfed.io.names import is_missing, name_key, plain_name
from frugalfed.io.sources import Wanted, read_source
from frugalfed.io.table import Table
from frugalfed.privacy.reading import agreement
from frugalfed.privacy.reading.table import PrivateTable, warn_of_unknown_labels

# Gives the summary of some rows of a table, and pays for it.
Summarise = Callable[[PrivateTable, Array], TableSummary]


def _where(table: Table, column: str, test: Callable[[str], bool]) -> Table:
    words, places = table.distinct(column)
    return table.only(np.array([test(word) for word in words], bool)[places])


def with_a_label(table: Table, label: str) -> Table:
    return _where(table, label, lambda word: not is_missing(word))


def _own_hints(options: ReadOptions, site: Site) -> Wanted:
    """A name from the server could make any row the header, and its encoding could fail on one row."""
    return Wanted([*site.own.wanted.names, *(site.columns or ())], options.sheet, site.own.encoding)


def _check_columns(options: ReadOptions, site: Site) -> None:
    if site.columns is None:
        return
    own = [*site.columns, site.own.time, *(code.rpartition("=")[0] for code in site.own.missing)]
    allowed = {plain_name(name) for name in own if name}
    named = [options.time, *options.text, *(code.rpartition("=")[0] for code in options.missing)]
    if barred := [name for name in named if name and plain_name(name) not in allowed]:
        raise InputError(f"The run reads the column {some_of(barred)}, which this device does not allow.")


def private_table(source: Any, options: ReadOptions, site: Site) -> PrivateTable:
    """This site's rows that have a label. There may be none, which is no error."""
    _check_columns(options, site)
    table, label = with_role(read_source(source, _own_hints(options, site)), "label", options.label)
    table, client = with_role(table, "client", options.client)
    if label is None:
        raise SettingError(
            "label", f"is needed: name the column to predict. {table.source} has {some_of(table.names)}."
        )
    if client:
        table = _where(table, client, lambda word: name_key(word) == name_key(site.name))
    table = with_a_label(without_codes(table, options.missing, strict=True), label)
    if not len(table):
        warn(f"{table.source} has no labelled row of this device's, which will send only noise.")
    return PrivateTable(table, label, replace(options, client=client), site)


class PrivateSiteTable(SiteTable):
    """Secret coins divide the rows, so that no row moves another between training and testing.

    Args:
        source: The site's table.
        options: The settings for reading it.
        site: What its owner allows.
        secret: The site's, for this run.
        summarise: Gives the summary of the training rows.
    """

    def __init__(self, source: Any, options: ReadOptions, site: Site, secret: Secret, summarise: Summarise) -> None:
        table = private_table(source, options, site)
        self._table = table
        self._summarise = summarise
        # A second table is read now, so that a fault in it shows before anything is spent.
        self._tested = table if options.test_share is not None else private_table(options.test, options, site)
        held = table.test_rows(secret)
        self._rows = table.in_time_order(np.flatnonzero(~held))
        self._test_rows = np.flatnonzero(held) if self._tested is table else np.arange(len(self._tested.table))

    def header(self) -> TableSummary:
        return agreement.header_of(self._table)

    def summary(self) -> TableSummary:
        return self._summarise(self._table, self._rows)

    def dataset(self, schema: Schema) -> Dataset:
        table = self._table
        agreement.check_schema(schema, self.header(), table.options)
        test_clients = np.zeros(len(self._test_rows), np.int64)
        return dataset_of(schema, [table.site.name], table, [self._rows], self._tested, self._test_rows, test_clients)


def dataset_of(
    schema: Schema,
    names: list[str],
    table: PrivateTable,
    rows: list[Array],
    tested: PrivateTable,
    test_rows: Array,
    test_clients: Array,
) -> Dataset:
    """Each client's `rows` of one table, and the `test_rows` of the same or another."""
    encoded = table.encoded(schema)
    test = encoded if tested is table else tested.encoded(schema)
    warn_of_unknown_labels(encoded.known)
    rows = [client_rows[encoded.known[client_rows]] for client_rows in rows]
    used = np.sort(np.concatenate(rows))
    # An unknown class counts as a wrong answer, but a missing number cannot be scored.
    scored = test.known[test_rows] | bool(schema.classes)
    test_rows = test_rows[scored]
    grouped = table.options.group is not None
    return Dataset(
        names=names,
        schema=schema,
        features=encoded.features[used],
        labels=encoded.labels[used],
        texts=encoded.texts[used],
        rows=[np.searchsorted(used, client_rows) for client_rows in rows],
        groups=table.units[used] if grouped else None,
        test_features=test.features[test_rows],
        test_labels=test.labels[test_rows],
        test_texts=test.texts[test_rows],
        test_clients=test_clients[scored],
        test_groups=tested.units[test_rows] if grouped else None,
        timed=bool(table.options.time),
    )
