"""A private run that release 0.2 began finishes its plan as it read its rows then."""

import msgspec

from frugalfed.core.errors import InputError
from frugalfed.data.site_table import ExactSiteTable
from frugalfed.data.summaries import Column, ColumnSummaries, LabelSummary, TableSummary

WARNING = (
    "This run began under release 0.2, and keeps that release's split, columns, classes and scaling. Its ε does not "
    "cover what one row does to those. A new run would."
)


class EarlierSiteTable(ExactSiteTable):
    """Such a run has its schema, so the device tells only its columns' names."""

    def summary(self) -> TableSummary:
        raise InputError("The server begins a run with the weaker privacy of release 0.2. Upgrade it.")

    def header(self) -> TableSummary:
        exact = super().summary()
        columns = [Column(column.name) for column in exact.inputs.columns]
        inputs = ColumnSummaries(columns, [0] * len(columns), [0] * len(columns), [0] * len(columns))
        label = LabelSummary(Column(exact.label.column.name), {}, moments=(0, 0, 0))
        return msgspec.structs.replace(exact, rows=1, inputs=inputs, label=label)
