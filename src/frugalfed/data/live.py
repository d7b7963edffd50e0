"""A live stream's rows on the road that a file's take: the first few are summarised, and then each is encoded."""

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
from frugalfed.data.labelled import LabelledTable, Site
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
_BLANK, _FIRST = np.array([np.nan]), np.arange(1)


class UnknownLabel(InputError):
    pass


def _joined(rows: Sequence[Table]) -> Table:
    """A column is one that at least half of the rows have."""
    plain = [{plain_name(name): cell for name, cell in row.columns.items()} for row in rows]
    seen, names = (
        Counter(name for row in plain for name in row),
        {plain_name(name): name for row in rows for name in row.columns},
    )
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
    table = _joined(rows)
    unused = filter(None, table.lookup([name for name in (options.client, options.time) if name]))
    options = replace(options, client=None, time=None, test=0.0, test_client=None, drop=[*options.drop, *unused])
    table = labelled_rows(table, table.column("label", options.label))
    while True:
        try:
            read = LabelledTable(table, options, site, 0)
            break
        except BadCells as bad:
            if 2 * (~bad.rows).sum() < len(rows):
                raise
            table = table.only(~bad.rows)
    (summary,) = read.summaries()
    for column, cells in zip(summary.inputs.columns, read.typed.values(), strict=True):
        if isinstance(cells, Numbers) and not column.withheld:
            _inspect(column, cells.values[~np.isnan(cells.values)], column.name in read.keep)
    return read, msgspec.structs.replace(summary, live=True)


def _inspect(column: Column, values: Array, keep: bool) -> None:
    """The first rows set a column's scale for good, which a clock or one wild value would spoil."""
    moves, squares = np.diff(values), (values - values.mean()) ** 2 if len(values) else values
    if (
        not keep
        and np.count_nonzero(moves) >= (1 if column.kind == "dates" else 8)
        and moves.sum() >= 0.9 * abs(moves).sum()
    ):
        column.withheld = "a clock or a counter"
        warn(f"Column {column.name!r} only counts upward, so it is left out. To use it, name it in `keep`.")
    elif len(values) >= ENOUGH and squares.max() > 0.9 * squares.sum():
        warn(
            f"One value of column {column.name!r} is {squares.max() ** 0.5:.3g} from its mean, and alone sets its "
            "scale for the whole run. If it stands for a missing value, leave such cells blank and start again."
        )


def name_columns(row: Table, options: ReadOptions, site: Site) -> TableSummary:
    """All that there is to tell once the schema is fixed, or without labels."""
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
    """Encodes one row at a time. `notation` is what the rows so far have shown of how the stream is written."""

    def __init__(
        self, schema: Schema, options: ReadOptions, notation: Notation, reader: TextReader | None = None
    ) -> None:
        self._reader = reader
        self._encoder, self._options, self.notation = Encoder(schema), options, notation
        self._said: set[str] = set()

    def inputs(self, row: Table) -> tuple[Array, Cells]:
        """Raises `InputError` with the reason for a row that cannot be used, as does `target`."""
        encoder, cells = self._encoder, Cells(without_codes(row, self._options.missing), self.notation)
        if self.notation.decimal != "." or (features := encoder.plain_row(cells.table)) is None:
            features = encoder.inputs(cells, _FIRST)[0][0]
        if len(far := np.flatnonzero((abs(features[encoder.places]) > _FARTHEST) & encoder.schema.encoded)):
            raise InputError(f"Column {encoder.numbers[far[0]].name!r} is far outside its scale.")
        self.notation = cells.notation
        for note in [note for note in row.notes if note not in self._said and len(self._said) < 20]:
            self._said.add(note)
            warn(note)
        return np.append(features, self._reader(encoder.texts(cells.table))) if self._reader else features, cells

    def target(self, cells: Cells) -> float | None:
        """None for a row without a label."""
        if (label := cell_of(cells.table, self._options.label)) is None:
            return None
        name, classes = cells.table.column("label", self._options.label), self._encoder.schema.classes
        target = float(self._encoder.targets(cells, name)[0])
        if classes and target < 0:
            raise UnknownLabel(f"{label[:40]!r} is not one of the run's labels.")
        if abs(target) > _FARTHEST and not classes:
            raise InputError(f"Column {name!r} is far outside its scale.")
        return target
