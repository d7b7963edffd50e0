"""Joining under differential privacy: a device tells its columns' names and kinds, its classes, and a histogram."""

from collections.abc import Sequence

import numpy as np

from frugalfed.aggregation.accounting import Account
from frugalfed.core.errors import InputError
from frugalfed.core.secrets import Secret
from frugalfed.data.labelled import LabelledTable
from frugalfed.data.labels import two_classes
from frugalfed.data.private_scaling import BINS, numbers_of
from frugalfed.data.schema import Category, Number, Schema
from frugalfed.data.summaries import Column, ColumnSummaries, LabelSummary, TableSummary
from frugalfed.fleet.remote import RemoteLearning
from frugalfed.io.cells import Numbers
from frugalfed.io.names import commonest_spellings, plain_name
from frugalfed.runtime.privacy import own_histogram, pooled_schema


def private_summary(
    table: LabelledTable, exact: TableSummary, account: Account, secret: Secret, declared: bool
) -> TableSummary:
    """Every count in it is 1. Where the server has `declared` the classes, their names are not told either."""
    columns, label, (rows,) = [own for own in exact.inputs.columns if not own.withheld], exact.label, table.rows
    numbers = {own.name: cells.values[rows] for own in columns if isinstance(cells := table.typed[own.name], Numbers)}
    if label.classes is None and table.labels.numbers:
        numbers[label.column.name] = table.labels.numbers.values[rows]
    counts = own_histogram(
        account, list(numbers.values()), secret.child(*numbers, *numbers.values()), table.options.min_count or 1
    )
    classes = None if label.classes is None else dict.fromkeys(() if declared else label.classes, 1)
    return TableSummary(
        rows=1,
        inputs=ColumnSummaries(columns, [1] * len(columns), [0] * len(columns), [0] * len(columns)),
        label=LabelSummary(label.column, classes, moments=(0, 0, 0) if classes is None else None),
        image=exact.image,
        array_width=exact.array_width,
        notation=exact.notation,
        live=exact.live,
        histogram={plain_name(name): own for name, own in zip(numbers, counts.tolist(), strict=True)},
    )


def _number(column: Column) -> Number:
    return Number(column.name, date=column.kind == "dates", unit=column.unit)


def private_merge(told: Sequence[TableSummary], learning: RemoteLearning, account: Account, secret: Secret) -> Schema:
    first, labels = told[0], learning.labels
    names = commonest_spellings(dict.fromkeys(labels or [name for own in told for name in own.label.classes or ()], 1))
    if first.label.classes is not None and len(names) < 2:
        raise InputError("The devices have told fewer than two classes. Declare them all with `labels`.")
    columns = [Category(own.name, []) if own.kind == "text" else _number(own) for own in first.inputs.columns]
    schema = Schema(
        columns=columns,
        label=_number(first.label.column),
        classes=two_classes(list(names.values()), learning.positive)
        if learning.positive
        else list(names.values()) or None,
        positive=learning.positive,
        missing=learning.missing,
        image=first.image,
        encoded=learning.encode,
        text=learning.text,
    )
    wanted = [plain_name(own.name) for own in numbers_of(schema)]
    rows = ([own.histogram.get(name, ()) for name in wanted] for own in told)
    histograms = (
        np.array([row if len(row) == BINS else np.zeros(BINS) for row in own]).reshape(-1, BINS) for own in rows
    )
    return pooled_schema(account, schema, histograms, secret)
