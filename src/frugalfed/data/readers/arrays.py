"""NumPy arrays, .npz files, and pandas and Polars frames."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from frugalfed.core.errors import InputError
from frugalfed.core.types import Array
from frugalfed.data.readers.files import open_zip
from frugalfed.data.table import Table, check_size

_FEATURES, _LABELS, _CLIENTS = (
    ("x", "features", "data", "x_train"),
    ("y", "labels", "label", "target", "y_train"),
    ("client", "clients"),
)


def as_series(name: str, values: Any) -> pl.Series:
    """One column from any kind of sequence. Mixed objects become text, to be read like a file's cells."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if hasattr(values, "isna") and not (isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiub"):
        values = [None if missing else value for value, missing in zip(values, values.isna(), strict=True)]
    array = np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name!r} must have one value a row, but has shape {array.shape}.")
    if array.dtype.kind == "m" or (len(array) and isinstance(array[0], timedelta)):
        array = np.array([np.nan if span is None else span / np.timedelta64(1, "s") for span in array], np.float64)
    if array.dtype.kind in "fiub":
        return pl.Series(
            name, array.astype(np.float32) if array.dtype == np.float16 else array.astype(array.dtype.newbyteorder("="))
        )
    cells = array.astype(str).tolist() if array.dtype.kind in "SM" else array.tolist()
    if all(isinstance(cell, float | None) for cell in cells):
        return pl.Series(name, cells, pl.Float64)
    return pl.Series(name, [None if cell is None else str(cell) for cell in cells], pl.String)


def with_column(table: Table, role: str, values: Any) -> Table:
    """Add a `label` or `client` that was given as an array."""
    series = as_series(role if role not in table.frame.columns else f"{role} (given)", values)
    if len(series) != table.frame.height:
        raise InputError(f"{table.source} has {table.frame.height:,} rows, but its {role} has {len(series):,}.")
    named: dict[str, Any] = {role: series.name} if role in ("label", "client") else {}
    return replace(table, frame=table.frame.with_columns(series), **named)


def from_matrix(values: Array, source: str) -> Table:
    """Columns are named x0, x1, ... Rows with more axes are images: (height, width) or channels first."""
    if values.dtype.names:
        return from_columns({name: values[name] for name in values.dtype.names}, source)
    if not 2 <= values.ndim <= 4:
        raise InputError(f"{source} must have a row for each sample, but has shape {values.shape}.")
    flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
    check_size(source, *flat.shape)
    table = Table.of(pl.DataFrame([as_series(f"x{index}", column) for index, column in enumerate(flat.T)]), source)
    table = replace(table, array_width=flat.shape[1])
    return table if values.ndim == 2 else replace(table, image=(1, *values.shape[1:])[-3:])  # type: ignore[arg-type]


def from_columns(columns: Any, source: str) -> Table:
    series = [as_series(str(name), values) for name, values in columns.items()]
    if len({len(column) for column in series}) > 1 or len({column.name for column in series}) < len(series):
        raise InputError(f"The columns of {source} must have equal lengths and different names.")
    return Table.of(pl.DataFrame(series), source)


def from_named_arrays(arrays: Mapping[str, Any], source: str) -> Table:
    """A matrix of features with its labels and clients, or else one array a column."""
    keys = {str(key).casefold(): key for key in arrays}
    matrix = next((keys[name] for name in _FEATURES if name in keys and np.ndim(arrays[keys[name]]) > 1), None)
    if matrix is None:
        return from_columns(arrays, source)
    table = from_matrix(np.asarray(arrays[matrix]), source)
    roles = {
        next((keys[name] for name in names if name in keys), None): role
        for role, names in (("label", _LABELS), ("client", _CLIENTS))
    }
    for key, values in arrays.items():
        if key in roles or (np.shape(values) == (table.frame.height,) and not str(key).endswith("_test")):
            table = with_column(table, str(key), values)
            table = replace(table, **{roles[key]: str(key)}) if key in roles else table  # type: ignore[arg-type]
        elif key != matrix:
            table.notes.append(f"Left out the array {key!r} of {source}: it does not go with the rows of {matrix!r}.")
    return table


def read_numpy(path: Path, content: bytes) -> Table:
    if content.startswith(b"PK"):
        open_zip(path, content)
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        return (
            from_matrix(loaded, str(path))
            if isinstance(loaded, np.ndarray)
            else from_named_arrays(dict(loaded), str(path))
        )
    except InputError:
        raise
    except (ValueError, EOFError, MemoryError) as error:
        raise InputError(f"{path} cannot be read as plain NumPy arrays: {error}") from None


def from_memory(source: Any) -> Table:
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.DataFrame):
        return Table.of(source, "the frame")
    if hasattr(source, "columns") and hasattr(source, "items"):
        return from_columns(source, "the frame")
    if isinstance(source, Mapping):
        one_row = all(np.ndim(value) == 0 for value in source.values())
        return from_memory([source]) if one_row else from_named_arrays(source, "the arrays")
    if isinstance(source, tuple) and len(source) == 2 and np.ndim(source[0]) > 1:
        return with_column(from_memory(source[0]), "label", source[1])
    if isinstance(source, Sequence) and source and all(isinstance(row, Mapping) for row in source):
        names = dict.fromkeys(name for row in source for name in row)
        return from_columns({name: [row.get(name) for row in source] for name in names}, "the rows")
    return from_matrix(source if isinstance(source, np.ndarray) else np.array(source, object), "the array")
