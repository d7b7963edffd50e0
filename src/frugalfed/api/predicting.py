"""Predictions as CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Sequence
from typing import Any, TextIO

import numpy as np

from frugalfed.models.trained import TrainedModel

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts with one of these signs, unless an apostrophe comes first."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell) else cell


def write_predictions(model: TrainedModel, rows: Any, out: TextIO, carry: Sequence[str] = ()) -> None:
    """A row for each input row: the columns to `carry`, the `prediction`, then each class's probability."""
    table = model.table(rows)
    names = [table.column("carry", name) for name in carry]
    carried = [["" if cell is None else as_text(str(cell)) for cell in table.frame[name]] for name in names]
    outputs = model.outputs(table)
    if model.classes:
        cells = np.array([as_text(name) for name in model.classes])[model.network.head.answers(outputs)].tolist()
    else:
        cells = [f"{answer:.15g}" for answer in model.answers(outputs)]
    probabilities = model.network.head.probabilities(outputs.astype(np.float64)).round(8)
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow([*map(as_text, names), "prediction", *(f"probability_{name}" for name in model.classes)])
    writer.writerows([*own, *shares] for *own, shares in zip(*carried, cells, probabilities.tolist(), strict=True))
