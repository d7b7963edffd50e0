"""Check that a device's rows go with the other devices' rows, and give the reason if they do not."""

from collections.abc import Mapping, Sequence

import numpy as np

from frugalfed.core.notices import some_of
from frugalfed.core.types import Array
from frugalfed.data.labels import class_places
from frugalfed.data.schema import Category, Number, Schema
from frugalfed.data.summaries import TableSummary
from frugalfed.io.names import plain_name


def _kind(kind: str, unit: str | None) -> str:
    return f"{kind} in {unit}" if unit else kind


def _kinds(summary: TableSummary) -> dict[str, str | None]:
    """Each column's kind, by its plain name. An empty column has None, since it goes with any kind."""
    columns = zip(summary.inputs.columns, summary.inputs.counts, strict=True)
    return {plain_name(column.name): _kind(column.kind, column.unit) if count else None for column, count in columns}


def _schema_kind(column: Number | Category) -> str | None:
    """None for categories, since any cell can be read as one."""
    if not isinstance(column, Number):
        return None
    return _kind("dates" if column.date else "numbers", column.unit)


def _differing(wanted: Mapping[str, str | None], summary: TableSummary) -> str | None:
    kinds = _kinds(summary)
    if absent := [name for name in wanted if name not in kinds]:
        return f"its rows lack the column {some_of(absent)}, which the other devices have"
    for name, kind in wanted.items():
        if kind and kinds[name] not in (None, kind):
            return (
                f"its column {name!r} holds {kinds[name]}, where the other devices have {kind}. Correct it, or on the "
                "server name the column in `categorical` or `drop`"
            )
    return None


def conflict(summary: TableSummary, others: Sequence[TableSummary]) -> str | None:
    """The reason why a device's summary cannot be merged with the others into a schema, or None."""
    names = [column.name for column in summary.inputs.columns]
    if not summary.rows or (summary.label.classes is None and not summary.label.moments):
        return "it has no rows to train on"
    if len(_kinds(summary)) < len(names) or not summary.inputs.categories.keys() <= set(names):
        return "its columns' names differ only in case or spacing"
    wanted = dict.fromkeys(_kinds(others[0] if others else summary))
    for other in others:
        wanted |= {name: kind for name, kind in _kinds(other).items() if kind}
    if extra := [name for name in _kinds(summary) if name not in wanted]:
        return f"its rows have the column {some_of(extra)}, which the other devices lack. Name it in `drop`"
    labels = [device.label for device in (summary, *others)]
    label_kinds = {(label.column.kind, label.column.unit) for label in labels}
    all_numbers = all(label.moments for label in labels) and len(label_kinds) == 1
    all_classes = all(label.classes is not None for label in labels)
    if not (all_numbers or all_classes):
        return "its labels and the other devices' are not of one kind. Correct them, or set `task` on the server"
    return _differing(wanted, summary)


def misfit(summary: TableSummary, schema: Schema) -> str | None:
    """The reason why a device cannot use a schema that is already fixed, or None."""
    if schema.classes is None and summary.label.moments is None:
        return "its labels are text, and the model predicts a number"
    labels_disclosed = summary.label.classes != {} and not summary.live
    if schema.classes and labels_disclosed and not class_counts(summary, schema).any():
        return f"none of its labels is among the run's: {some_of(schema.classes)}"
    wanted = {plain_name(column.name): _schema_kind(column) for column in schema.columns}
    return _differing(wanted, summary)


def class_counts(summary: TableSummary, schema: Schema) -> Array:
    counts = summary.label.classes or {}
    places = class_places(schema, list(counts))
    return np.bincount(places + 1, list(counts.values()), len(schema.classes or ()) + 1)[1:]
