"""Excel workbooks."""

import re
import zipfile
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl

from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.data.readers.files import open_zip
from frugalfed.data.readers.grids import HEAD_ROWS, Header, find_header, tidy
from frugalfed.data.table import Table, check_size


def _check_extent(path: Path, archive: zipfile.ZipFile) -> None:
    """The reader fills the whole rectangle around a sheet's cells, however few they are."""
    for name in archive.namelist():
        if name.startswith("xl/worksheets/") and name.endswith(".xml"):
            rows, letters = 0, b"A"
            with archive.open(name) as sheet:
                while piece := sheet.read(1 << 22):
                    for column, row in re.findall(rb' r="([A-Z]+)(\d+)"[^>/]*>', piece):
                        rows, letters = (max(rows, int(row)), max(letters, column, key=lambda text: (len(text), text)))
            check_size(str(path), rows, reduce(lambda number, letter: 26 * number + letter - 64, letters, 0))


def _cells(book: fastexcel.ExcelReader, sheet: str) -> pl.DataFrame:
    text = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
    exact = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
    # As text, numbers come rounded to nine places; the second reading has every digit.
    return pl.DataFrame(
        [
            exact[name]
            .cast(pl.String)
            .zip_with((text[name].cast(pl.Float64, strict=False) != exact[name]).fill_null(False), text[name])
            for name in text.columns
        ]
    ).fill_null("")


def read_workbook(path: Path, content: bytes, wanted: Sequence[str], sheet: str | None) -> Table:
    if content.startswith(b"PK"):
        _check_extent(path, open_zip(path, content))
    try:
        book = fastexcel.read_excel(content)
        if sheet is not None:
            checks.one_of("sheet", sheet, book.sheet_names)
        grids = {name: _cells(book, name) for name in ([sheet] if sheet else book.sheet_names)}
    except fastexcel.FastExcelError as error:
        raise InputError(f"{path} cannot be read as a workbook: {str(error).splitlines()[0]}") from None
    headers: dict[str, Header] = {
        name: header for name, grid in grids.items() if (header := find_header(grid.head(HEAD_ROWS).rows(), wanted))
    }
    if not headers:
        raise InputError(f"{path} is empty.")
    # A sheet of notes may mention a column; the table is the one with data under that name.
    fitting = [name for name, header in headers.items() if header.matched and grids[name].height > header.start]
    if len(fitting) > 1:
        raise SettingError(
            "sheet", f"is needed, since {path} is ambiguous: {fitting[0]!r} and {fitting[1]!r} both have the columns."
        )
    chosen = fitting[0] if fitting else max(headers, key=lambda name: grids[name].height * grids[name].width)
    grid, header = grids[chosen], headers[chosen]
    source = f"{path} (sheet {chosen!r})" if len(grids) > 1 else str(path)
    return tidy(grid.slice(header.start), np.arange(header.start, grid.height) + 1, header.names, source)
