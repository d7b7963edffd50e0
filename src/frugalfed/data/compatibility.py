"""Why a device's rows do not go with the others', if they do not."""

from collections.abc import Mapping, Sequence

import numpy as np

from frugalfed.core.notices import some_of
from frugalfed.core.types import Array
from frugalfed.data.labels import class_places
from frugalfed.data.schema import Number, Schema
from frugalfed.data.summaries import TableSummary
from frugalfed.io.names import plain_name


def _kind(kind: str, unit: str | None) -> str:
    return f"{kind} in {unit}" if unit else kind


def _kinds(summary: TableSummary) -> dict[str, str | None]:
    """None for an empty column, which goes with any."""
    columns = zip(summary.inputs.columns, summary.inputs.counts, strict=True)
    return {plain_name(own.name): _kind(own.kind, own.unit) if count else None for own, count in columns}


def _differing(wanted: Mapping[str, str | None], summary: TableSummary) -> str | None:
    own = _kinds(summary)
    if absent := [name for name in wanted if name not in own]:
        return f"its rows lack the column {some_of(absent)}, which the other devices have"
    for name, kind in wanted.items():
        if kind and own[name] not in (None, kind):
            return (
                f"its column {name!r} holds {own[name]}, where the other devices have {kind}. Correct it, or on the "
                "server name the column in `categorical` or `drop`"
            )
    return None


def conflict(summary: TableSummary, others: Sequence[TableSummary]) -> str | None:
    """Why a device cannot found a schema with these others."""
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
    labels = [own.label for own in (summary, *others)]
    numbers = all(own.moments for own in labels) and len({(own.column.kind, own.column.unit) for own in labels}) == 1
    if not (numbers or all(own.classes is not None for own in labels)):
        return "its labels and the other devices' are not of one kind. Correct them, or set `task` on the server"
    return _differing(wanted, summary)


def misfit(summary: TableSummary, schema: Schema) -> str | None:
    """Why a device cannot use a schema that is already fixed."""
    if schema.classes is None and summary.label.moments is None:
        return "its labels are text, and the model predicts a number"
    told = summary.label.classes != {} and not summary.live
    if schema.classes and told and not class_counts(summary, schema).any():
        return f"none of its labels is among the run's: {some_of(schema.classes)}"
    wanted = {
        plain_name(own.name): _kind("dates" if own.date else "numbers", own.unit) if isinstance(own, Number) else None
        for own in schema.columns
    }
    return _differing(wanted, summary)


def class_counts(summary: TableSummary, schema: Schema) -> Array:
    counts = summary.label.classes or {}
    places = class_places(schema, list(counts))
    return np.bincount(places + 1, list(counts.values()), len(schema.classes or ()) + 1)[1:]
