"""From a user's table to an encoded data set."""

import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from frugalfed.core import checks
from frugalfed.core.notices import log, some_of
from frugalfed.data.dataset import DEFAULT_TEST_SHARE, Dataset
from frugalfed.data.parsing import ParsedTable, Pooled
from frugalfed.data.reading import Reading
from frugalfed.data.schema import Schema
from frugalfed.data.summaries import LeftOut, fit_columns, understood
from frugalfed.data.summarising import summarise


def read_table(
    source: Any,
    label: Any = None,
    client: Any = None,
    *,
    time: str | None = None,
    test: Any = DEFAULT_TEST_SHARE,
    task: str | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    categorical: Sequence[str] = (),
    clients: int | None = None,
    partition: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    sheet: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Read a file, a folder with a file a client, a frame or arrays. docs/data.md has the rules.

    `label` and `client` are column names, or arrays. Without a client column, rows are divided among
    `clients` by `partition`. `test` is the share that each client sets aside, or a second table.
    `keep` names columns to use even if they look like identifiers.
    """
    given = dict(locals())
    reading = Reading(**{field.name: given[field.name] for field in fields(Reading)})
    checks.whole("seed", seed, 0)
    read = ParsedTable(source, reading, Pooled(clients, partition), seed)
    table, told = read.table, summarise(read.parsed, read.rows, read.keep)
    columns, left_out = fit_columns(told, sum(map(len, read.rows)), read.keep, table.source, image=bool(table.image))
    label_column, classes = read.labels.fit(read.rows)
    schema = Schema(columns=columns, label=label_column, classes=classes, **read.conventions())
    if lone := read.labels.lone_classes():
        table.notes.append(f"Hardly any row has the label {some_of(lone)}. Check its spelling.")
    whose = (
        f"Clients, by {read.client!r}: {some_of(read.names)}."
        if read.client
        else "No client column, so the rows were divided at random."
    )
    notes = understood(schema, whose, left_out + [LeftOut(name, "dropped") for name in sorted(read.dropped)])
    data = read.dataset(
        schema, read.parsed, read.labels.targets(schema), notes=notes, origin=_origin(given | vars(reading))
    )
    log.info("%s", data.describe())
    return data


def _origin(arguments: dict[str, Any]) -> dict[str, Any] | None:
    """The call, with whole paths, if everything in it can be written down."""
    for name in ("source", "test"):
        if isinstance(arguments[name], str | os.PathLike):
            arguments[name] = str(Path(arguments[name]).resolve())
    plain = all(isinstance(arguments[name], str | int | float | None) for name in ("source", "test", "label", "client"))
    return {"type": "read_table", **arguments} if plain else None
