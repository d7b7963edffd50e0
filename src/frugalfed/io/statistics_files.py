"""The files of Stata, SPSS and SAS, which pyreadstat reads."""

import io
import re
from typing import Any, NamedTuple

from frugalfed.core.errors import InputError
from frugalfed.core.extras import optional
from frugalfed.core.notices import some_of
from frugalfed.io.arrays import from_columns
from frugalfed.io.table import Table, check_size


class Kind(NamedTuple):
    """A format: its program, how its files begin, and pyreadstat's function for it."""

    program: str
    beginning: bytes
    reader: str


_KINDS = (
    # Before Stata 13, a file began with its version, its byte order and its type.
    Kind("Stata", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "read_dta"),
    Kind("SPSS", rb"\$FL[23]", "read_sav"),
    Kind("SAS", rb"\x00{12}\xc2\xea\x81\x60", "read_sas7bdat"),
    Kind("SAS", rb"HEADER RECORD\*{7}LIB", "read_xport"),
)


def kind_of(content: bytes) -> Kind | None:
    return next((kind for kind in _KINDS if re.match(kind.beginning, content)), None)


def _with_value_labels(columns: dict[str, Any], value_labels: dict[str, dict[Any, str]], source: str) -> Table:
    """A column whose every value has a label is one of categories. Any other keeps its values."""
    categorical = set()
    notes = []
    for name, labels in value_labels.items():
        # Only NaN differs from itself.
        present = {value for value in columns[name] if value not in (None, "") and value == value}
        if present <= labels.keys():
            columns[name] = [labels.get(value) for value in columns[name]]
            categorical.add(name)
        elif labelled := [f"{value}={label}" for value, label in labels.items() if value in present]:
            notes.append(
                f"Column {name!r} has labels for only some values, and is read without them: {some_of(labelled)}. "
                "Declare any that stands for a missing value in `missing`."
            )
    table = from_columns(columns, source)
    table.notes.extend(notes)
    return table.saying(categorical=categorical)


def read_statistics_file(content: bytes, kind: Kind, encoding: str | None, source: str) -> Table:
    pyreadstat = optional("pyreadstat", "stats", f"Reading the {kind.program} file {source}")
    read = getattr(pyreadstat, kind.reader)
    try:
        _, about = read(io.BytesIO(content), metadataonly=True, encoding=encoding, output_format="dict")
        check_size(source, about.number_rows or 0, about.number_columns)
        columns, about = read(io.BytesIO(content), encoding=encoding, output_format="dict")
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        raise InputError(f"{source} cannot be read as a {kind.program} file: {error}") from None
    return _with_value_labels(columns, about.variable_value_labels, source)
