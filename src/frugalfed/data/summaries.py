"""The summary of a client's training rows. It is all that the client discloses of them."""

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
_MEASURE_NAME = re.compile(r"\b(age|year|month|week|day|hour|cycle|visit|dose)s?\b")
# Fewer values than this cannot show that a column identifies its rows.
ENOUGH = 20
# Stored runs depend on the last bits of the moments, and those on this grouping.
_COLUMNS_AT_ONCE = 64

# These bounds hold for what is decoded from a device. NaN is outside all of them.
Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)]
Finite = Annotated[float, msgspec.Meta(ge=-1e150, le=1e150)]
Squares = Annotated[float, msgspec.Meta(ge=0, le=1e305)]


class Column(msgspec.Struct, omit_defaults=True):
    """A column's name and kind. `withheld` says why the client discloses nothing more of it, if so."""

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
    """A client's summary of its columns, other than the label.

    Attributes:
        columns: The columns. `counts`, `means` and `m2` have an entry for each.
        counts: The cells that are not missing.
        means: Their mean, or 0 for text.
        m2: The sum of their squared deviations, or 0 for text.
        categories: By a text column's name. A client withholds them where they would name its rows.
        unscaled: The places of the columns whose mean and spread are withheld, since few rows would decide them.
        spellings: By a text column's name, the other ways in which its rows write those categories.
    """

    columns: list[Column]
    counts: list[Count]
    means: list[Finite]
    m2: list[Squares]
    categories: dict[str, list[str]] = {}
    unscaled: list[Count] = []
    spellings: dict[str, list[str]] = {}

    def __post_init__(self) -> None:
        if not len(self.columns) == len(self.counts) == len(self.means) == len(self.m2):
            raise ValueError("a summary needs a count, a mean and a spread for each column")
        if max(self.unscaled, default=-1) >= len(self.columns):
            raise ValueError("a summary names a column that it does not have")


class LabelSummary(msgspec.Struct):
    """A client's summary of its label.

    Attributes:
        column: The label's name and kind.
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
    """A client's summary of its whole table."""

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


def _is_row_number(name: str, values: Array, longest_series: int, edition: int) -> bool:
    distinct = len(np.unique(values))
    # Rows without a label leave a few gaps.
    counting = len(values) >= ENOUGH and np.mean(np.diff(values) == 1) > 0.9 and distinct > 0.9 * longest_series
    if edition == 1 or not counting:
        return bool(counting)
    # Ages and years rise by one too. A row number comes back only where each site counts from the beginning.
    is_measure = _MEASURE_NAME.search(plain_name(name)) or 1800 < values.min() < values.max() < 2100
    return not is_measure and (distinct == len(values) or values.min() <= 2)


def identifiers(typed: Mapping[str, Numbers | Categories], longest_series: int, edition: int) -> dict[str, str]:
    """The columns of numbers that seem to identify their rows, each with the reason to withhold it.

    It looks at test rows too, since setting them aside leaves gaps in a count. No value is learnt from them.

    Args:
        typed: The columns to look at.
        longest_series: The most rows that one run of row numbers would cover.
        edition: That of the rules for reading.
    """
    reasons = {}
    for name, cells in typed.items():
        # A blank among the first rows keeps the column, as in release 0.1, whose runs must find the same inputs.
        if not isinstance(cells, Numbers) or cells.date or len(cells.values) < 3 or (cells.values[:50] % 1).any():
            continue
        if named_like_an_id(name) and len(np.unique(cells.values)) > min(ENOUGH, 0.9 * len(cells.values)):
            reasons[name] = "an identifier"
        elif _is_row_number(name, cells.values, longest_series, edition):
            reasons[name] = "a row number"
    return reasons


def rests_on_few(values: Array, min_count: int) -> Array:
    """For each column: whether it has few values, or few that differ from the rest, which its mean would give away."""
    ordered = np.sort(values, axis=0)
    present = np.isfinite(values).sum(axis=0)
    middle = np.take_along_axis(ordered, np.minimum(present // 2, len(values) - 1)[None], axis=0)
    differing = present - (values == middle).sum(axis=0)
    return (present < min_count) | ((differing > 0) & (differing < min_count))


def _may_disclose(name: str, distinct: int, present: int, rows: int) -> bool:
    """Whether a text column's categories can be disclosed without naming its rows."""
    repeated = distinct <= 0.9 * present
    if named_like_an_id(name):
        return repeated and distinct <= ENOUGH
    return repeated or rows < ENOUGH


def _other_spellings(cells: Categories, rows: Array, min_count: int) -> list[str]:
    rows = rows[cells.places[rows] >= 0]
    distinct, first, counts = np.unique(cells.spelling_places[rows], return_index=True, return_counts=True)
    common = counts >= min_count
    pairs = zip(distinct[common].tolist(), cells.places[rows[first[common]]].tolist(), strict=True)
    return sorted(cells.spellings[place] for place, key in pairs if cells.spellings[place] != cells.keys[key])


def summarise_columns(
    typed: Mapping[str, Numbers | Categories],
    clients: Sequence[Array],
    identifying: Mapping[str, str],
    keep: Collection[str],
    min_count: int,
) -> Iterator[ColumnSummaries]:
    """A summary for each client's row numbers in turn.

    Columns in `keep` are disclosed even if they are `identifying`, or are text that looks so. A figure that rests on
    fewer than `min_count` rows is withheld.
    """
    columns = [Column.of(name, cells) for name, cells in typed.items()]
    numbers = [(place, cells.values) for place, cells in enumerate(typed.values()) if isinstance(cells, Numbers)]
    texts = [(place, cells) for place, cells in enumerate(typed.values()) if isinstance(cells, Categories)]
    for column in columns:
        if column.name not in keep:
            column.withheld = identifying.get(column.name)
    groups = [dict(numbers[start : start + _COLUMNS_AT_ONCE]) for start in range(0, len(numbers), _COLUMNS_AT_ONCE)]
    matrices = [(list(group), np.column_stack(list(group.values()))) for group in groups]
    withheld = np.array([bool(column.withheld) for column in columns], bool)
    for rows in clients:
        # The rows are the counts, the means and the sums of squared deviations.
        figures = np.zeros((3, len(columns)))
        categories = {}
        spellings = {}
        unscaled = np.zeros(len(columns), bool)
        for places, matrix in matrices:
            figures[:, places] = Moments.of(matrix[rows])
            unscaled[places] = min_count > 1 and rests_on_few(matrix[rows], min_count)
        for place, cells in texts:
            present = cells.places[rows][cells.places[rows] >= 0]
            distinct, counts = np.unique(present, return_counts=True)
            name = columns[place].name
            figures[0, place] = len(present)
            if name in keep or _may_disclose(name, len(distinct), len(present), len(rows)):
                categories[name] = sorted(cells.keys[category] for category in distinct[counts >= min_count])
                if others := _other_spellings(cells, rows, min_count):
                    spellings[name] = others
        figures[1:, unscaled] = 0
        figures[:, withheld | (figures[0] < min_count)] = 0
        if len(rows) < min_count:
            # Report the columns as full, so that so small a client does not make them look as if they had gaps.
            figures[0] = np.where(withheld, 0, len(rows))
            unscaled = ~withheld
        counts = figures[0].astype(np.int64)
        means, m2 = figures[1:].tolist()
        places = np.flatnonzero(unscaled).tolist()
        yield ColumnSummaries(columns, counts.tolist(), means, m2, categories, places, spellings)
