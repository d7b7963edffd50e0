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
from frugalfed.io.names import commonest_spellings, natural_order, plain_name


class _Pool:
    """The columns of all the clients together, in the first one's order."""

    def __init__(self, first: ColumnSummaries) -> None:
        self._first, self.columns = first.columns, list(first.columns)
        self.moments = Moments(*np.zeros((3, len(self.columns))))
        self._places = {plain_name(column.name): place for place, column in enumerate(self.columns)}
        # By a column's place: its categories, and the cells of the clients that told theirs.
        self.categories: dict[int, set[str]] = {}
        self.told, self.counts = Counter[int](), np.zeros(len(self.columns))

    def add(self, own: ColumnSummaries) -> None:
        figures = np.array([own.counts, own.counts, own.means, own.m2], np.float64)
        figures[1, own.unscaled] = 0
        if own.columns is not self._first:
            order = np.argsort([self._places[plain_name(column.name)] for column in own.columns])
            figures = figures[:, order]
            for place, column in enumerate(own.columns[source] for source in order):
                # An empty column does not show its kind.
                if not self.columns[place].withheld and (column.withheld or not self.counts[place]):
                    self.columns[place] = Column(self._first[place].name, column.kind, column.unit, column.withheld)
        self.counts, self.moments = self.counts + figures[0], self.moments.merge(Moments(*figures[1:]))
        for name, categories in own.categories.items():
            self.categories.setdefault(place := self._places[plain_name(name)], set()).update(categories)
            self.told[place] += int(figures[0, place])

    def fit(self, place: int, rows: int, keep: bool) -> Number | Category | str:
        """How a column is encoded, or why it is left out."""
        column, (size, mean, m2) = self.columns[place], (float(part[place]) for part in self.moments)
        count = float(self.counts[place])
        if column.withheld or not (count or (keep and column.kind != "text")):
            return column.withheld or "empty"
        if column.kind != "text":
            spread = float(np.sqrt(m2 / max(size, 1)))
            number = Number(column.name, mean, spread or 1.0, count < rows, column.kind == "dates", column.unit)
            return number if keep or spread or size < rows else "constant"
        kinds, told = len(categories := self.categories.get(place, ())), self.told[place]
        many = kinds > (ENOUGH if named_like_an_id(column.name) else max(ENOUGH, told / 2))
        if not keep and (many or told < count / 2 or kinds == told > 5):
            return "an identifier or free text"
        if not kinds:
            return "too rare for any client to tell"
        if kinds > limits.MAX_CATEGORIES:
            raise InputError(
                f"Column {column.name!r} has {kinds:,} categories, and the limit is {limits.MAX_CATEGORIES:,}. "
                "Group them, or name the column in `drop`."
            )
        constant = not keep and kinds == 1 and count == rows
        return "constant" if constant else Category(column.name, sorted(categories, key=natural_order))


def _as_pixels(pixels: list[Number], shape: tuple[int, ...]) -> tuple[list[Any], list[str]]:
    """One scale keeps an image's shape, and a rarely lit pixel small. Channels in other units need their own."""
    scales = np.reshape([pixel.scale for pixel in pixels], shape if len(pixels) == np.prod(shape) else (1, -1))
    shared, note = np.median(scales), "A row's values share one scale, as pixels do. Flatten it to scale each."
    for axis in reversed(range(scales.ndim)):
        rest = tuple(other for other in range(scales.ndim) if other != axis)
        typical = np.median(scales, rest, keepdims=True)
        if (scales.max(rest) <= 3 * scales.min(rest)).all() and typical.max() > 4 * typical.min():
            shared, note = typical, f"Each of a row's {typical.size} channels has its own scale."
    chosen = np.broadcast_to(shared, scales.shape).ravel().tolist()
    return [Number(pixel.name, pixel.mean, scale) for pixel, scale in zip(pixels, chosen, strict=True)], [note]


