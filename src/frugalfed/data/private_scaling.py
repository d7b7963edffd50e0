"""A schema that tells nothing exact about any row: scales from a noisy histogram, and categories by hash."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from frugalfed.core.notices import some_of, warn
from frugalfed.core.types import Array
from frugalfed.data.dataset import Dataset
from frugalfed.data.schema import Category, Number, Schema

# Bins lie around zero, and around each power of two in this range with either sign.
_POWERS = np.arange(-24, 48)
CENTRES = np.concatenate([-(2.0 ** _POWERS[::-1]), [0], 2.0**_POWERS])
_EDGES = np.sign(CENTRES[1:] + CENTRES[:-1]) * np.maximum(abs(CENTRES[1:]), abs(CENTRES[:-1])) / 2**0.5
BINS = len(CENTRES)
BUCKETS = 16


def bucket(key: str, buckets: int) -> int:
    return zlib.crc32(key.encode()) % buckets


def bins_of(values: Array) -> Array:
    """The bin of each value's nearest power of two."""
    return np.searchsorted(_EDGES, values)


def histogram(columns: Sequence[Array], unit: str) -> Array:
    """A row of bin counts for each column.

    One privacy unit, a row or a client, changes the result by a length of at most sqrt(number of columns).
    """
    by_column = [np.bincount(bins_of(values[~np.isnan(values)]), minlength=BINS) for values in columns]
    counts = np.array(by_column, float).reshape(-1, BINS)
    if unit == "row":
        return counts
    return counts / np.maximum(np.linalg.norm(counts, axis=1, keepdims=True), 1)


def _scaled(column: Number, counts: Array, noise: float) -> Number | None:
    """Fit a column's mean and scale to the bins that stand clear of the noise, and their likely neighbours."""
    clear = counts > 3.7 * noise
    if not clear.any():
        return None
    near = (np.convolve(clear, np.ones(3), "same") > 0) | (CENTRES == 0)
    weights = counts * (clear | (near & (counts > 1.5 * noise)))
    mean = np.average(CENTRES, weights=weights)
    # Values spread over about a fifth of their size within a bin.
    spread = np.sqrt(np.average((CENTRES - mean) ** 2 + (0.2 * CENTRES) ** 2, weights=weights))
    return Number(column.name, float(mean), float(spread) or 1.0, False, column.date, column.unit)


def numbers_of(schema: Schema) -> list[Number]:
    """The columns that have a row in the histogram, in order."""
    numbers = [column for column in schema.columns if isinstance(column, Number)]
    if schema.classes is None:
        numbers.append(schema.label)
    return numbers


def private_schema(schema: Schema, counts: Array, noise: float) -> Schema:
    """A schema whose scales come from a noisy histogram. `noise` is the standard deviation of the noise in `counts`.

    From `schema` it takes only the columns' names and kinds, and the classes.
    """
    fitted = {
        column.name: _scaled(column, row, noise)
        for column, row in zip(numbers_of(schema), counts, strict=True)
        if schema.encoded or column is schema.label
    }
    if unscaled := [name for name, column in fitted.items() if column is None]:
        warn(
            f"Not scaled, since the privacy noise hides their size: {some_of(unscaled)}. Bring them near 1 beforehand."
        )

    def number(column: Number) -> Number:
        return fitted.get(column.name) or Number(column.name, date=column.date, unit=column.unit)

    columns = [
        number(column) if isinstance(column, Number) else Category(column.name, [], BUCKETS)
        for column in schema.columns
    ]
    return msgspec.structs.replace(schema, columns=columns, label=number(schema.label))


def raw_columns(schema: Schema, features: Array, labels: Array) -> tuple[list[Array], list[Array]]:
    """Undo an encoding: the values for each of `numbers_of`, and each category column's bucket or -1."""
    numbers = []
    buckets = []
    for column, block in schema.blocks():
        inputs = np.asarray(features[:, block])
        if isinstance(column, Number):
            values = inputs[:, 0].astype(np.float64) * column.scale + column.mean
            # Rounding has left a zero a little off.
            values[abs(values) < 1e-6 * abs(column.mean)] = 0
            numbers.append(np.where(inputs[:, 1:].any(axis=1), np.nan, values))
        else:
            places = np.array([bucket(key, BUCKETS) for key in column.categories])
            buckets.append(np.where(inputs.any(axis=1), places[inputs.argmax(axis=1)], -1))
    if schema.classes is None:
        numbers.append(labels.astype(np.float64) * schema.label.scale + schema.label.mean)
    return numbers, buckets


def encoded_anew(data: Dataset, schema: Schema) -> Dataset:
    """A simulation's rows under a private schema."""

    def anew(features: Array, labels: Array) -> tuple[Array, Array]:
        numbers, buckets = raw_columns(data.schema, features, labels)
        scaled = (
            np.nan_to_num((values - column.mean) / column.scale)
            for column, values in zip(numbers_of(schema), numbers, strict=True)
        )
        hot = (places[:, None] == np.arange(BUCKETS) for places in buckets)
        blocks = [next(scaled) if isinstance(column, Number) else next(hot) for column in schema.columns]
        # The empty block keeps the number of rows where there is no column.
        inputs = np.column_stack([features[:, :0], *blocks])
        if schema.classes is None:
            labels = next(scaled)
        return inputs.astype(np.float32), labels.astype(np.float32)

    features, labels = anew(data.features, data.labels)
    test_features, test_labels = anew(data.test_features, data.test_labels)
    return replace(
        data,
        schema=schema,
        features=features,
        labels=labels,
        test_features=test_features,
        test_labels=test_labels,
        notes=[],
    )
