"""The rows that a model is tested on, as a `Dataset` holds them."""

from typing import NamedTuple

import numpy as np

from frugalfed.core.types import Array
from frugalfed.data.encoder import Encoder, notation_of
from frugalfed.data.labels import group_numbers, named_groups, places_among
from frugalfed.data.options import ReadOptions
from frugalfed.data.schema import Schema
from frugalfed.data.splits import previous_rows
from frugalfed.io.cells import Cells
from frugalfed.io.table import Table


class TestedRows(NamedTuple):
    """The test rows of a `Dataset`. `names` has the clients that have no training rows."""

    features: Array
    labels: Array
    clients: Array
    texts: Array
    names: list[str]
    groups: Array | None
    previous: Array | None


def series_numbers(sites: Array, groups: Array | None) -> Array:
    """A number for each row, which the rows of one site, or of one group at one site, share."""
    return sites if groups is None else sites * len(groups) + groups


def previous_labels(schema: Schema, targets: Array, times: Array | None, series: Array) -> Array | None:
    """For a number, the label before each row's in its series. The first row of a series gets the mean, which is 0."""
    if times is None or schema.classes or schema.event:
        return None
    return np.append(targets, np.float32(0))[previous_rows(series, times)]


def rows_of_second_table(
    table: Table, label: str, encoder: Encoder, options: ReadOptions, client: str | None, trained: list[str]
) -> TestedRows:
    """`client` is the training table's client column, and `trained` has the clients that it named."""
    cells = Cells(table, options.notation, notation_of(encoder.schema))
    clients = np.full(len(table), -1)
    (features,) = encoder.inputs(cells, np.arange(len(table)))
    targets = encoder.targets(cells, label)
    if encoder.schema.classes and (unseen := int((targets < 0).sum())):
        table.notes.append(f"{unseen:,} test rows have a label that training never saw; they count as wrong.")
    new_names = []
    if client and (column := table.lookup([client])[0]):
        names, places = named_groups(table, column)
        new_names = [name for name, place in zip(names, places_among(trained, names), strict=True) if place < 0]
        clients = np.append(places_among(trained + new_names, names), -1)[places]
    # A second table may lack these columns.
    group, time = (name and table.lookup([name])[0] for name in (options.group, options.time))
    groups = group_numbers(table, group) if group else None
    times = cells.numbers(time).values if time and not encoder.schema.classes else None
    previous = previous_labels(encoder.schema, targets, times, series_numbers(clients + 1, groups))
    return TestedRows(features, targets, clients, encoder.texts(table), new_names, groups, previous)
