"""All that a client tells of its training rows."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Literal

import msgspec
import numpy as np

from frugalfed.core.types import Array
from frugalfed.data.schema import Moments
from frugalfed.io.cells import Categories, Notation, Numbers
from frugalfed.io.names import plain_name

_ID_NAME = re.compile(
    r"(^|[ .-])(id|uuid|guid|mrn|ssn)$|^(id .*|index|idx|row( ?(no|num|number))?|no\.?|nr|#|unnamed.*|index level \d)$"
)
# Fewer values than this cannot show that a column identifies its rows.
ENOUGH = 20
# Stored runs depend on the last bits of the moments, and those on this grouping.
_COLUMNS_AT_ONCE = 64

# These bounds hold for what is decoded from a device. NaN is outside all of them.
Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)]
Finite = Annotated[float, msgspec.Meta(ge=-1e150, le=1e150)]
Squares = Annotated[float, msgspec.Meta(ge=0, le=1e305)]


class Column(msgspec.Struct, omit_defaults=True):
    """A column's name and kind. `withheld` says why the client tells nothing more of it, if so."""

    name: str
    kind: Literal["numbers", "dates", "text"] = "numbers"
    unit: str | None = None
    withheld: str | None = None

    @classmethod
    def of(cls, name: str, cells: Numbers | Categories | None) -> "Column":
        if isinstance(cells, Numbers):
            return cls(name, "dates" if cells.date else "numbers", cells.unit)
        return cls(name, "text")


class ColumnSummaries(msgspec.Struct):
    """The columns other than the label.

    Attributes:
        columns: The lists below have an entry for each of these.
        counts: The cells that are not missing.
        means: Their mean, or 0 for text.
        m2: The sum of their squared deviations, or 0 for text.
        categories: By a text column's name. A client withholds them where they would name its rows.
        unscaled: The places of the columns whose mean and spread are withheld, since few rows would decide them.
    """

    columns: list[Column]
    counts: list[Count]
    means: list[Finite]
    m2: list[Squares]
    categories: dict[str, list[str]] = {}
    unscaled: list[Count] = []

    def __post_init__(self) -> None:
        if not len(self.columns) == len(self.counts) == len(self.means) == len(self.m2):
            raise ValueError("a summary needs a count, a mean and a spread for each column")
        if max(self.unscaled, default=-1) >= len(self.columns):
            raise ValueError("a summary names a column that it does not have")


class LabelSummary(msgspec.Struct):
    """The label.

    Attributes:
        classes: Rows by label, unless the labels are too many numbers to be classes.
        values: Those classes as numbers, if they are numbers.
        moments: The count, mean and sum of squared deviations, if the labels are numbers.
        whole_class_rows: The rows from a format whose whole numbers are classes, even if there are many.
    """

    column: Column
    classes: dict[str, Count] | None = None
    values: list[Finite] = []
    moments: tuple[Count, Finite, Squares] | None = None
    whole_class_rows: Count = 0


class TableSummary(msgspec.Struct, tag="table", kw_only=True):
    """One client's summary."""

    rows: Count
    inputs: ColumnSummaries
    label: LabelSummary
    image: tuple[Count, Count, Count] | None = None
    array_width: Count | None = None
    notation: Notation = Notation()
    live: bool = False
    # Under differential privacy, in place of the figures above: a row of counts for each column of numbers.
    histogram: dict[str, list[Finite]] = {}


@lru_cache(4096)
def named_like_an_id(name: str) -> bool:
    return bool(_ID_NAME.search(plain_name(re.sub(r"(?<=[a-z])(?=I[dD]$)", " ", name))))


def _identifier(name: str, values: Array, largest_client: int) -> str | None:
    """This looks at test rows too, since setting them aside leaves gaps in a count. No value is learnt from them."""
    # A blank among the first rows keeps the column, as in release 0.1, whose runs must find the same inputs.
    if len(values) < 3 or (values[:50] % 1).any():
        return None
    if named_like_an_id(name) and len(np.unique(values)) > min(ENOUGH, 0.9 * len(values)):
        return "an identifier"
    # Rows without a label leave a few gaps.
    counting = np.mean(np.diff(values) == 1) > 0.9 and len(np.unique(values)) > 0.9 * largest_client
    return "a row number" if counting and len(values) >= ENOUGH else None


def rests_on_few(values: Array, min_count: int) -> Array:
    """For each column: whether it has few values, or few that differ from the rest, which its mean would give away."""
    ordered, present = np.sort(values, axis=0), np.isfinite(values).sum(axis=0)
    middle = np.take_along_axis(ordered, np.minimum(present // 2, len(values) - 1)[None], axis=0)
    differing = present - (values == middle).sum(axis=0)
    return (present < min_count) | ((differing > 0) & (differing < min_count))


def summarise_columns(
    typed: Mapping[str, Numbers | Categories], clients: Sequence[Array], keep: Collection[str], min_count: int
) -> Iterator[ColumnSummaries]:
    """A summary for each client's row numbers in turn.

    Columns in `keep` are told even if they look like identifiers. Nothing is told that rests on under `min_count` rows.
    """
    columns, largest = [Column.of(name, cells) for name, cells in typed.items()], max(map(len, clients))
    numbers = [(place, cells.values) for place, cells in enumerate(typed.values()) if isinstance(cells, Numbers)]
    texts = [(place, cells) for place, cells in enumerate(typed.values()) if isinstance(cells, Categories)]
    for place, values in numbers:
        if (column := columns[place]).name not in keep and column.kind != "dates":
            column.withheld = _identifier(column.name, values, largest)
    groups = [dict(numbers[start : start + _COLUMNS_AT_ONCE]) for start in range(0, len(numbers), _COLUMNS_AT_ONCE)]
    matrices = [(list(group), np.column_stack(list(group.values()))) for group in groups]
    withheld = np.array([bool(column.withheld) for column in columns], bool)
    for rows in clients:
        figures, categories, unscaled = np.zeros((3, len(columns))), {}, np.zeros(len(columns), bool)
        for places, matrix in matrices:
            figures[:, places] = Moments.of(matrix[rows])
            unscaled[places] = min_count > 1 and rests_on_few(matrix[rows], min_count)
        for place, cells in texts:
            present = cells.places[rows][cells.places[rows] >= 0]
            distinct, counts = np.unique(present, return_counts=True)
            name, figures[0, place] = columns[place].name, len(present)
            like_an_id, repeated = named_like_an_id(name), len(distinct) <= 0.9 * len(present)
            if name in keep or (repeated and len(distinct) <= ENOUGH if like_an_id else repeated or len(rows) < ENOUGH):
                categories[name] = sorted(cells.keys[own] for own in distinct[counts >= min_count])
        figures[1:, unscaled] = figures[:, withheld | (figures[0] < min_count)] = 0
        if len(rows) < min_count:
            # Told as full, so that so small a client does not make the others' columns look as if they had gaps.
            figures[0], unscaled = len(rows) * ~withheld, ~withheld
        counts, (means, m2) = figures[0].astype(np.int64), figures[1:].tolist()
        yield ColumnSummaries(columns, counts.tolist(), means, m2, categories, np.flatnonzero(unscaled).tolist())
