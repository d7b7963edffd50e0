"""Pick the rows of a table that can be learnt from, and those of one client."""

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.notices import counted, some_of
from frugalfed.core.types import Array
from frugalfed.data.labels import labelled_rows, named_groups, places_among
from frugalfed.data.options import ReadOptions
from frugalfed.io.cells import Cells
from frugalfed.io.table import Table

# The share of rows that may lack a client or a time.
_MOST_BLANK = 0.1


def with_outcomes(table: Table, label: str, options: ReadOptions) -> Table:
    table = labelled_rows(table, label)
    return labelled_rows(table, table.column("event", options.event), "a word on the event") if options.event else table


def _without_blanks(table: Table, blank: Array, role: str, column: str) -> Table:
    """A few blank cells cost their rows. Many suggest merged cells or the wrong column."""
    if not blank.any():
        return table
    first = table.place(int(blank.argmax()))
    if blank.all() or blank.sum() > max(len(table) * _MOST_BLANK, 1):
        raise InputError(
            f"{first} has no {role} in column {column!r} ({counted(int(blank.sum()), 'such row')}). "
            "Fill them in, or remove those rows."
        )
    table.notes.append(f"Left out {counted(int(blank.sum()), 'row')} without a {role}. The first is {first}.")
    return table.only(~blank)


def placed_rows(table: Table, client: str | None, time: str | None, options: ReadOptions) -> Table:
    """The rows that have a client and a time, where the table has those columns."""
    if client:
        words, places = table.distinct(client)
        table = _without_blanks(table, np.array([not word.strip() for word in words])[places], "client", client)
    if time:
        table = _without_blanks(table, np.isnan(Cells(table, options.notation).numbers(time).values), "time", time)
    return table


def held_out(name: str, table: Table, column: str | None) -> tuple[Table, Table]:
    """The other clients' rows, and this one's."""
    if column is None:
        raise SettingError("test_client", "needs `client`, the column that says whose each row is.")
    names, owner = named_groups(table, column)
    if (place := places_among(names, [name])[0]) < 0:
        raise SettingError("test_client", f"cannot be {name!r}. {checks.suggestion(name, names)}")
    if len(names) == 1:
        raise SettingError("test_client", f"is {name!r}, the only client, which leaves nothing to train on.")
    return table.only(owner != place), table.only(owner == place)


def rows_of(name: str, table: Table, column: str) -> Table:
    names, owner = named_groups(table, column)
    if (place := places_among(names, [name])[0]) < 0:
        raise InputError(
            f"No row of {table.source} has this device's name, {name!r}, in {column!r}. It has {some_of(names)}."
        )
    return table.only(owner == place)
