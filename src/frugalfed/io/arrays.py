"""Tables that are already in memory: arrays, frames, and dictionaries of columns or of rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.types import Array
from frugalfed.io.table import TEXT, Table, check_size

_FEATURES = ("x", "features", "data", "x_train")
_ROLES = {"label": ("y", "labels", "label", "target", "y_train"), "client": ("client", "clients")}


def _text(cell: Any, name: str) -> str:
    try:
        text = cell.decode() if isinstance(cell, bytes) else str(cell)
        text.encode()
    except UnicodeError:
        raise InputError(f"Column {name!r} holds {cell!r:.60}, which is not text in UTF-8. Decode it first.") from None
    return "" if not isinstance(cell, str) and text in ("None", "nan", "NaT", "<NA>") else text


def as_column(name: str, values: Any) -> Array:
    """One column from any kind of sequence. Mixed objects become text, to be read like a file's cells."""
    array = np.array(values, object) if isinstance(values, list | tuple) else np.asanyarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name!r} must have one value a row, but has shape {array.shape}.")
    if np.ma.isMaskedArray(array):
        plain = as_column(name, np.ma.getdata(array))
        return np.where(np.ma.getmaskarray(array), "" if plain.dtype == TEXT else np.nan, plain)
    if array.dtype.kind in "fiu":
        return array
    if array.dtype.kind == "b":
        return np.where(array, "true", "false").astype(TEXT)
    if array.dtype.kind == "m":
        return array / np.timedelta64(1, "s")
    if array.dtype.kind == "M":
        return np.where(np.isnat(array), "", array.astype(str)).astype(TEXT)
    cells = array.tolist()
    kinds = {type(cell) for cell in cells} - {type(None)}
    if any(issubclass(kind, timedelta) for kind in kinds):
        return np.array([cell.total_seconds() if isinstance(cell, timedelta) else np.nan for cell in cells])
    if kinds != {int} and kinds <= {int, float, np.float64}:
        return np.array(cells, np.float64)
    return np.array([_text(cell, name) for cell in cells], TEXT)


def with_column(table: Table, role: str, values: Any, name: str | None = None) -> Table:
    """Add a column that was given separately. If its role is `label` or `client`, the table's format records that."""
    name = name or role
    if name in table.columns:
        name = f"{name} (given)"
    cells = as_column(name, values)
    if len(cells) != len(table):
        raise InputError(f"{table.source} has {len(table):,} rows, but its {role} has {len(cells):,}.")
    roles = {role: name} if role in _ROLES else {}
    return replace(table, columns=table.columns | {name: cells}).saying(**roles)


def from_matrix(values: Array, source: str) -> Table:
    """Columns are named x0, x1, ... Rows with more axes are images: (height, width) or channels first."""
    if values.dtype.names:
        return from_columns({name: values[name] for name in values.dtype.names}, source)
    if not 2 <= values.ndim <= 4:
        raise InputError(f"{source} must have a row for each sample, but has shape {values.shape}.")
    flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
    check_size(source, *flat.shape)
    table = from_columns({f"x{index}": cells for index, cells in enumerate(flat.T)}, source)
    image = None if values.ndim == 2 else (1, *values.shape[1:])[-3:]
    return table.saying(array_width=flat.shape[1], image=image)


def from_columns(columns: Mapping[Any, Any], source: str) -> Table:
    return Table.of({str(name): as_column(str(name), values) for name, values in columns.items()}, source)


def from_rows(rows: Sequence[Mapping[Any, Any]], source: str) -> Table:
    names = dict.fromkeys(name for row in rows for name in row)
    check_size(source, len(rows), len(names))
    # Made by `fromiter`, so that a cell that holds a list stays one cell.
    return from_columns({name: np.fromiter((row.get(name) for row in rows), object) for name in names}, source)


def _spread(arrays: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A matrix, such as a tokenizer's `input_ids`, becomes the columns `input_ids[0]`, `input_ids[1]`, ..."""
    for name, values in arrays.items():
        shape: tuple[int, ...] = np.shape(values) if hasattr(values, "shape") else ()
        if len(shape) == 2 and shape[1] > 1:
            yield from ((f"{name}[{place}]", cells) for place, cells in enumerate(np.asanyarray(values).T))
        else:
            yield name, values


def from_named_arrays(arrays: Mapping[str, Any], source: str) -> Table:
    """Read a matrix of features with its labels and clients. Without such a matrix, each array is a column."""
    keys = {str(key).casefold(): key for key in arrays}
    matrix = next((keys[name] for name in _FEATURES if name in keys and np.ndim(arrays[keys[name]]) > 1), None)
    if matrix is None:
        return from_columns(dict(_spread(arrays)), source)
    table = from_matrix(np.asanyarray(arrays[matrix]), source)
    roles = {next((keys[name] for name in names if name in keys), None): role for role, names in _ROLES.items()}
    for key, values in arrays.items():
        if key in roles or (np.shape(values) == (len(table),) and not str(key).endswith("_test")):
            table = with_column(table, roles.get(key, "column"), values, str(key))
        elif key != matrix:
            table.notes.append(f"Left out the array {key!r} of {source}: it does not go with the rows of {matrix!r}.")
    return table


def from_frame(frame: Any, source: str) -> Table:
    """Any frame that Narwhals knows: pandas, Polars, PyArrow, DuckDB and others."""
    import narwhals

    try:
        frame = narwhals.from_native(frame)
    except (TypeError, narwhals.exceptions.DuplicateError) as error:
        raise InputError(f"Cannot read {source}: {error}") from None
    columns = {}
    categorical = set()
    for series in (frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame).iter_columns():
        name = str(series.name)
        kind = series.dtype
        if kind in (narwhals.Categorical, narwhals.Enum):
            categorical.add(name)
        if kind.is_nested():
            columns[name] = np.empty(len(series), object)
        elif kind in (narwhals.Boolean, narwhals.Int64, narwhals.UInt64) and series.null_count():
            # As floats, long identifiers would lose digits.
            columns[name] = np.strings.lower(as_column(name, series.to_list()).astype(TEXT))
        else:
            columns[name] = as_column(name, series.to_numpy())
    return Table.of(columns, source).saying(categorical=categorical, frame=True)


def from_memory(source: Any) -> Table:
    if isinstance(source, Mapping):
        one_row = all(np.ndim(value) == 0 for value in source.values())
        return from_rows([source], "the rows") if one_row else from_named_arrays(source, "the arrays")
    if hasattr(type(source), "columns"):
        return from_frame(source, "the frame")
    if isinstance(source, tuple) and len(source) == 2 and np.ndim(source[0]) > 1:
        return with_column(from_memory(source[0]), "label", source[1])
    if isinstance(source, Sequence) and source and all(isinstance(row, Mapping) for row in source):
        return from_rows(source, "the rows")
    return from_matrix(source if isinstance(source, np.ndarray) else np.array(source, object), "the array")
