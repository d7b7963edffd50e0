"""From a user's table to an encoded data set."""

import inspect
import os
import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.notices import log, some_of
from frugalfed.data.data_warnings import odd_columns
from frugalfed.data.dataset import DEFAULT_TEST_SHARE, Dataset
from frugalfed.data.holders import Pooled
from frugalfed.data.labelled import LabelledTable
from frugalfed.data.labels import checked_labels, named_groups, places_among
from frugalfed.data.merging import merge
from frugalfed.data.options import EDITION, ReadOptions
from frugalfed.data.tempering import tempered
from frugalfed.io.sources import read_source

# Among more clients than this, some have a constant column by chance.
_MOST_COMPARED = 100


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
    encoding: str | None = None,
    min_count: int | None = None,
    text: str | Sequence[str] = (),
    encode: bool = True,
    positive: Any = (),
    missing: Any = (),
    test_client: str | None = None,
    group: str | None = None,
    labels: Sequence[Any] = (),
    event: str | None = None,
    split: str | None = None,
) -> Dataset:
    """Read a table as an encoded data set, divided among clients. docs/data.md has the rules.

    Args:
        source: A file, a folder with one file for each client, a frame or arrays.
        label: The column to predict: its name or position, or an array.
        client: The column that says whose row it is, or an array.
        time: The column that orders each client's rows. The latest ones become the test rows.
        test: The share of its rows that each client sets aside, or a second table.
        task: `classify`, `regress`, `count` or `survival`. Left out, the label's values decide between the first two.
        drop: Columns to leave out.
        keep: Columns to use even if they look like identifiers.
        categorical: Columns whose numbers are codes.
        clients: Without a client column, how many clients to divide the rows among (10).
        partition: How to divide them: `iid`, `dirichlet:ALPHA` or `labels:K`.
        decimal: The decimal mark, `.` or `,`, where the file does not show it.
        dates: `day-first` or `month-first`, where the file does not show it.
        sheet: The sheet of a workbook.
        seed: Fixes the split.
        encoding: A text file's encoding, such as `cp1251`. Left out, it is UTF-8, UTF-16 or Windows-1252.
        min_count: Fit the encoding as a fleet does, where a client discloses nothing that fewer of its rows share.
        text: Columns of free text, for a `Pretrained` model to read.
        encode: With False, every column reaches the model as it is, as token ids must.
        positive: The label to detect, or several that count as one. Every other label becomes the other class.
            For survival, the value of `event` that means that it happened.
        missing: Codes that stand for a missing value, by column, as in `{"chol": 0}`.
        test_client: A client that takes no part in training. Its rows are the test rows.
        group: The column that says which rows belong together, such as one patient's. They are never split between
            training and testing, intervals allow for them, and privacy by group hides them together.
        labels: The classes, which are otherwise those in the table. Under privacy, declared ones cost nothing.
        event: For survival, the column that says whether the time in `label` ended with the event.
        split: With `random`, the test rows are random ones in spite of a time column.

    Example:
        data = ff.read_table("patients.csv", label="ill", client="hospital")
    """
    return _read(dict(locals(), edition=EDITION))


def read_stored_table(**arguments: Any) -> Dataset:
    """The table that a run's folder names. A folder that names no edition of the rules had the first."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(read_table).parameters.items()}
    return _read(defaults | {"edition": 1} | arguments)


def read_by_edition(data: Dataset, edition: int) -> Dataset:
    """The data as that edition of the rules reads its table."""
    reading = data.reading
    if reading is None or reading["options"].edition == edition:
        return data
    arguments = {name: reading[name] for name in ("source", "seed", "labels")} | reading["whose"]._asdict()
    return _read(arguments | vars(reading["options"]) | {"edition": edition})


def _read(given: dict[str, Any]) -> Dataset:
    source = given["source"]
    seed = given["seed"]
    declared = checked_labels(given["labels"], "survival" if given["event"] else given["task"])
    given |= {"labels": declared, "task": "classify" if declared else given["task"]}
    options = ReadOptions(**{field.name: given[field.name] for field in fields(ReadOptions)})
    checks.whole("seed", seed, 0)
    origin = _origin(given | vars(options))
    reading = {
        "source": origin["source"] if origin else source,
        "options": options,
        "whose": Pooled(given["clients"], given["partition"]),
        "seed": seed,
        "labels": declared,
    }
    labelled = _labelled(reading | {"source": source})
    compare_clients = labelled.client and len(labelled.names) <= _MOST_COMPARED
    summaries = list(labelled.summaries()) if compare_clients else []
    schema, notes = merge(summaries or labelled.summaries(), options, labelled.table.source, declared or None)
    classes = labelled.labels.classes
    if options.event:
        classes = named_groups(labelled.table, labelled.table.column("event", options.event))[0]
    for name in options.positive:
        if places_among(classes, [name])[0] < 0:
            raise SettingError("positive", f"names {name!r}. {checks.suggestion(name, classes)}")
    if labelled.client:
        clients_note = f"Clients, by {labelled.client!r}: {some_of(labelled.names)}."
    elif len(labelled.names) == 1:
        clients_note = "No client column, so all the rows are at one client."
    else:
        clients_note = "No client column, so the rows were divided at random."
    # The note on the classes, if there is one, stays first.
    notes.insert(1 if schema.classes else 0, clients_note)
    if schema.classes and (lone := labelled.labels.lone_classes()):
        notes.append(f"Hardly any row has the label {some_of(lone)}. Check its spelling.")
    data = labelled.dataset(schema, notes, origin)
    log.info("%s", data.describe())
    odd = odd_columns(dict(zip(labelled.names, summaries, strict=False)))
    return replace(data, doubts=data.doubts + odd, reading=reading)


def _labelled(reading: dict[str, Any]) -> LabelledTable:
    options = reading["options"]
    table = read_source(reading["source"], options.wanted)
    return LabelledTable(table, options, reading["whose"], reading["seed"], reading["labels"])


def read_again(data: Dataset) -> LabelledTable | None:
    """The raw table behind a data set, or None if it has none, or if either has changed since."""
    if data.reading is None:
        return None
    try:
        # What there was to say of the table was said when it was first read.
        with warnings.catch_warnings(action="ignore"):
            labelled = _labelled(data.reading)
            return labelled if labelled.dataset(data.schema, []).fingerprint() == data.fingerprint() else None
    except InputError:
        return None


def with_tempered_schema(data: Dataset, liars: int) -> Dataset:
    """The data under a schema that so many lying clients cannot spoil. Where none stands out, it is `data` itself."""
    labelled = read_again(data)
    if labelled is None:
        return data
    summaries = tempered(list(labelled.summaries()), liars)
    schema, notes = merge(summaries, labelled.options, labelled.table.source, labelled.declared or None)
    if schema == data.schema:
        return data
    notes.append("A few clients' figures were far from the others', and did not count toward the scaling.")
    return replace(labelled.dataset(schema, notes, data.origin), doubts=data.doubts)


def _origin(arguments: dict[str, Any]) -> dict[str, Any] | None:
    """The call, with whole paths, if everything in it can be written down."""
    for name in ("source", "test"):
        if isinstance(arguments[name], str | os.PathLike):
            arguments[name] = str(Path(arguments[name]).resolve())
    plain = all(isinstance(arguments[name], str | int | float | None) for name in ("source", "test", "label", "client"))
    return {"type": "read_table", **arguments} if plain else None
