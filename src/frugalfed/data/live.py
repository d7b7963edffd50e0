"""Prepare a live stream's rows as a file's are prepared: summarise the first few, and then encode each one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.network import TextReader
from frugalfed.core.notices import warn
from frugalfed.core.types import Array
from frugalfed.data.encoder import Encoder
from frugalfed.data.holders import Site
from frugalfed.data.labelled import LabelledTable
from frugalfed.data.labels import labelled_rows
from frugalfed.data.late_labels import cell_of
from frugalfed.data.missing_codes import without_codes
from frugalfed.data.options import ReadOptions
from frugalfed.data.schema import Schema
from frugalfed.data.summaries import ENOUGH, Column, ColumnSummaries, LabelSummary, TableSummary
from frugalfed.io.cells import BadCells, Cells, Notation, Numbers
from frugalfed.io.names import plain_name
from frugalfed.io.sources import joined_column
from frugalfed.io.table import Table

# In standard deviations. One instrument's overflow value would otherwise wreck the model for the whole fleet.
_FARTHEST = 1000
_BLANK = np.array([np.nan])
_FIRST_ROW = np.arange(1)


class UnknownLabel(InputError):
    """The error for a row whose label is not one of the run's classes."""


def _joined(rows: Sequence[Table]) -> Table:
    """Join one-row tables into one. It has the columns that at least half of the rows have."""
    plain = [{plain_name(name): cell for name, cell in row.columns.items()} for row in rows]
    seen = Counter(name for row in plain for name in row)
    names = {plain_name(name): name for row in rows for name in row.columns}
    columns = {
        names[name]: joined_column([row.get(name, _BLANK) for row in plain])
        for name, count in seen.items()
        if 2 * count >= len(rows)
    }
    return replace(rows[0], columns=columns, lines=np.concatenate([row.lines for row in rows]))


def warm_up(rows: Sequence[Table], options: ReadOptions, site: Site) -> tuple[LabelledTable, TableSummary]:
    """The first rows and their summary. A row with a stray cell is left out, where a file would be refused."""
    if len(rows) < 2:
        raise InputError("The stream ended before it had rows to begin with.")
    if options.label is None:
        raise SettingError("label", "is needed: name the stream's column to predict.")
    if options.event:
        raise SettingError("event", "cannot go with a live stream, since survival compares all of a site's rows.")
    table = _joined(rows)
    unused = filter(None, table.lookup([name for name in (options.client, options.time) if name]))
    options = replace(options, client=None, time=None, test=0.0, test_client=None, drop=[*options.drop, *unused])
    table = labelled_rows(table, table.column("label", options.label))
    while True:
        try:
            labelled = LabelledTable(table, options, site, 0)
            break
        except BadCells as bad:
            if 2 * (~bad.rows).sum() < len(rows):
                raise
            table = table.only(~bad.rows)
    (summary,) = labelled.summaries()
    for column, cells in zip(summary.inputs.columns, labelled.typed.values(), strict=True):
        if isinstance(cells, Numbers) and not column.withheld:
            _inspect(column, cells.values[~np.isnan(cells.values)], column.name in labelled.keep)
    return labelled, msgspec.structs.replace(summary, live=True)


def _inspect(column: Column, values: Array, keep: bool) -> None:
    """Withhold a clock, and warn of one wild value. Either would spoil the scale, which the first rows set for good."""
    moves = np.diff(values)
    squares = (values - values.mean()) ** 2 if len(values) else values
    fewest_moves = 1 if column.kind == "dates" else 8
    if not keep and np.count_nonzero(moves) >= fewest_moves and moves.sum() >= 0.9 * abs(moves).sum():
        column.withheld = "a clock or a counter"
        warn(f"Column {column.name!r} only counts upward, so it is left out. To use it, name it in `keep`.")
    elif len(values) >= ENOUGH and squares.max() > 0.9 * squares.sum():
        warn(
            f"One value of column {column.name!r} is {squares.max() ** 0.5:.3g} from its mean, and alone sets its "
            "scale for the whole run. If it stands for a missing value, leave such cells blank and start again."
        )


def name_columns(row: Table, options: ReadOptions, site: Site) -> TableSummary:
    """A summary with only the columns' names. It is enough once the schema is fixed, or if there are no labels."""
    label = row.lookup([options.label])[0] or options.label
    allowed = None if site.columns is None else set(map(plain_name, site.columns))
    names = [name for name in row.names if allowed is None or plain_name(name) in allowed]
    if allowed is not None and plain_name(label) not in allowed:
        raise SettingError("columns", f"does not have the label, {label!r}. Add it, if the server may use it.")
    inputs = ColumnSummaries([Column(name) for name in names], [0] * len(names), [0] * len(names), [0] * len(names))
    return TableSummary(
        rows=0,
        inputs=inputs,
        label=LabelSummary(Column(label), moments=(0, 0, 0)),
        notation=options.notation,
        live=True,
    )


class RowEncoder:
    """An encoder for one live row at a time. `notation` is how the stream is written, as far as its rows have shown."""

    def __init__(
        self, schema: Schema, options: ReadOptions, notation: Notation, reader: TextReader | None = None
    ) -> None:
        self._reader = reader
        self._encoder = Encoder(schema)
        self._options = options
        self.notation = notation
        self._warned: set[str] = set()

    def inputs(self, row: Table) -> tuple[Array, Cells]:
        """A row's inputs and its cells. Raises `InputError` if the row cannot be used."""
        encoder = self._encoder
        cells = Cells(without_codes(row, self._options.missing), self.notation)
        features = encoder.plain_row(cells.table) if self.notation.decimal == "." else None
        if features is None:
            features = encoder.inputs(cells, _FIRST_ROW)[0][0]
        far = np.flatnonzero((abs(features[encoder.places]) > _FARTHEST) & encoder.schema.encoded)
        if len(far):
            raise InputError(f"Column {encoder.numbers[far[0]].name!r} is far outside its scale.")
        self.notation = cells.notation
        for note in [note for note in row.notes if note not in self._warned and len(self._warned) < 20]:
            self._warned.add(note)
            warn(note)
        if self._reader:
            features = np.append(features, self._reader(encoder.texts(cells.table)))
        return features, cells

    def target(self, cells: Cells) -> float | None:
        """A row's encoded label, or None if it has none. Raises `InputError` if the label cannot be used."""
        if (label := cell_of(cells.table, self._options.label)) is None:
            return None
        name = cells.table.column("label", self._options.label)
        classes = self._encoder.schema.classes
        target = float(self._encoder.targets(cells, name)[0])
        if classes and target < 0:
            raise UnknownLabel(f"{label[:40]!r} is not one of the run's labels.")
        if abs(target) > _FARTHEST and not classes:
            raise InputError(f"Column {name!r} is far outside its scale.")
        return target
