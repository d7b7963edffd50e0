"""Predictions as CSV that is safe to open in a spreadsheet."""

import csv
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from frugalfed.core.errors import InputError, RunWarning
from frugalfed.core.notices import harmless, warn
from frugalfed.data.encoder import Encoder
from frugalfed.data.late_labels import cell_of
from frugalfed.fleet.device.answers import Prediction, prediction_of
from frugalfed.io.lines import LineReader, standard_input
from frugalfed.models.trained import TrainedModel
from frugalfed.storage.folder import MODEL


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


def csv_lines(out: TextIO) -> Callable[[Prediction], None]:
    """Writes each at once, under the first one's header."""
    writer, begun = csv.writer(out, lineterminator="\n"), False

    def cell(value: object) -> str:
        return "" if value is None else f"{value:.15g}" if isinstance(value, float) else harmless(str(value))

    def write(prediction: Prediction) -> None:
        nonlocal begun
        writer.writerows([*[map(harmless, prediction)] * (not begun), map(cell, prediction.values())])
        begun = True
        out.flush()

    return write


def answer_stream(
    load: Callable[[], TrainedModel], folder: Path, out: TextIO, carry: Sequence[str], encoding: str | None
) -> None:
    """A line for each row of standard input, blank if it cannot be read. A newer model in `folder` is taken up."""
    model, write, said, sound = load(), csv_lines(out), set[str](), False
    stamp, wanted = (folder / MODEL).stat().st_mtime_ns, model.wanted(encoding)
    for number, row in enumerate(LineReader(wanted, gaps=True).tables(standard_input()), 1):
        if stamp != (stamp := (folder / MODEL).stat().st_mtime_ns):
            model = load()
        outputs, fault = None, "It cannot be split into the stream's columns."
        if row is not None:
            if not (sound or row.format.ragged):
                # A header that lacks a column is wrong for every row.
                Encoder(model.schema).found_in(row)
                sound = all(row.column("carry", name) for name in carry)
            with warnings.catch_warnings(record=True) as notes:
                warnings.simplefilter("always", RunWarning)
                try:
                    outputs = model.outputs(row)
                except InputError as error:
                    fault = str(error)
            for note in [text for own in notes if (text := str(own.message)) not in said and len(said) < 20]:
                said.add(note)
                warn(note)
        if outputs is None:
            warn(f"Row {number:,} has no prediction. {fault}")
        write(prediction_of(model, outputs, {name: cell_of(row, name) for name in carry}))
