"""Raw cells under their column names, with a way back to each row's place in its file."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from frugalfed.core import checks, limits
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.types import Array
from frugalfed.io.names import plain_name

TEXT = np.dtypes.StringDType()


def check_size(source: str, rows: int, columns: int) -> None:
    if columns > limits.MAX_COLUMNS:
        raise InputError(f"{source} has {columns:,} columns, and the limit is {limits.MAX_COLUMNS:,}.")
    limits.check_memory(32.0 * rows * columns, f"{source} ({rows:,} rows, {columns:,} columns)", "Use a part of it.")


def as_text(cells: Array) -> Array:
    return cells if cells.dtype == TEXT else np.where(np.isnan(cells), "", cells.astype(TEXT))


@dataclass(frozen=True)
class Format:
    """The facts about a table that come from its file's format, and not from its cells.

    Attributes:
        label: The label column.
        client: The client column.
        categorical: Columns whose numbers are codes.
        image: Channels, height and width, where a row is an image.
        array_width: The number of columns, if they came from an array and so have no names.
        whole_classes: Labels that are whole numbers are classes, even if there are many.
        sparse: A column that is left out is all zeros.
        ragged: A row may leave out a column whose value is missing.
        fractions: A percentage is stored as a fraction, and only displayed with its sign.
        frame: The table was a data frame, and `categorical` comes from its types.
    """

    label: str | None = None
    client: str | None = None
    categorical: Collection[str] = ()
    image: tuple[int, int, int] | None = None
    array_width: int | None = None
    whole_classes: bool = False
    sparse: bool = False
    ragged: bool = False
    fractions: bool = False
    frame: bool = False


@dataclass(frozen=True)
class Table:
    """Named columns of raw cells. Every reader returns one.

    Attributes:
        columns: Each is `TEXT`, or numbers with NaN for a missing value. A column of objects cannot be used.
        source: What messages call it.
        lines: Each row's number as its author sees it.
        format: What the file's format says of the table.
        separators: What was between the cells: one for each of `files`, or else one for the table.
        files: The files of a folder.
        file_of: Each row's place among `files`.
        gaps: Marks rows of empty cells. Training skips them, but each still gets a prediction.
        notes: What was left out or assumed, for the user.
    """

    columns: dict[str, Array]
    source: str
    lines: Array
    format: Format = Format()
    separators: Sequence[str | None] = (None,)
    files: Sequence[str] = ()
    file_of: Array | None = None
    gaps: Array | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, columns: dict[str, Array], source: str) -> "Table":
        lengths = {len(cells) for cells in columns.values()}
        if len(lengths) > 1:
            raise InputError(f"The columns of {source} must have equal lengths.")
        rows = max(lengths, default=0)
        check_size(source, rows, len(columns))
        return cls(columns, source, np.arange(1, rows + 1))

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def saying(self, **facts: object) -> "Table":
        """A copy with these fields of its `format` changed."""
        return replace(self, format=replace(self.format, **facts))  # type: ignore[arg-type]

    def place(self, row: int) -> str:
        """A row's file and number, for a message."""
        source = self.source if self.file_of is None else self.files[self.file_of[row]]
        return f"{source}, row {self.lines[row]}"

    def only(self, keep: Array) -> "Table":
        """The rows that `keep` marks."""
        if keep.all():
            return self
        columns = {name: cells[keep] for name, cells in self.columns.items()}
        file_of = None if self.file_of is None else self.file_of[keep]
        gaps = None if self.gaps is None else self.gaps[keep]
        return replace(self, columns=columns, lines=self.lines[keep], file_of=file_of, gaps=gaps)

    def without_gaps(self) -> "Table":
        return self if self.gaps is None else replace(self.only(~self.gaps), gaps=None)

    def distinct(self, name: str) -> tuple[list[str], Array]:
        """A column's different cells as text, and each row's place among them."""
        cells = self.columns[name]
        if cells.dtype == object:
            raise InputError(f"Column {name!r} does not hold single values. Spread it over columns, or drop it.")
        if cells.dtype != TEXT:
            values, places = np.unique(cells, return_inverse=True)
            return as_text(values).tolist(), places
        seen: dict[str, int] = {}
        places = np.array([seen.setdefault(cell, len(seen)) for cell in cells.tolist()], np.int64)
        return list(seen), places

    def lookup(self, names: Sequence[object]) -> list[str | None]:
        """The column that each name means, or None."""
        loose: dict[str, list[str]] = {}
        if any(name not in self.columns for name in names):
            for column in self.columns:
                loose.setdefault(plain_name(column), []).append(column)
        matches: list[str | None] = []
        for name in names:
            first, *others = [str(name)] if name in self.columns else loose.get(plain_name(name), [None])
            if others:
                raise InputError(f"{name!r} is ambiguous in {self.source}: it could be {first!r} or {others[0]!r}.")
            matches.append(first)
        return matches

    def column(self, setting: str, name: object) -> str:
        """The column that a setting names."""
        column = self.lookup([name])[0]
        if column is None:
            raise SettingError(
                setting,
                f"names {name!r}, which is not a column of {self.source}. {checks.suggestion(name, self.columns)}",
            )
        return column
