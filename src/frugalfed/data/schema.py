"""How raw columns become a model's inputs. It is fitted once and kept with the model."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import msgspec
import numpy as np

from frugalfed.core.types import Array


class Moments(NamedTuple):
    """Each column's number of values, mean and sum of squared deviations. Two clients' moments can be merged."""

    size: Array
    mean: Array
    m2: Array

    @classmethod
    def of(cls, values: Array) -> "Moments":
        """Summarise rows, where NaN is a missing value."""
        values = values.astype(np.float64)
        missing = np.isnan(values)
        count = len(values) - missing.sum(axis=0)
        # Measuring from a value of the column keeps a constant column's spread exactly zero.
        base = np.nan_to_num(np.fmax.reduce(values, axis=0, initial=np.nan))
        values -= base
        values[missing] = 0
        offset = values.sum(axis=0) / np.maximum(count, 1)
        values -= offset
        values[missing] = 0
        return cls(count, base + offset, np.einsum("i...,i...->...", values, values))

    def merge(self, other: "Moments") -> "Moments":
        count = self.size + other.size
        share = other.size / np.maximum(count, 1)
        gap = other.mean - self.mean
        return Moments(count, self.mean + gap * share, self.m2 + other.m2 + gap * share * gap * self.size)

    @classmethod
    def merged(cls, parts: Iterable["Moments"]) -> "Moments":
        return reduce(cls.merge, parts)

    @property
    def deviation(self) -> Array:
        return np.sqrt(self.m2 / np.maximum(self.size, 1))


class Number(msgspec.Struct, frozen=True, tag="number"):
    """A column of numbers, whose input is (value − mean) / scale.

    A missing value becomes 0. If the column is `flagged`, a second input marks the missing values.
    """

    name: str
    mean: float = 0.0
    scale: float = 1.0
    flagged: bool = False
    # Dates count as seconds since 1970.
    date: bool = False
    unit: str | None = None

    @property
    def width(self) -> int:
        return 2 if self.flagged else 1


class Category(msgspec.Struct, frozen=True, tag="category"):
    """A column of categories, with one input for each. A missing or unseen category sets no input.

    With `buckets`, the column has that many inputs, and a category's hash chooses among them.
    """

    name: str
    categories: list[str]
    buckets: int = 0
    # False if it is known that no training row lacked a category.
    blanks: bool = True
    # The other ways in which training rows wrote the categories. Before release 0.3 these were not kept.
    spellings: list[str] | None = None

    @property
    def width(self) -> int:
        return self.buckets or len(self.categories)


class Schema(msgspec.Struct, frozen=True, kw_only=True):
    """A model's inputs, in order, and its label."""

    columns: Sequence[Number | Category]
    label: Number
    # None for regression.
    classes: list[str] | None
    # Channels, height and width, where a row is an image.
    image: tuple[int, int, int] | None = None
    # How the training file was written, for later files that are too short to tell.
    day_first: bool | None = None
    decimal: str | None = None
    separator: str | None = None
    # The number of columns, if the rows came from an array and so have no column names.
    array_width: int | None = None
    # False where numbers reach the model as they were given.
    encoded: bool = True
    # Columns of free text, which only a pretrained model reads. They are not among `columns`.
    text: Sequence[str] = ()
    # The labels that make up the second of two classes, if they were named. Any other label is the first.
    # For survival, they are the values that mean that the event happened.
    positive: Sequence[str] = ()
    # Each as "COLUMN=VALUE".
    missing: Sequence[str] = ()
    # "count" or "survival", for a label that is more than a plain number.
    task: str | None = None
    # For survival, the column that says whether a row's time ended with the event.
    event: str | None = None

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    @property
    def label_count(self) -> int:
        """The number of classes, or 1 for a number."""
        return len(self.classes) if self.classes else 1

    def blocks(self) -> Iterator[tuple[Number | Category, slice]]:
        """Each column, and its place among the inputs."""
        start = 0
        for column in self.columns:
            end = start + column.width
            yield column, slice(start, end)
            start = end
