"""Agree on one schema from devices' summaries, as `read_table` does from its clients' rows."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import msgspec
import numpy as np

from frugalfed.core import limits
from frugalfed.core.errors import InputError
from frugalfed.core.notices import some_of
from frugalfed.core.types import Array
from frugalfed.data.names import category_key, commonest_spellings, plain_name
from frugalfed.data.reading import Reading
from frugalfed.data.schema import Category, Moments, Number, Schema
from frugalfed.data.summaries import Count, LeftOut, NumberSummary, TextSummary, are_quantities, fit_columns, understood


class TableSummary(msgspec.Struct, tag="table", kw_only=True):
    """What one device tells of its training rows."""

    rows: Count
    columns: list[NumberSummary | TextSummary]
    label: str
    # Rows by label, unless the labels are too many numbers to be classes; and their moments, if they are numbers.
    classes: dict[str, Count] | None
    quantities: NumberSummary | None
    image: tuple[Count, Count, Count] | None = None
    live: bool = False


def _kind(column: NumberSummary | TextSummary | Number) -> str | None:
    """None for an empty column, which goes with any."""
    if isinstance(column, TextSummary):
        return "text"
    if isinstance(column, NumberSummary) and not column.count:
        return None
    return "dates" if column.date else f"numbers in {column.unit}" if column.unit else "numbers"


def _kinds(summary: TableSummary) -> dict[str, str | None]:
    return {plain_name(column.name): _kind(column) for column in summary.columns}


def _misfit(wanted: Mapping[str, str | None], summary: TableSummary) -> str | None:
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
    if not summary.rows or not (summary.classes or summary.quantities):
        return "it has no rows to train on"
    if not others:
        return None
    wanted = dict.fromkeys(_kinds(others[0]))
    for other in others:
        wanted |= {name: kind for name, kind in _kinds(other).items() if kind}
    if extra := [name for name in _kinds(summary) if name not in wanted]:
        return f"its rows have the column {some_of(extra)}, which the other devices lack. Name it in `drop`"
    every = [summary, *others]
    if not (all(own.classes for own in every) or all(own.quantities for own in every)):
        return "its labels and the other devices' are not of one kind. Correct them, or set `task` on the server"
    return _misfit(wanted, summary)


def misfit(summary: TableSummary, schema: Schema) -> str | None:
    """Why a device cannot use a schema that is already frozen."""
    if schema.classes is None and summary.quantities is None:
        return "its labels are text, and the model predicts a number"
    if schema.classes and not class_counts(summary, schema.classes).any() and not summary.live:
        return f"none of its labels is among the run's: {some_of(schema.classes)}"
    return _misfit(
        {plain_name(own.name): None if isinstance(own, Category) else _kind(own) for own in schema.columns}, summary
    )


def class_counts(summary: TableSummary, classes: Sequence[str]) -> Array:
    counts: Counter[str | None] = Counter()
    for name, count in (summary.classes or {}).items():
        counts[category_key(name)] += count
    return np.array([counts[category_key(name)] for name in classes], np.int64)


def _merged_numbers(parts: Sequence[NumberSummary]) -> NumberSummary:
    moments = Moments.merged(part.moments for part in parts)
    typical = next((part for part in parts if part.withheld), None) or max(parts, key=lambda part: part.count > 0)
    return msgspec.structs.replace(typical, name=parts[0].name).having(moments.count, moments.mean, moments.m2)


def _merged(parts: Sequence[NumberSummary | TextSummary]) -> NumberSummary | TextSummary:
    numbers = [part for part in parts if isinstance(part, NumberSummary)]
    texts = [part for part in parts if isinstance(part, TextSummary)]
    if not texts or any(part.withheld for part in numbers):
        return _merged_numbers(numbers)
    categories = sorted({category for part in texts for category in part.categories})
    return TextSummary(parts[0].name, sum(part.count for part in texts), sum(part.told for part in texts), categories)


def _label(
    summaries: Sequence[TableSummary], task: str | None, declared: Collection[str]
) -> tuple[Number, list[str] | None]:
    name, counts = summaries[0].label, Counter[tuple[str, str]]()
    for told in [dict.fromkeys(declared, 1)] if declared else [summary.classes or {} for summary in summaries]:
        counts.update({(key, label): count for label, count in told.items() if (key := category_key(label))})
    classes = list(commonest_spellings(counts).values())
    quantities = [summary.quantities for summary in summaries if summary.quantities]
    numbers = task != "classify" and len(quantities) == len(summaries)
    if numbers and (not all(summary.classes for summary in summaries) or _are_quantities(classes)):
        moments = _merged_numbers(quantities).moments
        if not moments.deviation > 0:
            raise InputError(f"The label {name!r} is {moments.mean:g} in every row, so there is nothing to learn.")
        return Number(name, float(moments.mean), float(moments.deviation)), None
    if not 2 <= len(classes) <= limits.MAX_CLASSES:
        raise InputError(
            f"The label {name!r} must have from 2 to {limits.MAX_CLASSES:,} classes, and the devices have seen "
            f"{some_of(classes)}. Declare them all with `labels`."
        )
    return Number(name), classes


def _are_quantities(classes: list[str]) -> bool:
    try:
        return are_quantities(np.array([float(name.replace(",", ".")) for name in classes]))
    except ValueError:
        return False


def agree(summaries: Mapping[str, TableSummary], reading: Reading, labels: Collection[str]) -> tuple[Schema, list[str]]:
    """The schema, and lines that say what was understood. `summaries` fit together, and are in order."""
    told = list(summaries.values())
    by_name = [{plain_name(column.name): column for column in summary.columns} for summary in told]
    merged = [_merged([own[name] for own in by_name]) for name in by_name[0]]
    named = {plain_name(name) for name in (*reading.keep, *reading.categorical)}
    keep = {column.name for column in merged if plain_name(column.name) in named}
    rows, image = sum(summary.rows for summary in told), told[0].image
    columns, left_out = fit_columns(merged, rows, keep, "The devices' data", image=bool(image))
    label, classes = _label(told, reading.task, labels)
    schema = Schema(columns=columns, label=label, classes=classes, image=image)
    left_out += [LeftOut(name, "dropped") for name in reading.drop]
    return schema, understood(schema, f"Devices: {some_of(list(summaries))}.", left_out)
