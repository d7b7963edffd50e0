"""All that clients tell of their columns, and the encoding that follows from it."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np

from frugalfed.core import limits
from frugalfed.core.errors import InputError
from frugalfed.core.notices import some_of
from frugalfed.core.types import Array
from frugalfed.data.names import natural_order, plain_name
from frugalfed.data.schema import Category, Moments, Number, Schema

_ID_NAME = re.compile(
    r"(^|[ .-])(id|uuid|guid|mrn|ssn)$|^(id .*|index|idx|row( ?(no|num|number))?|no\.?|nr|#|unnamed.*|index level \d)$"
)
# Fewer values than this cannot show that a column identifies its rows.
_ENOUGH = 20
MOST_NUMBERED_CLASSES = 20

# These bounds hold for what is decoded from a device. NaN is outside all of them.
Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)]
Finite = Annotated[float, msgspec.Meta(ge=-1e150, le=1e150)]


class NumberSummary(msgspec.Struct, tag="number", omit_defaults=True):
    name: str
    count: Count = 0
    mean: Finite = 0.0
    m2: Annotated[float, msgspec.Meta(ge=0, le=1e305)] = 0.0
    date: bool = False
    unit: str | None = None
    # Why the client tells nothing of it, if so.
    withheld: str | None = None

    @property
    def moments(self) -> Moments:
        return Moments(*map(np.asarray, (self.count, self.mean, self.m2)))

    def having(self, count: Any, mean: Any, m2: Any) -> "NumberSummary":
        return msgspec.structs.replace(self, count=int(count), mean=float(mean), m2=float(m2))


class TextSummary(msgspec.Struct, tag="text"):
    """`count` cells are not missing, and `categories` are those of `told` of them."""

    name: str
    count: Count
    told: Count
    categories: list[str]


@dataclass(frozen=True)
class LeftOut:
    name: str
    reason: str


def _named_like_an_id(name: str) -> bool:
    return bool(_ID_NAME.search(plain_name(re.sub(r"(?<=[a-z])(?=I[dD]$)", " ", name))))


def identifier(name: str, values: Array, largest_client: int) -> str | None:
    """This looks at test rows too, since setting them aside leaves gaps in a count. No value is learnt from them."""
    if len(values) < 3 or not np.array_equal(values[:50], np.round(values[:50])):
        return None
    if _named_like_an_id(name) and len(np.unique(values)) > min(_ENOUGH, 0.9 * len(values)):
        return "an identifier"
    # Rows without a label leave a few gaps.
    counting = np.mean(np.diff(values) == 1) > 0.9 and len(np.unique(values)) > 0.9 * largest_client
    return "a row number" if counting and len(values) >= _ENOUGH else None


def tells_categories(name: str, rows: Any, cells: Any, distinct: Any) -> Any:
    """A client withholds values that would name its rows. The counts may be numbers, or Polars expressions."""
    repeated = distinct <= 0.9 * cells
    return repeated & (distinct <= _ENOUGH) if _named_like_an_id(name) else repeated | (rows < _ENOUGH)


def are_quantities(distinct: Array, most_classes: int = MOST_NUMBERED_CLASSES) -> bool:
    """Whether a label with these values is to be regressed."""
    return bool(len(distinct) > 2 and (len(distinct) > most_classes or (distinct % 1).any()))


def fit_number(told: NumberSummary, rows: int, keep: bool) -> Number | LeftOut:
    spread = float(told.moments.deviation)
    if told.withheld:
        return LeftOut(told.name, told.withheld)
    if not keep and (not told.count or (spread == 0 and told.count == rows)):
        return LeftOut(told.name, "constant" if told.count else "empty")
    return Number(told.name, told.mean, spread or 1.0, told.count < rows, told.date, told.unit)


def _fit_category(told: TextSummary, rows: int, keep: bool) -> Category | LeftOut:
    name, kinds = told.name, len(told.categories)
    if not told.count:
        return LeftOut(name, "empty")
    if not keep:
        many = kinds > (_ENOUGH if _named_like_an_id(name) else max(_ENOUGH, told.told / 2))
        if many or told.told < told.count / 2 or kinds == told.told > 5:
            return LeftOut(name, "an identifier or free text")
        if kinds == 1 and told.count == rows:
            return LeftOut(name, "constant")
    if kinds > limits.MAX_CATEGORIES:
        raise InputError(
            f"Column {name!r} has {kinds:,} categories, and the limit is {limits.MAX_CATEGORIES:,}. "
            "Group them, or name the column in `drop`."
        )
    return Category(name, sorted(told.categories, key=natural_order))


def fit_columns(
    told: Iterable[NumberSummary | TextSummary], rows: int, keep: Collection[str], source: str, *, image: bool
) -> tuple[list[Number | Category], list[LeftOut]]:
    """From summaries of all the clients' `rows` together."""
    fitted = [
        fit_number(own, rows, image or own.name in keep)
        if isinstance(own, NumberSummary)
        else _fit_category(own, rows, own.name in keep)
        for own in told
    ]
    columns = [column for column in fitted if not isinstance(column, LeftOut)]
    left_out = [column for column in fitted if isinstance(column, LeftOut)]
    if not columns:
        reasons = "".join(f" {column.name!r} is {column.reason}." for column in left_out[:10])
        raise InputError(f"{source} has no column to learn from.{reasons}")
    if image:
        # One scale for all pixels keeps the image's shape, and keeps a rarely lit pixel small.
        pixels = [column for column in columns if isinstance(column, Number)]
        scale = float(np.median([pixel.scale for pixel in pixels]))
        return [Number(pixel.name, pixel.mean, scale) for pixel in pixels], left_out
    return columns, left_out


def understood(schema: Schema, clients: str, left_out: Sequence[LeftOut]) -> list[str]:
    """Lines that tell the user how the table was taken. `clients` is the one about them."""
    groups: dict[str, list[str]] = {}
    for column in schema.columns:
        kind = "categories" if isinstance(column, Category) else "dates" if column.date else "numbers"
        groups.setdefault(f"Used as {kind}", []).append(column.name)
        if isinstance(column, Number) and column.flagged:
            groups.setdefault("With missing values, which are marked and set to the mean", []).append(column.name)
    for unused in left_out:
        groups.setdefault(f"Left out as {unused.reason}", []).append(unused.name)
    return [
        *([f"Classes: {some_of(schema.classes, 12)}."] if schema.classes else []),
        clients,
        *(f"{title}: {some_of(members, 100 if 'Left' in title else 20)}." for title, members in groups.items()),
    ]
