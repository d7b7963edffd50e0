"""A trained model with its encoder: raw rows in, the user's own labels out."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.network import Network
from frugalfed.core.notices import warn
from frugalfed.core.types import Array
from frugalfed.data.schema import Schema

if TYPE_CHECKING:
    from frugalfed.data.table import Table

_ROWS_AT_ONCE = 512


def outputs(network: Network, w: Array, features: Array, rows: Array | None = None) -> Array:
    """The outputs for `rows`, or for all, a piece at a time so that memory stays small."""
    count = len(features if rows is None else rows)
    out = np.empty((count, network.head.outputs), np.float32)
    for start in range(0, count, _ROWS_AT_ONCE):
        piece = slice(start, start + _ROWS_AT_ONCE)
        out[piece] = network.outputs(w, features[piece if rows is None else rows[piece]])
    return out


@dataclass(frozen=True)
class TrainedModel:
    """`rows` is anything that `read_table` reads, or a list of dictionaries. Columns are found by name."""

    network: Network
    parameters: Array
    schema: Schema

    @property
    def classes(self) -> list[str]:
        """In the order of the columns of `probabilities`; empty for regression."""
        return self.network.head.class_names(self.schema.classes or [])

    def table(self, rows: Any) -> "Table":
        from frugalfed.data.readers.sources import read_source

        return read_source(rows, [column.name for column in self.schema.columns], gaps=True)

    def outputs(self, table: "Table") -> Array:
        from frugalfed.data.encoding import encode, odd_rows, parse_like, unseen_categories

        parsed = parse_like(self.schema, table)
        for note in table.notes + unseen_categories(self.schema, parsed) + odd_rows(self.schema, parsed, table):
            warn(note)
        return outputs(self.network, self.parameters, encode(self.schema, parsed, np.arange(table.frame.height)))

    def answers(self, outputs: Array) -> Array:
        answers = self.network.head.answers(outputs)
        if not self.classes:
            return answers.astype(np.float64) * self.schema.label.scale + self.schema.label.mean
        if self.classes == ["false", "true"]:
            return answers == 1
        whole = all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in self.classes)
        return np.array([int(name) for name in self.classes] if whole else self.classes)[answers]

    def predict(self, rows: Any) -> Array:
        """A label or number for each row. Whole numbers come back as integers, and true or false as booleans."""
        return self.answers(self.outputs(self.table(rows)))

    def probabilities(self, rows: Any) -> Array:
        if not self.classes:
            raise InputError("This model predicts a number, so it has no class probabilities.")
        return self.network.head.probabilities(self.outputs(self.table(rows)).astype(np.float64))

    def module(self) -> Any:
        """A copy of the PyTorch module with the trained weights. It takes encoded inputs."""
        if not hasattr(self.network, "trained_module"):
            raise InputError("Only a PyTorch model has a module. Use `parameters`, or `predict`.")
        return self.network.trained_module(self.parameters)
