"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections.abc import Sequence
from functools import reduce
from typing import Any

import fastexcel
import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.types import Array
from frugalfed.io.grids import HEAD_ROWS, Header, find_header, tidy
from frugalfed.io.table import TEXT, Table, check_size

# The reader refuses a whole workbook for one of the error values that are newer than it.
_NEWER_ERROR = re.compile(rb'( t="e"[^>]*>(?:<f[^>]*/>|<f[^>]*>[^<]*</f>)?<v>)#(?!N/A<)[^<]*')


def _column_number(letters: bytes) -> int:
    """Column A is 1, and column AA is 27."""
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)


def _mended(content: bytes, source: str) -> bytes:
    """A copy of an xlsx file with every error cell as #N/A. It refuses a sheet that would not fit in memory."""
    mended = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as archive, zipfile.ZipFile(mended, "w") as copy:
        for name in archive.namelist():
            part = archive.read(name)
            if name.startswith("xl/worksheets/") and name.endswith(".xml"):
                # The reader fills the whole rectangle around a sheet's cells, however few they are.
                rows = max(map(int, re.findall(rb'<(?:\w+:)?c r="[A-Z]+(\d+)"[^>/]*>', part)), default=0)
                letters = {*re.findall(rb'<(?:\w+:)?c r="([A-Z]+)\d+"[^>/]*>', part), b"A"}
                check_size(source, rows, max(map(_column_number, letters)))
                part = _NEWER_ERROR.sub(rb"\1#N/A", part)
            copy.writestr(name, part)
    return mended.getvalue()


def _grid(book: fastexcel.ExcelReader, name: str) -> tuple[Array, bool]:
    """A sheet's cells as text, and whether it is visible."""
    as_text = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    as_float = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float")
    grid = np.empty((as_text.height, as_text.width), TEXT)
    for place, (texts, floats) in enumerate(zip(as_text.to_polars(), as_float.to_polars(), strict=True)):
        grid[:, place] = list(map(_exact, texts.to_list(), floats.to_list()))
    return grid, as_text.visible == "visible"


def _exact(text: str | None, number: Any) -> str:
    """A cell's text, with all of a number's digits. The reader's own text is rounded to nine places."""
    rounded = number is not None and text is not None and re.fullmatch(r"-?[\d.]+", text) and float(text) != number
    return repr(number) if rounded else text or ""


def read_workbook(content: bytes, wanted: Sequence[str], sheet: str | None, source: str) -> Table:
    try:
        book = fastexcel.read_excel(_mended(content, source) if content.startswith(b"PK") else content)
        if sheet is not None:
            checks.one_of("sheet", sheet, book.sheet_names)
        sheets = {name: _grid(book, name) for name in ([sheet] if sheet else book.sheet_names)}
    except fastexcel.FastExcelError as error:
        raise InputError(f"{source} cannot be read as a workbook: {str(error).splitlines()[0]}") from None
    grids = {name: grid for name, (grid, _) in sheets.items()}
    visible = {name: shown for name, (_, shown) in sheets.items()}
    headers: dict[str, Header] = {
        name: header for name, grid in grids.items() if (header := find_header(grid[:HEAD_ROWS].tolist(), wanted))
    }
    if not headers:
        raise InputError(f"{source} is empty.")
    # A sheet of notes may mention a column; the table is the one with data under that name.
    fitting = [name for name, header in headers.items() if header.matched and len(grids[name]) > header.start]
    fitting = [name for name in fitting if visible[name]] or fitting
    if len(fitting) > 1:
        raise SettingError(
            "sheet", f"is needed, since {source} is ambiguous: {fitting[0]!r} and {fitting[1]!r} both have the columns."
        )
    chosen = fitting[0] if fitting else max(headers, key=lambda name: (visible[name], grids[name].size))
    grid = grids[chosen]
    header = headers[chosen]
    source = f"{source} (sheet {chosen!r})" if len(grids) > 1 else source
    table = tidy(grid[header.start :], np.arange(header.start, len(grid)) + 1, header.names, source)
    table.notes.extend(header.notes(source))
    return table.saying(fractions=True)
