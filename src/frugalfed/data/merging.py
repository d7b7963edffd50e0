"""Merge clients' summaries into one schema. A simulation and a fleet's server both do it here."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from frugalfed.core import limits
from frugalfed.core.errors import InputError
from frugalfed.core.notices import some_of
from frugalfed.data.labels import are_quantities, two_classes
from frugalfed.data.options import ReadOptions
from frugalfed.data.schema import Category, Moments, Number, Schema
from frugalfed.data.summaries import ENOUGH, Column, ColumnSummaries, LabelSummary, TableSummary, named_like_an_id
from frugalfed.io.names import category_key, commonest_spellings, natural_order, plain_name


class _Pool:
    """The columns of all the clients together, in the first one's order."""

    def __init__(self, first: ColumnSummaries) -> None:
        self._first = first.columns
        self.columns = list(first.columns)
        self.moments = Moments(*np.zeros((3, len(self.columns))))
        self._places = {plain_name(column.name): place for place, column in enumerate(self.columns)}
        self.counts = np.zeros(len(self.columns))
        # By a column's place: its categories, and the number of cells at the clients that disclosed theirs.
        self.categories: dict[int, set[str]] = {}
        self.disclosed_cells = Counter[int]()
        self.spellings: dict[int, set[str]] = {}

    def add(self, inputs: ColumnSummaries) -> None:
        # Row 0 counts the cells. The other rows are the moments, in which an unscaled column counts for nothing.
        figures = np.array([inputs.counts, inputs.counts, inputs.means, inputs.m2], np.float64)
        figures[1, inputs.unscaled] = 0
        if inputs.columns is not self._first:
            order = np.argsort([self._places[plain_name(column.name)] for column in inputs.columns])
            figures = figures[:, order]
            for place, column in enumerate(inputs.columns[source] for source in order):
                # An empty column does not show its kind.
                if not self.columns[place].withheld and (column.withheld or not self.counts[place]):
                    self.columns[place] = Column(self._first[place].name, column.kind, column.unit, column.withheld)
        self.counts = self.counts + figures[0]
        self.moments = self.moments.merge(Moments(*figures[1:]))
        for name, categories in inputs.categories.items():
            place = self._places[plain_name(name)]
            self.categories.setdefault(place, set()).update(categories)
            self.disclosed_cells[place] += int(figures[0, place])
            self.spellings.setdefault(place, set()).update(inputs.spellings.get(name, ()))

    def fit(self, place: int, rows: int, keep: bool) -> Number | Category | str:
        """How a column is encoded, or why it is left out."""
        column = self.columns[place]
        size, mean, m2 = (float(part[place]) for part in self.moments)
        count = float(self.counts[place])
        if column.withheld or not (count or (keep and column.kind != "text")):
            return column.withheld or "empty"
        if column.kind != "text":
            spread = float(np.sqrt(m2 / max(size, 1)))
            number = Number(column.name, mean, spread or 1.0, count < rows, column.kind == "dates", column.unit)
            return number if keep or spread or size < rows else "constant"
        categories = self.categories.get(place, ())
        kinds = len(categories)
        disclosed = self.disclosed_cells[place]
        many = kinds > (ENOUGH if named_like_an_id(column.name) else max(ENOUGH, disclosed / 2))
        if not keep and (many or disclosed < count / 2 or kinds == disclosed > 5):
            return "an identifier or free text"
        if not kinds:
            return "too rare for any client to tell"
        if kinds > limits.MAX_CATEGORIES:
            raise InputError(
                f"Column {column.name!r} has {kinds:,} categories, and the limit is {limits.MAX_CATEGORIES:,}. "
                "Group them, or name the column in `drop`."
            )
        if not keep and kinds == 1 and count == rows:
            return "constant"
        spellings = sorted(word for word in self.spellings[place] if category_key(word) in categories)
        return Category(column.name, sorted(categories, key=natural_order), blanks=count < rows, spellings=spellings)


def _as_pixels(pixels: list[Number], shape: tuple[int, ...]) -> tuple[list[Any], list[str]]:
    """Give an image's pixels one scale, and return them with a note for the user.

    One scale keeps the image's shape, and keeps a rarely lit pixel small. Channels in different units get one each.
    """
    scales = np.reshape([pixel.scale for pixel in pixels], shape if len(pixels) == np.prod(shape) else (1, -1))
    shared = np.median(scales)
    note = "A row's values share one scale, as pixels do. Flatten it to scale each."
    for axis in reversed(range(scales.ndim)):
        rest = tuple(other for other in range(scales.ndim) if other != axis)
        typical = np.median(scales, rest, keepdims=True)
        if (scales.max(rest) <= 3 * scales.min(rest)).all() and typical.max() > 4 * typical.min():
            shared = typical
            note = f"Each of a row's {typical.size} channels has its own scale."
    chosen = np.broadcast_to(shared, scales.shape).ravel().tolist()
    return [Number(pixel.name, pixel.mean, scale) for pixel, scale in zip(pixels, chosen, strict=True)], [note]


def _is_quantity(summaries: Sequence[LabelSummary]) -> bool:
    """Whether the clients' labels, taken together, are numbers to regress on."""
    if not all(summary.moments for summary in summaries):
        return False
    if any(summary.classes is None for summary in summaries):
        return True
    values = np.unique([value for summary in summaries for value in summary.values])
    return are_quantities(values, sum(summary.whole_class_rows for summary in summaries))


