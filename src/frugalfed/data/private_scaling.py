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
_CENTRES = np.concatenate([-(2.0 ** _POWERS[::-1]), [0], 2.0**_POWERS])
BINS, BUCKETS = len(_CENTRES), 16


def bucket(key: str, buckets: int) -> int:
    return zlib.crc32(key.encode()) % buckets


def histogram(columns: Sequence[Array], unit: str, min_count: int = 1) -> Array:
    """A row of counts for each column. One unit changes it by a length of at most the root of the columns' number."""
    edges = np.sign(_CENTRES[1:] + _CENTRES[:-1]) * np.maximum(abs(_CENTRES[1:]), abs(_CENTRES[:-1])) / 2**0.5
    counts = np.array(
        [np.bincount(np.searchsorted(edges, own[~np.isnan(own)]), minlength=BINS) for own in columns], float
    ).reshape(-1, BINS)
    if unit == "row":
        return counts
    counts[counts < min_count] = 0
    return counts / np.maximum(np.linalg.norm(counts, axis=1, keepdims=True), 1)


def _scaled(column: Number, counts: Array, noise: float) -> Number | None:
    """From the bins that stand clear of the noise, and their likely neighbours."""
    if not (clear := counts > 3.7 * noise).any():
        return None
    near = (np.convolve(clear, np.ones(3), "same") > 0) | (_CENTRES == 0)
    weights = counts * (clear | (near & (counts > 1.5 * noise)))
    mean = np.average(_CENTRES, weights=weights)
    # Values spread over about a fifth of their size within a bin.
    spread = np.sqrt(np.average((_CENTRES - mean) ** 2 + (0.2 * _CENTRES) ** 2, weights=weights))
    return Number(column.name, float(mean), float(spread) or 1.0, False, column.date, column.unit)


def numbers_of(schema: Schema) -> list[Number]:
    """The columns that have a row in the histogram, in order."""
    return [own for own in schema.columns if isinstance(own, Number)] + [schema.label] * (schema.classes is None)


def private_schema(schema: Schema, counts: Array, noise: float) -> Schema:
    """Of `schema` it takes only the columns' names and kinds, and the classes. `noise` is the counts' deviation."""
    pairs = zip(numbers_of(schema), counts, strict=True)
    fitted = {own.name: _scaled(own, row, noise) for own, row in pairs if schema.encoded or own is schema.label}
    if unscaled := [name for name, own in fitted.items() if own is None]:
        warn(
            f"Not scaled, since the privacy noise hides their size: {some_of(unscaled)}. Bring them near 1 beforehand."
        )

    def number(own: Number) -> Number:
        return fitted.get(own.name) or Number(own.name, date=own.date, unit=own.unit)

    columns = [number(own) if isinstance(own, Number) else Category(own.name, [], BUCKETS) for own in schema.columns]
    return msgspec.structs.replace(schema, columns=columns, label=number(schema.label))


def raw_columns(schema: Schema, features: Array, labels: Array) -> tuple[list[Array], list[Array]]:
    """Undo an encoding: the values for each of `numbers_of`, and each category column's bucket or -1."""
    numbers, buckets = [], []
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
    return numbers + [labels.astype(np.float64) * schema.label.scale + schema.label.mean] * (
        schema.classes is None
    ), buckets


def encoded_anew(data: Dataset, schema: Schema) -> Dataset:
    """A simulation's rows under a private schema."""

    def anew(features: Array, labels: Array) -> tuple[Array, Array]:
        numbers, buckets = raw_columns(data.schema, features, labels)
        scaled = iter(
            [
                np.nan_to_num((values - own.mean) / own.scale)
                for own, values in zip(numbers_of(schema), numbers, strict=True)
            ]
        )
        hot = iter([places[:, None] == np.arange(BUCKETS) for places in buckets])
        inputs = np.column_stack(
            [features[:, :0], *(next(scaled if isinstance(own, Number) else hot) for own in schema.columns)]
        )
        return inputs.astype(np.float32), next(scaled, labels).astype(np.float32)

    (features, labels), (test_features, test_labels) = (
        anew(data.features, data.labels),
        anew(data.test_features, data.test_labels),
    )
    return replace(
        data,
        schema=schema,
        features=features,
        labels=labels,
        test_features=test_features,
        test_labels=test_labels,
        notes=[],
    )
