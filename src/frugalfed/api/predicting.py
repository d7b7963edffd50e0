"""Predictions as CSV that is safe to open in a spreadsheet."""

import csv
from collections.abc import Sequence
from typing import Any, TextIO

import numpy as np

from frugalfed.core.notices import harmless
from frugalfed.models.trained import TrainedModel


def write_predictions(
    model: TrainedModel, rows: Any, out: TextIO, carry: Sequence[str] = (), encoding: str | None = None
) -> None:
    """A row for each input row: the columns to `carry`, the `prediction`, then each class's probability."""
    table = model.table(rows, encoding)
    names = [table.column("carry", name) for name in carry]
    carried = [np.array([*map(harmless, words)], object)[places] for words, places in map(table.distinct, names)]
    outputs = model.outputs(table)
    if model.classes:
        cells = np.array([harmless(name) for name in model.classes])[model.network.head.answers(outputs)].tolist()
    else:
        cells = [f"{answer:.15g}" for answer in model.answers(outputs)]
    probabilities = model.network.head.probabilities(outputs.astype(np.float64)).round(8)
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow([*map(harmless, names), "prediction", *(harmless(f"probability_{name}") for name in model.classes)])
    writer.writerows([*own, *shares] for *own, shares in zip(*carried, cells, probabilities.tolist(), strict=True))