def _label(
    summaries: Sequence[LabelSummary], task: str | None, declared: Sequence[str], hint: str
) -> tuple[Number, list[str] | None]:
    """The label's column, and its classes or None for regression."""
    column = summaries[0].column
    counts = Counter(declared)
    if not declared:
        for summary in summaries:
            counts.update(summary.classes or {})
    classes = list(commonest_spellings(counts).values())
    if task != "classify" and _is_quantity(summaries):
        moments = [summary.moments for summary in summaries if summary.moments]
        pooled = Moments.merged(Moments(*np.array(figures)) for figures in moments)
        some_withheld = any(size == 0 for size, _, _ in moments)
        if pooled.deviation > 0 or some_withheld:
            scale = float(pooled.deviation) or 1.0
            return Number(column.name, float(pooled.mean), scale, False, column.kind == "dates", column.unit), None
        # A constant number is refused below, as a single class.
        classes = [f"{pooled.mean:g}"]
        hint = ""
    if not classes:
        raise InputError(f"No label in {column.name!r} has as many rows at one client as its `min_count`.{hint}")
    if len(classes) < 2:
        raise InputError(
            f"The label {column.name!r} is {some_of(classes)} in every training row, so there is nothing to "
            f"learn.{hint}"
        )
    if len(classes) > limits.MAX_CLASSES:
        raise InputError(
            f"The label {column.name!r} has {len(classes):,} classes, and the limit is {limits.MAX_CLASSES:,}."
        )
    return Number(column.name), classes


def merge(
    summaries: Iterable[TableSummary], options: ReadOptions, source: str, labels: Sequence[str] | None = None
) -> tuple[Schema, list[str]]:
    """The schema, and lines that tell the user how the columns were taken.

    Args:
        summaries: In the clients' order. They must fit together, as `compatibility.conflict` checks.
        options: The settings for reading the table.
        source: What messages call the data.
        labels: In a fleet, the classes that the server declares, if any.
    """
    pool = None
    rows = 0
    label_summaries = []
    notations = set()
    for summary in summaries:
        if pool is None:
            pool = _Pool(summary.inputs)
        pool.add(summary.inputs)
        rows += summary.rows
        label_summaries.append(summary.label)
        notations.add(summary.notation)
    assert pool is not None
    image = summary.image
    keep = {plain_name(name) for name in (*options.keep, *options.categorical)}
    keep_all = bool(image) or not options.encode
    fitted = {
        column.name: pool.fit(place, rows, keep_all or plain_name(column.name) in keep)
        for place, column in enumerate(pool.columns)
    }
    left_out = {name: reason for name, reason in fitted.items() if isinstance(reason, str)}
    columns = [encoding for encoding in fitted.values() if not isinstance(encoding, str)]
    notes: list[str] = []
    if not (columns or options.text):
        reasons = "".join(f" {name!r} is {reason}." for name, reason in list(left_out.items())[:10])
        raise InputError(f"{source} has no column to learn from.{reasons}")
    if not options.encode:
        not_plain = [column.name for column in columns if not isinstance(column, Number) or column.flagged]
        if unfit := [*left_out, *not_plain]:
            raise InputError(f"With encode=False, every cell must be a number, but the column {unfit[0]!r} has others.")
        columns = [Number(column.name) for column in columns]
        notes = ["The numbers reach the model as they are."]
    elif image:
        columns, notes = _as_pixels([column for column in columns if isinstance(column, Number)], image)
    unscaled = [
        column.name
        for column, size, count in zip(pool.columns, pool.moments.size, pool.counts, strict=True)
        if count and not size and column.kind != "text" and column.name not in left_out
    ]
    if unscaled:
        notes.append(f"Not scaled, since too few rows at any client would decide the scale: {some_of(unscaled)}.")
    hint = "" if labels is None else " Declare them all with `labels`."
    label, classes = _label(label_summaries, options.task, labels or (), hint)
    if classes and options.positive:
        classes = two_classes(classes, options.positive)
    notation = notations.pop()._asdict() if len(notations) == 1 else {}
    schema = options.schema(
        columns=columns, label=label, classes=classes, image=image, array_width=summary.array_width, **notation
    )
    return schema, _understood(schema, left_out | dict.fromkeys(sorted(options.drop), "dropped")) + notes


def _understood(schema: Schema, left_out: dict[str, str]) -> list[str]:
    """Lines that tell the user how each column is used, or why it is left out."""
    groups: dict[str, list[str]] = {"Classes": schema.classes} if schema.classes else {}
    for column in schema.columns:
        if isinstance(column, Category):
            kind = "categories"
        elif column.date:
            kind = "dates"
        else:
            kind = "numbers"
        groups.setdefault(f"Used as {kind}", []).append(column.name)
        if isinstance(column, Number) and column.flagged:
            groups.setdefault("With missing values, which are marked and set to the mean", []).append(column.name)
    if schema.text:
        groups["Used as text"] = list(schema.text)
    for name, reason in left_out.items():
        groups.setdefault(f"Left out as {reason}", []).append(name)
    return [f"{title}: {some_of(members, 100 if 'Left' in title else 20)}." for title, members in groups.items()]
