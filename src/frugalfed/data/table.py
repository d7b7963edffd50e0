"""Raw cells under their column names, with a way back to each row's place in its file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from frugalfed.core import checks, limits
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.types import Array
from frugalfed.data.names import plain_name


def check_size(source: str, rows: int, columns: int) -> None:
    if columns > limits.MAX_COLUMNS:
        raise InputError(f"{source} has {columns:,} columns, and the limit is {limits.MAX_COLUMNS:,}.")
    limits.check_memory(24.0 * rows * columns, f"{source} ({rows:,} rows, {columns:,} columns)", "Use a part of it.")


@dataclass(frozen=True)
class Table:
    frame: pl.DataFrame
    source: str
    # Each row's number as its author sees it, and which of `files` it is in.
    lines: Array
    files: Sequence[str] = ()
    file_of: Array | None = None
    separator: str | None = None
    # One for each of `files`, if they are not all the same.
    separators: Sequence[str | None] = ()
    # Marks rows of empty cells among the data. They are nothing to learn from, but each is owed a prediction.
    gaps: Array | None = None
    array_width: int | None = None
    # What the format itself says: the label and client columns, an image's shape, that whole
    # labels are classes, and that a column left out is all zeros.
    label: str | None = None
    client: str | None = None
    image: tuple[int, int, int] | None = None
    whole_classes: bool = False
    sparse: bool = False
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, frame: pl.DataFrame, source: str) -> "Table":
        check_size(source, *frame.shape)
        return cls(frame, source, np.arange(1, frame.height + 1))

    def place(self, row: int) -> str:
        source = self.source if self.file_of is None else self.files[self.file_of[row]]
        return f"{source}, row {self.lines[row]}"

    def only(self, keep: Array) -> "Table":
        if keep.all():
            return self
        file_of = None if self.file_of is None else self.file_of[keep]
        gaps = None if self.gaps is None else self.gaps[keep]
        return replace(self, frame=self.frame.filter(keep), lines=self.lines[keep], file_of=file_of, gaps=gaps)

    def without_gaps(self) -> "Table":
        return self if self.gaps is None else replace(self.only(~self.gaps), gaps=None)

    def lookup(self, names: Sequence[object]) -> list[str | None]:
        """The column that each name means, or None."""
        exact, loose = set(self.frame.columns), {}  # type: ignore[var-annotated]
        if any(name not in exact for name in names):
            for column in self.frame.columns:
                loose.setdefault(plain_name(column), []).append(column)
        found: list[str | None] = []
        for name in names:
            matches = [str(name)] if name in exact else loose.get(plain_name(name), [None])
            if len(matches) > 1:
                raise InputError(
                    f"{name!r} is ambiguous in {self.source}: it could be {matches[0]!r} or {matches[1]!r}."
                )
            found.append(matches[0])
        return found

    def column(self, setting: str, name: object) -> str:
        if (found := self.lookup([name])[0]) is None:
            raise SettingError(
                setting,
                f"names {name!r}, which is not a column of {self.source}. "
                f"{checks.suggestion(name, self.frame.columns)}",
            )
        return found
