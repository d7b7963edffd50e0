"""Choose the reader for a source. A file's content decides, since names are often wrong."""

import io
import os
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from frugalfed.core.errors import InputError
from frugalfed.core.notices import some_of
from frugalfed.data.names import natural_order
from frugalfed.data.readers import arrays, benchmarks, files
from frugalfed.data.readers.delimited import read_delimited
from frugalfed.data.table import Table, check_size

_DATA_SUFFIXES = {
    *(".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".parquet", ".pq", ".xlsx", ".xlsm", ".xls", ".ods"),
    *(".npz", ".npy", ".json", ".libsvm", ".svm"),
}


def read_source(source: Any, wanted: Sequence[str], sheet: str | None = None, *, gaps: bool = False) -> Table:
    """With `gaps`, empty rows among the data are kept.

    `wanted` names some of the columns, which helps to find the header.
    """
    if not isinstance(source, str | os.PathLike):
        return arrays.from_memory(source)
    path = Path(source)
    try:
        table = _read_folder(path, wanted, sheet) if path.is_dir() else _read_file(path, wanted, sheet)
        return table if gaps else table.without_gaps()
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from None


def _read_file(path: Path, wanted: Sequence[str], sheet: str | None) -> Table:
    content = files.read_bytes(path)
    try:
        if content.startswith(b"PAR1"):
            return _read_parquet(path, content)
        zipped = content.startswith(b"PK\x03\x04")
        if content.startswith(b"\x93NUMPY") or (
            zipped and files.open_zip(path, content).namelist()[0].endswith(".npy")
        ):
            return arrays.read_numpy(path, content)
        if zipped or content.startswith(b"\xd0\xcf\x11\xe0"):
            from frugalfed.data.readers.workbook import read_workbook

            return read_workbook(path, content, wanted, sheet)
    except (zipfile.BadZipFile, zlib.error, pl.exceptions.PolarsError) as error:
        raise InputError(f"{path} is damaged or unfinished: {str(error).splitlines()[0]}") from None
    encoding = files.encoding_of(path, content)
    head = content[: 1 << 20].decode(encoding, errors="ignore")
    if head.lstrip().startswith("{") or ".json" in path.name.lower():
        return benchmarks.read_leaf(path, content.decode(encoding))
    if benchmarks.looks_like_libsvm(head):
        return benchmarks.read_libsvm(path, content.decode(encoding))
    return read_delimited(path, content, encoding, wanted)


def _read_parquet(path: Path, content: bytes) -> Table:
    scan = pl.scan_parquet(io.BytesIO(content))
    check_size(str(path), scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
    return Table.of(scan.collect(), str(path))


def _without_gz(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def _read_folder(folder: Path, wanted: Sequence[str], sheet: str | None) -> Table:
    """A file a client, named after the file."""
    visible = sorted(
        (path for path in folder.iterdir() if not path.name.startswith((".", "~$"))),
        key=lambda path: natural_order(path.name),
    )
    paths = [
        path
        for path in visible
        if path.is_file()
        and _without_gz(path).suffix.lower() in _DATA_SUFFIXES
        and path.stem.lower() not in ("readme", "license", "notes")
    ]
    empty = [path for path in paths if not path.stat().st_size]
    read = {path: _read_file(path, wanted, sheet).without_gaps() for path in paths if path not in empty}
    empty += [path for path, table in read.items() if not table.frame.height]
    tables = {path: table for path, table in read.items() if table.frame.height}
    if not tables:
        raise InputError(f"{folder} holds no data file with rows. Put one file for each client in it.")
    first = (
        max(tables.values(), key=lambda table: table.frame.width)
        if all(t.sparse for t in tables.values())
        else next(iter(tables.values()))
    )
    frame = pl.concat([aligned(table, first) for table in tables.values()], how="vertical_relaxed")
    file_of = np.repeat(np.arange(len(tables)), [table.frame.height for table in tables.values()])
    notes = [note for table in tables.values() for note in table.notes]
    if empty:
        notes.append(f"Left out for having no rows: {some_of([path.name for path in empty])}.")
    if ignored := [path.name for path in visible if path not in paths]:
        notes.append(f"Left out, as not data files: {some_of(ignored)}.")
    separators = [table.separator for table in tables.values()]
    joined = replace(
        first,
        frame=frame,
        source=str(folder),
        lines=np.concatenate([table.lines for table in tables.values()]),
        files=[str(path) for path in tables],
        file_of=file_of,
        separators=separators if len(set(separators)) > 1 else (),
        notes=notes,
    )
    if first.client:
        return joined
    stems = [_without_gz(path).stem for path in tables]
    names = stems if len({stem.casefold() for stem in stems}) == len(stems) else [path.name for path in tables]
    return arrays.with_column(joined, "client", pl.Series(names).gather(file_of))


def aligned(table: Table, model: Table) -> pl.DataFrame:
    """`table` with the columns of `model`, in their order."""
    found = table.lookup(model.frame.columns)
    differing = [name for name, own in zip(model.frame.columns, found, strict=True) if own is None]
    differing += [name for name in table.frame.columns if name not in set(found)]
    if differing and not table.sparse:
        raise InputError(
            f"{table.source} and {model.source} must have the same columns, but only one has {some_of(differing)}."
        )
    zeros = pl.zeros(table.frame.height, eager=True)
    return pl.DataFrame(
        [(table.frame[own] if own else zeros).alias(name) for name, own in zip(model.frame.columns, found, strict=True)]
    )
