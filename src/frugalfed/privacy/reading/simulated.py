"""A simulation's table under privacy. It is read again, since the exact encoding rests on every row."""

from dataclasses import replace

import numpy as np

from frugalfed.core.notices import warn
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array
from frugalfed.data.dataset import Dataset, owners
from frugalfed.data.holders import Site
from frugalfed.data.labelled import LabelledTable
from frugalfed.data.partitions import group_rows
from frugalfed.data.schema import Schema
from frugalfed.privacy.reading.site import dataset_of
from frugalfed.privacy.reading.table import PrivateTable


class SimulatedSites:
    """The clients of `data`, which came from `labelled`, as the sites of a fleet."""

    def __init__(self, data: Dataset, labelled: LabelledTable) -> None:
        options = replace(labelled.options, client=labelled.client)
        if labelled.labels.name in labelled.categorical:
            options = replace(options, task=options.task or "classify")
        self._data = data
        self._labelled = labelled
        self._site = Site("", None, [*options.keep, *options.categorical])
        self.table = PrivateTable(labelled.table, labelled.labels.name, options, self._site)
        self.names = data.names
        self.rows = labelled.rows
        self._held = labelled.held

    def divide_anew(self, secret: Secret) -> None:
        """By secret coins, so that no row moves another between clients, or between training and testing."""
        table = self.table
        clients = len(self.rows)
        owner = np.zeros(len(table.table), np.int64)
        for rows in (self.rows, self._held):
            owner[np.concatenate(rows)] = owners(rows)
        if self._labelled.divided_at_random:
            owner = (clients * table.coins(secret.child("clients"))).astype(np.int64)
        elif len(np.unique(table.units * clients + owner)) > len(np.unique(table.units)):
            warn("Some groups have rows at several clients. Privacy hides a group's rows at one client only.")
        held = table.test_rows(secret)
        everyone = group_rows(owner, clients)
        self.rows = [table.in_time_order(rows[~held[rows]]) for rows in everyone]
        self._held = [rows[held[rows]] for rows in everyone]

    def dataset(self, schema: Schema) -> Dataset:
        tested = self.table
        test_rows: Array = np.concatenate(self._held)
        test_clients = owners(self._held)
        if other := self._labelled.test_table([column.name for column in schema.columns]):
            table, label = other
            options = self.table.options
            if options.group and not table.lookup([options.group])[0]:
                options = replace(options, group=None)
            tested = PrivateTable(table, label, options, self._site)
            test_rows = np.arange(len(table))
            test_clients = self._data.test_clients
        data = dataset_of(schema, self._data.names, self.table, self.rows, tested, test_rows, test_clients)
        return replace(data, origin=self._data.origin, test_names=self._data.test_names)
