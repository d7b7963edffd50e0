"""A trained model with its encoder: raw rows in, the user's own labels out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import InputError
from frugalfed.core.network import Network
from frugalfed.core.notices import warn
from frugalfed.core.types import Array
from frugalfed.data.dataset import with_text
from frugalfed.data.encoder import Encoder, notation_of
from frugalfed.data.labels import labelled_rows, typed_labels
from frugalfed.data.missing_codes import without_codes
from frugalfed.data.options import ReadOptions
from frugalfed.data.schema import Schema
from frugalfed.data.sparse import SparseRows
from frugalfed.io.cells import UNKNOWN, Cells, Notation
from frugalfed.io.sources import Wanted, read_source
from frugalfed.io.table import Table
from frugalfed.models import explaining
from frugalfed.models.dense import DenseNetwork
from frugalfed.tasks.base import Task

_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class TrainedModel:
    """A trained model, which predicts from raw rows.

    Its methods take as `rows` anything that `read_table` reads, or a list of dictionaries. Columns are found by name.
    """

    network: Network
    parameters: Array
    schema: Schema

    @property
    def task(self) -> Task:
        return cast(Task, self.network.head)

    @property
    def classes(self) -> list[str]:
        """In the order of the columns of `probabilities`; empty for regression."""
        return self.task.classes

    def outputs_in_parts(self, features: Array, rows: Array | None = None) -> Iterator[tuple[slice, Array]]:
        """The outputs for `rows`, or for all, a few hundred at a time so that memory stays small."""
        count = len(features if rows is None else rows)
        if isinstance(features, SparseRows) and isinstance(self.network, DenseNetwork):
            features = features.matrix
        for start in range(0, count, _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            yield part, self.network.outputs(self.parameters, features[part if rows is None else rows[part]])

    def encoded_outputs(self, features: Array) -> Array:
        no_rows = np.empty((0, self.network.head.outputs), np.float32)
        return np.concatenate([no_rows, *(outputs for _, outputs in self.outputs_in_parts(features))])

    def wanted(self, encoding: str | None) -> Wanted:
        names = [*(column.name for column in self.schema.columns), *self.schema.text]
        return ReadOptions(encoding=encoding).wanted._replace(names=names)

    def table(self, rows: Any, encoding: str | None = None) -> Table:
        return read_source(rows, self.wanted(encoding), gaps=True)

    def _inputs(self, table: Table, shown: Notation = UNKNOWN) -> tuple[Array, Cells]:
        encoder = Encoder(self.schema)
        cells = Cells(without_codes(table, self.schema.missing), shown, notation_of(self.schema))
        (features,) = encoder.inputs(cells, np.arange(len(table)))
        features = with_text(features, encoder.texts(table), self.network.reader)
        for note in table.notes + encoder.unseen_categories(cells) + encoder.odd_rows(cells):
            warn(note)
        return features, cells

    def outputs(self, table: Table) -> Array:
        return self.encoded_outputs(self._inputs(table)[0])

    def next_outputs(self, row: Table, shown: Notation) -> tuple[Array, Notation]:
        """The outputs for a stream's next row, and the notation that its rows have `shown` with this one."""
        features, cells = self._inputs(row, shown)
        return self.encoded_outputs(features), cells.shown

    def answers(self, outputs: Array) -> Array:
        return self.task.predictions(outputs)

    @property
    def labels(self) -> Array:
        """The classes as `predict` gives them."""
        return typed_labels(self.classes)

    def predict(self, rows: Any, *, encoding: str | None = None) -> Array:
        """A label or number for each row. Whole numbers come back as integers, and lower-case booleans as booleans."""
        return self.answers(self.outputs(self.table(rows, encoding)))

    def probabilities(self, rows: Any, *, encoding: str | None = None) -> Array:
        if not self.classes:
            raise InputError("This model predicts a number, so it has no class probabilities.")
        return self.network.head.probabilities(self.outputs(self.table(rows, encoding)).astype(np.float64))

    def coefficients(self, label: object = None) -> dict[str, float]:
        """A linear model's terms in your own units: of the number, the log-odds, the log count or the log hazard.

        A category's term is "COLUMN=VALUE". It is told against the column's first category, whose own term is 0.
        A blank adds nothing but its own term, "COLUMN is missing".

        Args:
            label: With more than two classes, the one whose score is wanted.
        """
        terms = explaining.terms_by_output(self.network, self.parameters, self.task)
        name = next(iter(terms)) if label is None and len(terms) == 1 else str(label)
        checks.one_of("label", name, terms)
        return {term["name"]: term["value"] for term in terms[name]}

    def importance(self, rows: Any, *, encoding: str | None = None) -> dict[str, float]:
        """How much shuffling each column raises the log loss, or the mean squared error. The largest comes first.

        Args:
            rows: Rows with their labels. It is best if the model was not trained on them.
            encoding: The text encoding, if the rows are in a file.
        """
        table = without_codes(self.table(rows, encoding), self.schema.missing)
        if self.schema.event:
            table = labelled_rows(table, table.column("rows", self.schema.event), "a word on the event")
        label = table.format.label or table.column("rows", self.schema.label.name)
        features, cells = self._inputs(labelled_rows(table, label))
        labels = Encoder(self.schema).targets(cells, label)
        rises = explaining.loss_rises(self.encoded_outputs, self.task, features, labels, 10 * explaining.ROWS)
        return explaining.by_column(self.schema, rises)

    def module(self, raw: bool | None = None) -> Any:
        """A copy of the PyTorch module with the trained weights.

        Args:
            raw: With True, it takes rows in your own units, as `predict` does. With False it is the module alone, and
                takes standardised inputs. Leaving it out means False, with a warning.
        """
        if not hasattr(self.network, "trained_module"):
            raise InputError("Only a PyTorch model has a module. Use `parameters`, or `predict`.")
        if raw and not self.task.has_usual_answers:
            raise InputError("The model's task makes its own answers of the outputs, which a module cannot do.")
        if raw is None and self.schema.encoded:
            warn("This module takes standardised inputs. Ask for module(raw=True) to give it rows in your own units.")
        return self.network.trained_module(self.parameters, self.schema if raw else None)
