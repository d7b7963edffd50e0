"""Choose the reader for a source. A file's content decides, since names are often wrong."""

import os
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.notices import some_of
from frugalfed.core.types import Array
from frugalfed.io import arrays, delimited, files, json_files, numeric_files, statistics_files
from frugalfed.io.names import natural_order
from frugalfed.io.table import TEXT, Table, as_text

_DATA_SUFFIXES = {
    *(".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".arff", ".xlsx", ".xlsm", ".xls", ".ods"),
    *(".parquet", ".pq", ".feather", ".arrow", ".npz", ".npy", ".json", ".jsonl", ".ndjson", ".libsvm", ".svm"),
    *(".dta", ".sav", ".zsav", ".sas7bdat", ".xpt"),
}


class Wanted(NamedTuple):
    """The user's settings that a reader needs.

    Attributes:
        names: Some of the columns' names, which help to find the header.
        sheet: The sheet of a workbook.
        encoding: The encoding of a text file.
    """

    names: Sequence[str] = ()
    sheet: str | None = None
    encoding: str | None = None


def read_source(source: Any, wanted: Wanted, *, gaps: bool = False) -> Table:
    """Read a file, a folder or something in memory. With `gaps`, empty rows among the data are kept."""
    if not isinstance(source, str | os.PathLike):
        return arrays.from_memory(source)
    path = Path(source)
    try:
        table = _read_folder(path, wanted) if path.is_dir() else _read_file(path, wanted)
        return table if gaps else table.without_gaps()
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from None


def _read_file(path: Path, wanted: Wanted) -> Table:
    """A new file format needs its reader, a line here or in `_read_text`, and its suffix above."""
    try:
        content = files.read_bytes(path)
        source = str(path)
        zipped = content.startswith(b"PK\x03\x04")
        if content.startswith((b"PAR1", b"ARROW1")):
            return numeric_files.read_columnar(content, source)
        if content.startswith(b"\x93NUMPY") or (
            zipped and files.open_zip(path, content).namelist()[0].endswith(".npy")
        ):
            return numeric_files.read_numpy(content, source)
        if kind := statistics_files.kind_of(content):
            return statistics_files.read_statistics_file(content, kind, wanted.encoding, source)
        if zipped or content.startswith(b"\xd0\xcf\x11\xe0"):
            from frugalfed.io.workbook import read_workbook

            return read_workbook(content, wanted.names, wanted.sheet, source)
        return _read_text(content, wanted, source)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged or unfinished: {error}") from None
    except UnicodeError as error:
        raise InputError(
            f"{path} is not text in the expected encoding ({_undecodable(error)}). Name its own in `encoding`."
        ) from None


def _undecodable(error: UnicodeError) -> str:
    """The error's own position counts from a part of the file, so the text before it serves better."""
    if not isinstance(error, UnicodeDecodeError):
        return str(error)
    before = error.object[max(error.start - 40, 0) : error.start].decode(error.encoding, "ignore")
    return f"{error.encoding} has no byte {error.object[error.start]:#x}, which follows {before!r}"


def _read_text(content: bytes, wanted: Wanted, source: str) -> Table:
    encoding = wanted.encoding or files.encoding_of(content)
    encoding = "utf-8-sig" if re.fullmatch(r"utf[-_]?8", encoding, re.IGNORECASE) else encoding
    head = content[: 1 << 20].decode(encoding, errors="ignore")
    if "\0" in head[:200]:
        raise InputError(f"{source} is not text, nor in another format that is read here. Save it as CSV in UTF-8.")
    if not wanted.encoding:
        files.announce(source, encoding)
    # JSON under a remark or a Markdown fence must fail as JSON, and not be split at its commas.
    if re.match(r'\s*+((#|//|```).*\n\s*+)*+(\{\s*["}]|\[\s*[{\]])', head):
        return json_files.read_json(content.decode(encoding), wanted.names, source)
    if re.search(r"(?:^|[\r\n])\s*@relation\s", head[:100_000], re.IGNORECASE):
        return delimited.read_arff(content.decode(encoding), source)
    if numeric_files.looks_like_libsvm(head):
        return numeric_files.read_libsvm(content.decode(encoding), source)
    return delimited.read_delimited(content, encoding, wanted.names, source)


def _unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zip") else path


def _read_folder(folder: Path, wanted: Wanted) -> Table:
    """Read a folder that has one file for each client. A client is named after its file."""
    visible = [path for path in folder.iterdir() if not path.name.startswith((".", "~$"))]
    visible.sort(key=lambda path: natural_order(path.name))
    paths = [path for path in visible if path.is_file() and _unpacked_name(path).suffix.lower() in _DATA_SUFFIXES]
    paths = [path for path in paths if path.stem.lower() not in ("readme", "license", "notes")]
    read = {path: _read_file(path, wanted).without_gaps() for path in paths if path.stat().st_size}
    tables = {path: table for path, table in read.items() if len(table)}
    if not tables:
        raise InputError(f"{folder} holds no data file with rows. Put one file for each client in it.")
    parts = list(tables.values())
    first = max(parts, key=lambda table: len(table.columns) if table.format.sparse else 0)
    notes = [note for table in parts for note in table.notes]
    if empty := [path.name for path in paths if path not in tables]:
        notes.append(f"Left out for having no rows: {some_of(empty)}.")
    if ignored := [path.name for path in visible if path not in paths]:
        notes.append(f"Left out, as not data files: {some_of(ignored)}.")
    columns = zip(first.columns, *(_aligned(table, first) for table in parts), strict=True)
    file_of = np.repeat(np.arange(len(parts)), [len(table) for table in parts])
    joined = replace(
        first,
        columns={name: joined_column(pieces) for name, *pieces in columns},
        source=str(folder),
        lines=np.concatenate([table.lines for table in parts]),
        files=[str(path) for path in tables],
        file_of=file_of,
        separators=[table.separators[0] for table in parts],
        notes=notes,
    )
    stems = [_unpacked_name(path).stem for path in tables]
    names = stems if len({stem.casefold() for stem in stems}) == len(stems) else [path.name for path in tables]
    return joined if first.format.client else arrays.with_column(joined, "client", np.array(names)[file_of])


def _aligned(table: Table, template: Table) -> list[Array]:
    """The columns of `table`, in the order that `template` has them."""
    matches = table.lookup(template.names)
    differing = [name for name, match in zip(template.names, matches, strict=True) if match is None]
    differing += sorted(set(table.names).difference(matches))
    if differing and not table.format.sparse:
        raise InputError(
            f"{table.source} and {template.source} must have the same columns, but only one has {some_of(differing)}."
        )
    return [table.columns[match] if match else np.zeros(len(table)) for match in matches]


def joined_column(pieces: list[Array]) -> Array:
    kinds = {cells.dtype.kind for cells in pieces}
    if TEXT.kind in kinds and "O" not in kinds:
        pieces = [as_text(cells) for cells in pieces]
    return np.concatenate(pieces)
