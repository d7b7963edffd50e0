"""Read a table's label column: the task, the classes, and the targets."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from frugalfed.core import limits
from frugalfed.core.errors import InputError
from frugalfed.core.notices import counted
from frugalfed.core.types import Array
from frugalfed.data.cells import Cells, category_keys, clean_text, named_groups, positions
from frugalfed.data.schema import Moments, Number, Schema
from frugalfed.data.summaries import MOST_NUMBERED_CLASSES, are_quantities
from frugalfed.data.table import Table


def labelled_rows(table: Table, label: str) -> Table:
    present = clean_text(table.frame[label]).is_not_null().to_numpy()
    if not present.any():
        raise InputError(f"{table.source} has no rows with a value in {label!r}.")
    if missing := int((~present).sum()):
        table.notes.append(
            f"Left out {counted(missing, 'row')} without a label. The first is {table.place(int(present.argmin()))}."
        )
    return table.only(present)


@dataclass(frozen=True)
class Labels:
    name: str
    # Positions in `classes`; or, for regression, numbers, where NaN is a missing one.
    values: Array
    classes: list[str] | None

    @classmethod
    def read(cls, cells: Cells, name: str, task: str | None) -> "Labels":
        numbers = None if task == "classify" else cells.numbers(name, required=task == "regress")
        if numbers is not None and np.isnan(numbers.values).any():
            row = int(np.isnan(numbers.values).argmax())
            raise InputError(
                f"{cells.table.place(row)}: the label {name!r} holds numbers, but this cell is "
                f"{cells.table.frame[name][row]!r}. Leave it blank, or set `task` to classify."
            )
        if numbers is not None:
            most = max(MOST_NUMBERED_CLASSES, min(len(numbers.values) // 20, 1000) * cells.table.whole_classes)
            if task == "regress" or are_quantities(np.unique(numbers.values), most):
                return cls(name, numbers.values, None)
        classes, places = named_groups(cells.table.frame[name])
        if len(classes) > limits.MAX_CLASSES:
            raise InputError(
                f"The label {name!r} has {len(classes):,} classes, and the limit is {limits.MAX_CLASSES:,}."
            )
        return cls(name, places, classes)

    def lone_classes(self) -> list[str]:
        """Those with one row, or with up to three among hundreds, which are often slips of the keyboard."""
        few = min(max(len(self.values) // 200, 1), 3)
        return (
            [self.classes[place] for place in np.flatnonzero(np.bincount(self.values) <= few)] if self.classes else []
        )

    def fit(self, rows: list[Array]) -> tuple[Number, list[str] | None]:
        """The label's part of the schema, from training rows only."""
        seen = np.unique(self.values[np.concatenate(rows)])
        if len(seen) < 2:
            only = self.classes[seen[0]] if self.classes else float(seen[0])
            raise InputError(
                f"The label {self.name!r} is {only!r} in every training row, so there is nothing to learn."
            )
        if self.classes:
            return Number(self.name), [self.classes[place] for place in seen]
        moments = Moments.merged(Moments.of(self.values[own]) for own in rows)
        return Number(self.name, float(moments.mean), float(moments.deviation)), None

    def targets(self, schema: Schema) -> Array:
        """A class that training never saw is -1."""
        if schema.classes is None:
            return schema.label.scaled(self.values)
        known = category_keys(pl.Series(schema.classes)).to_list()
        return positions(category_keys(pl.Series(self.classes)), known)[self.values].astype(np.float32)
