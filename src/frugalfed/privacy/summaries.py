"""Joining under differential privacy: a device tells its columns' names and kinds, its classes, and a histogram."""

from collections.abc import Mapping, Sequence

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.types import Array
from frugalfed.data.labelled import LabelledTable
from frugalfed.data.labels import two_classes
from frugalfed.data.options import ReadOptions
from frugalfed.data.private_scaling import BINS, numbers_of
from frugalfed.data.schema import Category, Number, Schema
from frugalfed.data.summaries import Column, ColumnSummaries, LabelSummary, TableSummary
from frugalfed.io.cells import Numbers
from frugalfed.io.names import commonest_spellings, plain_name


def _offered(summary: TableSummary) -> list[Column]:
    return [column for column in summary.inputs.columns if not column.withheld]


def numeric_columns(table: LabelledTable, summary: TableSummary) -> dict[str, Array]:
    """The training rows' values in each column that is scaled, by its name."""
    (rows,) = table.rows
    typed = {column.name: table.typed[column.name] for column in _offered(summary)}
    numbers = {name: cells.values[rows] for name, cells in typed.items() if isinstance(cells, Numbers)}
    if summary.label.classes is None and table.labels.numbers:
        numbers[summary.label.column.name] = table.labels.numbers.values[rows]
    return numbers


def without_figures(summary: TableSummary, histogram: Mapping[str, Array], declared_classes: bool) -> TableSummary:
    """A summary in which every count is 1. Where the server has declared the classes, it has no class names either."""
    columns = _offered(summary)
    label = summary.label
    if label.classes is None:
        disclosed_label = LabelSummary(label.column, None, moments=(0, 0, 0))
    else:
        disclosed_label = LabelSummary(label.column, {} if declared_classes else dict.fromkeys(label.classes, 1))
    return TableSummary(
        rows=1,
        inputs=ColumnSummaries(columns, [1] * len(columns), [0] * len(columns), [0] * len(columns)),
        label=disclosed_label,
        image=summary.image,
        array_width=summary.array_width,
        notation=summary.notation,
        live=summary.live,
        histogram={plain_name(name): counts.tolist() for name, counts in histogram.items()},
    )


def _number(column: Column) -> Number:
    return Number(column.name, date=column.kind == "dates", unit=column.unit)


def unscaled_schema(summaries: Sequence[TableSummary], options: ReadOptions, classes: Sequence[str]) -> Schema:
    """The run's columns and classes, from such summaries."""
    first = summaries[0]
    classes = classes or [name for summary in summaries for name in summary.label.classes or ()]
    names = list(commonest_spellings(dict.fromkeys(classes, 1)).values())
    if first.label.classes is not None and len(names) < 2:
        raise InputError("The devices have told fewer than two classes. Declare them all with `labels`.")
    return Schema(
        columns=[
            Category(column.name, []) if column.kind == "text" else _number(column) for column in first.inputs.columns
        ],
        label=_number(first.label.column),
        classes=two_classes(names, options.positive) if options.positive else names or None,
        positive=options.positive,
        missing=options.missing,
        image=first.image,
        encoded=options.encode,
        text=options.text,
    )


def histogram_in(summary: TableSummary, schema: Schema) -> Array:
    """A row of counts for each number of the schema. A row that the summary lacks is all zeros."""
    rows = [summary.histogram.get(plain_name(number.name), ()) for number in numbers_of(schema)]
    return np.array([row if len(row) == BINS else np.zeros(BINS) for row in rows]).reshape(-1, BINS)