def _label(
    told: Sequence[LabelSummary], task: str | None, declared: Sequence[str], hint: str
) -> tuple[Number, list[str] | None]:
    column, counts = told[0].column, Counter(declared)
    for own in () if declared else told:
        counts.update(own.classes or {})
    classes, moments = list(commonest_spellings(counts).values()), [own.moments for own in told if own.moments]
    if task != "classify" and len(moments) == len(told):
        values = np.unique([value for own in told for value in own.values])
        if any(own.classes is None for own in told) or are_quantities(
            values, sum(own.whole_class_rows for own in told)
        ):
            pooled = Moments.merged(Moments(*np.array(own)) for own in moments)
            if pooled.deviation > 0 or any(not own[0] for own in moments):
                return Number(
                    column.name,
                    float(pooled.mean),
                    float(pooled.deviation) or 1.0,
                    False,
                    column.kind == "dates",
                    column.unit,
                ), None
            classes, hint = [f"{pooled.mean:g}"], ""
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
        source: What messages call the data.
        labels: In a fleet, the classes that the server declares, if any.
    """
    pool, rows, told, notations = None, 0, [], set()
    for summary in summaries:
        pool, rows = pool or _Pool(summary.inputs), rows + summary.rows
        pool.add(summary.inputs)
        told.append(summary.label)
        notations.add(summary.notation)
    assert pool is not None
    keep, image = {plain_name(name) for name in (*options.keep, *options.categorical)}, summary.image
    fitted = {
        own.name: pool.fit(place, rows, bool(image) or not options.encode or plain_name(own.name) in keep)
        for place, own in enumerate(pool.columns)
    }
    left_out = {name: own for name, own in fitted.items() if isinstance(own, str)}
    columns, notes = [own for own in fitted.values() if not isinstance(own, str)], list[str]()
    if not (columns or options.text):
        reasons = "".join(f" {name!r} is {reason}." for name, reason in list(left_out.items())[:10])
        raise InputError(f"{source} has no column to learn from.{reasons}")
    if not options.encode:
        if unfit := [*left_out, *(own.name for own in columns if not isinstance(own, Number) or own.flagged)]:
            raise InputError(f"With encode=False, every cell must be a number, but the column {unfit[0]!r} has others.")
        columns, notes = [Number(own.name) for own in columns], ["The numbers reach the model as they are."]
    elif image:
        columns, notes = _as_pixels([column for column in columns if isinstance(column, Number)], image)
    if unscaled := [
        own.name
        for own, size, count in zip(pool.columns, pool.moments.size, pool.counts, strict=True)
        if count and not size and own.kind != "text" and own.name not in left_out
    ]:
        notes.append(f"Not scaled, since too few rows at any client would decide the scale: {some_of(unscaled)}.")
    label, classes = _label(
        told, options.task, labels or (), "" if labels is None else " Declare them all with `labels`."
    )
    classes = two_classes(classes, options.positive) if classes and options.positive else classes
    notation = notations.pop()._asdict() if len(notations) == 1 else {}
    schema = Schema(
        columns=columns,
        label=label,
        classes=classes,
        image=image,
        array_width=summary.array_width,
        encoded=options.encode,
        text=options.text,
        positive=options.positive,
        missing=options.missing,
        **notation,
    )
    return schema, _understood(schema, left_out | dict.fromkeys(sorted(options.drop), "dropped")) + notes


def _understood(schema: Schema, left_out: dict[str, str]) -> list[str]:
    groups: dict[str, list[str]] = {"Classes": schema.classes} if schema.classes else {}
    for column in schema.columns:
        kind = "categories" if isinstance(column, Category) else "dates" if column.date else "numbers"
        groups.setdefault(f"Used as {kind}", []).append(column.name)
        if isinstance(column, Number) and column.flagged:
            groups.setdefault("With missing values, which are marked and set to the mean", []).append(column.name)
    if schema.text:
        groups["Used as text"] = list(schema.text)
    for name, reason in left_out.items():
        groups.setdefault(f"Left out as {reason}", []).append(name)
    return [f"{title}: {some_of(members, 100 if 'Left' in title else 20)}." for title, members in groups.items()]
