"""Predictions as CSV that is safe to open in a spreadsheet."""

import csv
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from frugalfed.core.errors import InputError, RunWarning
from frugalfed.core.notices import harmless, warn
from frugalfed.data.encoder import Encoder
from frugalfed.data.late_labels import cell_of
from frugalfed.fleet.device.predictions import Prediction, prediction_of
from frugalfed.io.cells import Notation
from frugalfed.io.lines import LineReader, standard_input
from frugalfed.models.trained import TrainedModel
from frugalfed.storage.folder import MODEL

_MOST_WARNINGS = 20


@lru_cache(1024, typed=True)
def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    return "" if value is None else harmless(str(value))


def write_predictions(
    model: TrainedModel, rows: Any, out: TextIO, carry: Sequence[str] = (), encoding: str | None = None
) -> None:
    """A row for each input row: the columns to `carry`, the `prediction`, then each class's probability."""
    table = model.table(rows, encoding)
    names = [table.column("carry", name) for name in carry]
    carried = [np.array([*map(harmless, words)], object)[places] for words, places in map(table.distinct, names)]
    outputs = model.outputs(table)
    cells = map(_cell, model.task.written_answers(outputs))
    probabilities = model.task.probabilities(outputs.astype(np.float64)).round(8).tolist()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow([*map(harmless, names), "prediction", *(harmless(f"probability_{name}") for name in model.classes)])
    writer.writerows([*first, *shares] for *first, shares in zip(*carried, cells, probabilities, strict=True))


def csv_lines(out: TextIO) -> Callable[[Prediction], None]:
    """A function that writes each prediction at once, and a header before the first."""
    writer = csv.writer(out, lineterminator="\n")
    has_header = False

    def write(prediction: Prediction) -> None:
        nonlocal has_header
        if not has_header:
            writer.writerow(map(harmless, prediction))
            has_header = True
        writer.writerow(map(_cell, prediction.values()))
        out.flush()

    return write


@contextmanager
def _warning_once(warned: set[str]) -> Iterator[None]:
    """Pass on only warnings that are not among those `warned` of, and only a few."""
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RunWarning)
            yield
    finally:
        for message in (str(warning.message) for warning in caught):
            if message not in warned and len(warned) < _MOST_WARNINGS:
                warned.add(message)
                warn(message)


def answer_stream(
    load: Callable[[], TrainedModel], folder: Path, out: TextIO, carry: Sequence[str], encoding: str | None
) -> None:
    """A line for each row of standard input, blank if it cannot be read. A newer model in `folder` is taken up."""
    model = load()
    written_at = (folder / MODEL).stat().st_mtime_ns
    write = csv_lines(out)
    warned: set[str] = set()
    header_is_sound = False
    notation = Notation()
    for number, row in enumerate(LineReader(model.wanted(encoding), gaps=True).tables(standard_input()), 1):
        last_written = (folder / MODEL).stat().st_mtime_ns
        if last_written != written_at:
            written_at = last_written
            model = load()
        outputs = None
        fault = "It cannot be split into the stream's columns."
        if row is not None:
            if not (header_is_sound or row.format.ragged):
                # A header that lacks a column is wrong for every row.
                Encoder(model.schema).found_in(row)
                header_is_sound = all(row.column("carry", name) for name in carry)
            try:
                with _warning_once(warned):
                    outputs, notation = model.next_outputs(row, notation)
            except InputError as error:
                fault = str(error)
        if outputs is None:
            warn(f"Row {number:,} has no prediction. {fault}")
        write(prediction_of(model, outputs, {name: cell_of(row, name) for name in carry}))
