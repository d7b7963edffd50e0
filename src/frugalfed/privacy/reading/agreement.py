"""A site's summary under privacy, and the schema that follows from all of them."""

from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from frugalfed.core import limits
from frugalfed.core.errors import InputError
from frugalfed.core.notices import some_of, warn
from frugalfed.core.types import Array
from frugalfed.data.labels import places_among, two_classes
from frugalfed.data.options import NUMERIC_TASKS, ReadOptions
from frugalfed.data.private_scaling import BUCKETS
from frugalfed.data.schema import Category, Number, Schema
from frugalfed.data.summaries import Column, ColumnSummaries, LabelSummary, TableSummary
from frugalfed.io.names import commonest_spellings, plain_name
from frugalfed.privacy.reading import class_names, sketch
from frugalfed.privacy.reading.table import PrivateTable


def header_of(table: PrivateTable) -> TableSummary:
    """A summary that rests on the header and the settings, and on no row."""
    columns = [Column(name, "text" if name in table.categorical else "numbers") for name in table.inputs]
    form = table.table.format
    return TableSummary(
        rows=1,
        inputs=ColumnSummaries(columns, [0] * len(columns), [0] * len(columns), [0] * len(columns)),
        label=LabelSummary(Column(table.label), {}, moments=(0, 0, 0), whole_class_rows=int(form.whole_classes)),
        image=form.image,
        array_width=form.array_width if table.label == form.label else None,
        notation=table.options.notation,
    )


def sketched_columns(header: TableSummary, options: ReadOptions) -> list[str]:
    """The columns whose encoding rests on their cells."""
    names = [column.name for column in header.inputs.columns if column.kind != "text" and options.encode]
    return names if options.task == "classify" else [*names, header.label.column.name]


def with_figures(header: TableSummary, sketches: Mapping[str, Array], classes: dict[str, int] | None) -> TableSummary:
    """`classes` is None where the site has found its labels to be a quantity."""
    histogram = {plain_name(name): total.tolist() for name, total in sketches.items()}
    return msgspec.structs.replace(
        header, histogram=histogram, label=msgspec.structs.replace(header.label, classes=classes)
    )


def sketches_in(summary: TableSummary, names: Sequence[str]) -> Array:
    """A row for each of these columns. One that the summary lacks is all zeros."""
    rows = [summary.histogram.get(plain_name(name), ()) for name in names]
    filled = [row if len(row) == sketch.LENGTH else np.zeros(sketch.LENGTH) for row in rows]
    return np.array(filled).reshape(-1, sketch.LENGTH)


def has_label_sketch(summary: TableSummary) -> bool:
    """It has none where the task is known to be classification."""
    return plain_name(summary.label.column.name) in summary.histogram


def names_in(summaries: Sequence[TableSummary]) -> Counter[str] | None:
    """The class names that sites have told. It is None if most of those that told anything have a quantity."""
    told = [summary.label.classes for summary in summaries]
    if sum(names is None for names in told) > sum(map(bool, told)):
        return None
    return sum(map(Counter, filter(None, told)), Counter[str]())


def agreed_schema(
    header: TableSummary,
    options: ReadOptions,
    sketches: Mapping[str, Array],
    noise: float,
    names: Mapping[str, int] | None,
) -> Schema:
    """From the sites' total sketches with noise of this deviation, and the class names that were declared or told."""
    fitted = {
        column.name: sketch.fitted(column.name, sketches[column.name], noise)
        for column in header.inputs.columns
        if column.name in sketches
    }
    label = header.label.column.name
    classes = _classes(header.label, options, sketches.get(label), noise, names)
    scaled_label = None if classes else sketch.fitted_number(label, sketches[label], noise)
    hidden = [name for name, column in fitted.items() if column is None]
    if not (classes or scaled_label):
        hidden.append(label)
    if hidden:
        warn(
            f"Not scaled, since the privacy noise hides their size: {some_of(hidden)}. Bring them near 1 beforehand, "
            "and name any that hold text in `categorical`."
        )
    columns = [fitted.get(column.name) or _unfitted(column) for column in header.inputs.columns]
    if header.image:
        columns = [Number(column.name, column.mean, column.scale) for column in columns if isinstance(column, Number)]
    if not (columns or options.text):
        raise InputError("The data has no column to learn from.")
    return options.schema(
        columns=columns,
        label=msgspec.structs.replace(scaled_label or Number(label), flagged=False),
        classes=classes,
        image=header.image,
        array_width=header.array_width,
        decimal=options.notation.decimal,
        day_first=options.notation.day_first,
    )


def _unfitted(column: Column) -> Number | Category:
    return Category(column.name, [], BUCKETS) if column.kind == "text" else Number(column.name)


def _classes(
    label: LabelSummary, options: ReadOptions, total: Array | None, noise: float, told: Mapping[str, int] | None
) -> list[str] | None:
    if options.task in NUMERIC_TASKS or (told is None and options.task is None):
        return None
    names = list(commonest_spellings(told or {}).values())
    if total is not None and not class_names.are_classes(names, total, noise, bool(label.whole_class_rows)):
        return None
    if options.positive:
        absent = [name for name in options.positive if places_among(names, [name])[0] < 0]
        others = [] if (places_among(list(options.positive), names) < 0).any() else ["other"]
        return two_classes([*names, *absent, *others], options.positive)
    if not 2 <= len(names) <= limits.MAX_CLASSES:
        raise InputError(f"The sites have told {len(names):,} classes. Declare them all with `labels`.")
    return names


def check_schema(schema: Schema, header: TableSummary, options: ReadOptions) -> None:
    """Refuse a schema that no agreement could give. A very wide one would fail only at a site with many rows."""
    offered = {plain_name(column.name) for column in header.inputs.columns}
    used = [plain_name(column.name) for column in schema.columns]
    hashed = all(column.buckets == BUCKETS for column in schema.columns if isinstance(column, Category))
    numbers = [column for column in (*schema.columns, schema.label) if isinstance(column, Number)]
    sound = all(np.isfinite([column.mean, column.scale]).all() and column.scale > 0 for column in numbers)
    as_planned = (list(schema.text), schema.encoded) == (list(options.text), options.encode)
    if not (hashed and sound and as_planned and len(set(used)) == len(used) and offered.issuperset(used)):
        raise InputError("The server's encoding is not one that this device's summary could lead to.")
