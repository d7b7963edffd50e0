"""From a user's table to an encoded data set."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.notices import log, some_of
from frugalfed.core.types import Array
from frugalfed.data.cells import Cells, Numbers, category_keys, named_groups, positions
from frugalfed.data.dataset import DEFAULT_TEST_SHARE, Dataset, check_test_share, owners, set_aside, without_empty
from frugalfed.data.encoding import Parsed, encode, parse_like
from frugalfed.data.fitting import LeftOut, fit_category, fit_numbers
from frugalfed.data.labels import Labels, labelled_rows
from frugalfed.data.partitions import DEFAULT_CLIENTS, group_rows, partition_rows
from frugalfed.data.readers.arrays import with_column
from frugalfed.data.readers.sources import read_source
from frugalfed.data.schema import Category, Number, Schema
from frugalfed.data.table import Table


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
    arguments = dict(locals())
    for setting, value, known in (
        ("task", task, ("classify", "regress")),
        ("decimal", decimal, ".,"),
        ("dates", dates, ("day-first", "month-first")),
    ):
        if value is not None:
            checks.one_of(setting, value, known)
    checks.whole("seed", seed, 0)
    test = DEFAULT_TEST_SHARE if test is None else test
    share = float(test) if isinstance(test, int | float | np.number) else None
    check_test_share(share)

    table = read_source(source, [name for name in (label, client, time) if isinstance(name, str)], sheet)
    table, label = _role(table, "label", label)
    table, client = _role(table, "client", client)
    if label is None:
        raise SettingError(
            "label", f"is needed: name the column to predict. {table.source} has {some_of(table.frame.columns, 30)}."
        )
    time = time and table.column("time", time)
    if label in (client, time):
        raise SettingError("label", f"is {label!r}, which is the client or time column too. Name another.")
    table = labelled_rows(table, label)
    named = {
        setting: {table.column(setting, name) for name in _listed(names)}
        for setting, names in (("drop", drop), ("keep", keep), ("categorical", categorical))
    }
    cells = Cells(table, decimal, None if dates is None else dates == "day-first")
    labels = Labels.read(cells, label, task or ("classify" if label in named["categorical"] else None))
    names, rows = _clients(table, client, labels, clients, partition, seed)
    if time:
        moments = _times(cells, time)
        rows = [own[np.argsort(moments[own], kind="stable")] for own in rows]
    rows, held = set_aside(names, rows, share or 0.0, seed)

    roles = {label, client, time, table.client, table.label}
    inputs = [name for name in table.frame.columns if name not in roles and name not in named["drop"]]
    parsed = _parse(cells, inputs, named["categorical"])
    columns, left_out = _fit(table, parsed, rows, set(inputs) if table.image else named["keep"] | named["categorical"])
    label_column, classes = labels.fit(rows)
    schema = Schema(
        columns=columns,
        label=label_column,
        classes=classes,
        image=table.image,
        decimal=cells.decimal,
        separator=table.separator,
        # With the label among an array's columns, later rows may come with or without it.
        array_width=table.array_width if label == table.label else None,
        day_first=cells.day_first,
    )

    if lone := labels.lone_classes():
        table.notes.append(f"Only one row has the label {some_of(lone)}. Check its spelling.")

    used, aside = np.sort(np.concatenate(rows)), np.concatenate(held)
    if share is None:
        tested = _test_table(test, schema, names, client, sheet, table.notes)
    else:
        tested = encode(schema, parsed, aside), labels.targets(schema)[aside], owners(held)
    data = Dataset(
        features=encode(schema, parsed, used),
        labels=labels.targets(schema)[used],
        names=names,
        rows=[np.searchsorted(used, own) for own in rows],
        test_features=tested[0],
        test_labels=tested[1],
        test_clients=tested[2],
        schema=schema,
        timed=bool(time),
        origin=_origin(arguments),
        notes=_understood(
            schema, names, client, left_out + [LeftOut(name, "dropped") for name in sorted(named["drop"])]
        )
        + table.notes,
    )
    log.info("%s", data.describe())
    return data


def _listed(names: Any) -> list[str]:
    return [] if names is None else [str(name) for name in ([names] if np.isscalar(names) else names)]


def _role(table: Table, role: str, given: Any) -> tuple[Table, str | None]:
    if isinstance(given, int) and -table.frame.width <= given < table.frame.width:
        return table, table.frame.columns[given]
    if isinstance(given, str | int):
        return table, table.column(role, given)
    table = table if given is None else with_column(table, role, given)
    return table, getattr(table, role)


def _clients(
    table: Table, column: str | None, labels: Labels, clients: int | None, partition: str | None, seed: int
) -> tuple[list[str], list[Array]]:
    if column is None:
        count = min(DEFAULT_CLIENTS, max(table.frame.height // 5, 1)) if clients is None else clients
        rows = partition_rows(labels.values, count, partition or "iid", seed, classes=labels.classes is not None)
        return without_empty([str(number) for number in range(count)], rows)
    if clients is not None or partition is not None:
        setting = "partition" if clients is None else "clients"
        raise SettingError(
            setting, f"divides pooled rows, but these already have their clients, in {column!r}. Leave it out."
        )
    names, owner = named_groups(table.frame[column], keep_words=True)
    if (owner < 0).any():
        raise InputError(
            f"{table.place(int(owner.argmin()))} has no client in column {column!r}. Fill it in, or remove the row."
        )
    return names, group_rows(owner, len(names))


def _times(cells: Cells, column: str) -> Array:
    numbers = cells.numbers(column, required=True)
    assert numbers is not None
    if (missing := np.isnan(numbers.values)).any():
        raise InputError(
            f"{cells.table.place(int(missing.argmax()))} has no time in column {column!r}. Fill it in, or remove the "
            "row."
        )
    return numbers.values


def _parse(cells: Cells, names: list[str], categorical: set[str]) -> Parsed:
    return {
        name: (None if name in categorical else cells.numbers(name)) or category_keys(cells.table.frame[name])
        for name in names
    }


def _fit(
    table: Table, parsed: Parsed, rows: list[Array], keep: set[str]
) -> tuple[list[Number | Category], list[LeftOut]]:
    numbers = fit_numbers({name: cells for name, cells in parsed.items() if isinstance(cells, Numbers)}, rows, keep)
    fitted = [
        fit_category(name, cells, rows, name in keep) if isinstance(cells, pl.Series) else numbers[name]
        for name, cells in parsed.items()
    ]
    columns = [column for column in fitted if not isinstance(column, LeftOut)]
    left_out = [column for column in fitted if isinstance(column, LeftOut)]
    if not columns:
        reasons = "".join(f" {column.name!r} is {column.reason}." for column in left_out[:10])
        raise InputError(f"{table.source} has no column to learn from.{reasons}")
    if table.image:
        # One scale for all pixels keeps the image's shape, and keeps a rarely lit pixel small.
        pixels = [column for column in columns if isinstance(column, Number)]
        scale = float(np.median([pixel.scale for pixel in pixels]))
        return [Number(pixel.name, pixel.mean, scale) for pixel in pixels], left_out
    return columns, left_out


def _test_table(
    source: Any, schema: Schema, names: list[str], client: str | None, sheet: str | None, notes: list[str]
) -> tuple[Array, Array, Array]:
    table = read_source(source, [schema.label.name, *(column.name for column in schema.columns)], sheet)
    label = table.label or table.column("label", schema.label.name)
    table = labelled_rows(table, label)
    notes += table.notes
    labels = Labels.read(Cells(table, like=schema), label, "classify" if schema.classes else "regress")
    targets, clients = labels.targets(schema), np.full(table.frame.height, -1)
    if schema.classes and (unseen := int((targets < 0).sum())):
        notes.append(f"{unseen:,} test rows have a label that training never saw; they count as wrong.")
    if own := client and table.lookup([client])[0]:
        known = category_keys(pl.Series(names), keep_words=True).to_list()
        clients = positions(category_keys(table.frame[own], keep_words=True), known)
    return encode(schema, parse_like(schema, table), np.arange(table.frame.height)), targets, clients


def _understood(schema: Schema, names: list[str], client: str | None, left_out: list[LeftOut]) -> list[str]:
    lines = [f"Classes: {some_of(schema.classes, 12)}."] if schema.classes else []
    lines.append(
        f"Clients, by {client!r}: {some_of(names)}."
        if client
        else "No client column, so the rows were divided at random."
    )
    groups: dict[str, list[str]] = {}
    for column in schema.columns:
        kind = "categories" if isinstance(column, Category) else "dates" if column.date else "numbers"
        groups.setdefault(f"Used as {kind}", []).append(column.name)
        if isinstance(column, Number) and column.flagged:
            groups.setdefault("With missing values, which are marked and set to the mean", []).append(column.name)
    for unused in left_out:
        groups.setdefault(f"Left out as {unused.reason}", []).append(unused.name)
    return lines + [
        f"{title}: {some_of(members, 100 if 'Left' in title else 20)}." for title, members in groups.items()
    ]


def _origin(arguments: dict[str, Any]) -> dict[str, Any] | None:
    """The call, with whole paths, if everything in it can be written down."""
    for name in ("source", "test"):
        if isinstance(arguments[name], str | os.PathLike):
            arguments[name] = str(Path(arguments[name]).resolve())
    for name in ("drop", "keep", "categorical"):
        arguments[name] = _listed(arguments[name])
    plain = all(isinstance(arguments[name], str | int | float | None) for name in ("source", "test", "label", "client"))
    return {"type": "read_table", **arguments} if plain else None
