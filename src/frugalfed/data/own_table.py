"""A device's own table: what it tells of it, and its rows under the schema that the fleet agrees on."""

from typing import Any

import msgspec
import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.notices import log
from frugalfed.data.agreement import TableSummary
from frugalfed.data.dataset import Dataset
from frugalfed.data.encoding import parse_like, unseen_categories
from frugalfed.data.labels import Labels
from frugalfed.data.parsing import ParsedTable
from frugalfed.data.reading import Reading
from frugalfed.data.schema import Moments, Schema
from frugalfed.data.summaries import NumberSummary
from frugalfed.data.summarising import summarise


class OwnTable:
    def __init__(self, source: Any, reading: Reading, name: str, seed: int) -> None:
        self._read = ParsedTable(source, reading, name, seed)
        self.unknown_labels = 0

    def summary(self) -> TableSummary:
        read, labels = self._read, self._read.labels
        rows, classes, quantities = read.rows[0], None, None
        if labels.classes:
            counts = np.bincount(labels.values[rows], minlength=len(labels.classes))
            classes = {name: int(count) for name, count in zip(labels.classes, counts, strict=True) if count}
        if read.task != "classify" and (numbers := read.cells.numbers(labels.name)):
            quantities = NumberSummary(labels.name).having(*vars(Moments.of(numbers.values[rows])).values())
        return TableSummary(
            rows=len(rows),
            columns=summarise(read.parsed, read.rows, read.keep),
            label=labels.name,
            classes=classes,
            quantities=quantities,
            image=read.table.image,
        )

    def dataset(self, schema: Schema) -> Dataset:
        read = self._read
        schema = msgspec.structs.replace(schema, **read.conventions() | {"image": schema.image})
        parsed = parse_like(schema, read.table)
        targets = Labels.read(read.cells, read.labels.name, "classify" if schema.classes else "regress").targets(schema)
        if schema.classes:
            known = targets[read.rows[0]] >= 0
            self.unknown_labels, read.rows = int((~known).sum()), [read.rows[0][known]]
            if not known.any():
                raise InputError(f"No training row of {read.table.source} has one of the run's labels.")
            if self.unknown_labels:
                read.table.notes.append(f"Left out {self.unknown_labels:,} rows whose label is not one of the run's.")
        data = read.dataset(schema, parsed, targets, notes=unseen_categories(schema, parsed))
        log.info("%s", data.describe())
        return data
