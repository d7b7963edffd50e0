"""One site's side of FedNewton: which of its rows it may use, and its sums over them."""

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.notices import counted, some_of, warn
from frugalfed.core.seeds import generator
from frugalfed.core.types import Array, Payload
from frugalfed.data.schema import Schema
from frugalfed.methods.newton.levels import level_rows, levels_of
from frugalfed.methods.newton.likelihoods import Likelihood, likelihood_of
from frugalfed.problems.learner import Learner


def packed(matrix: Array) -> Array:
    """A symmetric matrix's upper half."""
    return matrix[np.triu_indices(len(matrix))]


def unpacked(half: Array, size: int) -> Array:
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size)] = half
    return matrix + np.triu(matrix, 1).T


def reply_shapes(schema: Schema, *, census: bool, robust: bool) -> dict[str, tuple[int, ...]]:
    """The entries of a reply. Each is a sum over a site's rows.

    The census comes once. Its `counts` are the rows, events and groups that were used, the rows that were withheld, and
    whether the site has groups. Its `levels` are each level's rows, events and groups, and whether it is no level.
    """
    size = schema.width + 1
    half = (size * (size + 1) // 2,)
    shapes: dict[str, tuple[int, ...]] = {"sites": (), "total": (), "misfit": (), "gradient": (size,), "hessian": half}
    if census:
        shapes |= {"counts": (5,), "levels": (4, len(levels_of(schema)))}
    return shapes | ({"spread": half} if robust else {})


def _rare_rows(schema: Schema, features: Array, min_count: int) -> tuple[Array, list[str]]:
    """The rows that stand out in a column with fewer than `min_count` others, and those columns' names."""
    features = features.astype(np.float64)
    middle = np.sort(features, axis=0)[len(features) // 2]
    marks = np.hstack([level_rows(schema, features)[0], features != middle])
    columns = [level.column for level in levels_of(schema)]
    columns += [column.name for column in schema.columns for _ in range(column.width)]
    counts = marks.sum(axis=0)
    rare = np.flatnonzero((counts > 0) & (counts < min_count))
    return marks[:, rare].sum(axis=1) > 0, [columns[place] for place in rare]


def _disclosable(likelihood: Likelihood, features: Array, labels: Array, min_count: int) -> tuple[Array, str]:
    """The rows whose sums may leave the site, and why the others' may not.

    A row of the Hessian sums over one category's rows, so it gives the values of a rare category's rows away.
    """
    schema = likelihood.task.schema
    rows = np.arange(len(labels))
    if min_count == 1:
        return rows, ""
    columns: list[str] = []
    while len(rows) >= max(min_count, schema.width + 1):
        rare, names = _rare_rows(schema, features[rows], min_count)
        columns += names
        if not rare.any() and 0 < (withheld := len(labels) - len(rows)) < min_count:
            # The site's summary covers all its rows, so the difference must not give the withheld ones away either.
            rare = generator("withheld rows").permutation(len(rows)) < min_count - withheld
        if not rare.any():
            events = likelihood.events(labels[rows])
            if events is not None and 0 < likelihood.scarcest(np.count_nonzero(events), len(rows)) < min_count:
                return rows[:0], f"few of them have one outcome of {schema.event or schema.label.name!r}"
            return rows, f"few rows share a value of {some_of(list(dict.fromkeys(columns)))}"
        rows = rows[~rare]
    return rows[:0], "they are too few for a model of this size"


class SiteSums:
    """The sums of one client's rows."""

    def __init__(self, client: Learner) -> None:
        self._client = client
        self._likelihood = likelihood_of(client.network.head)
        self._schema = self._likelihood.task.schema
        features, labels, rows, _ = client.held
        usable, self._why_withheld = _disclosable(self._likelihood, features[rows], labels[rows], client.min_count)
        self._withheld = len(rows) - len(usable)
        rows = rows[usable]
        self._inputs = np.column_stack([features[rows], np.ones(len(rows))])
        self._labels = labels[rows]
        self._groups = rows if client.groups is None else client.groups[rows]

    def _by_group(self, values: Array) -> Array:
        distinct, places = np.unique(self._groups, return_inverse=True)
        totals = np.zeros((len(distinct), values.shape[1]))
        np.add.at(totals, places, values)
        return totals

    def _census(self) -> Payload:
        if self._withheld:
            warn(
                f"At {self._client.name!r}, the fit leaves out {counted(self._withheld, 'row')}, since "
                f"{self._why_withheld}. To use them, lower `min_count` there."
            )
        marks, is_no_level = level_rows(self._schema, self._inputs)
        events = self._likelihood.events(self._labels)
        events = np.zeros(len(marks)) if events is None else events
        by_group = self._by_group(marks) > 0
        counts = [len(marks), events.sum(), len(by_group), self._withheld, self._client.groups is not None]
        levels = [marks.sum(axis=0), events @ marks, by_group.sum(axis=0), is_no_level]
        return {"counts": np.array(counts), "levels": np.array(levels)}

    def _at(self, coefficients: Array, ceiling: float, *, robust: bool) -> Payload:
        if not len(self._labels):
            return {}
        derivatives = self._likelihood.derivatives(coefficients, self._inputs, self._labels)
        if derivatives.loss > ceiling:
            # The step went too far, which is all that the server needs to know. These sums could overflow under masks.
            return {"total": 2 * ceiling}
        sums = {
            "total": derivatives.loss,
            "misfit": derivatives.misfit,
            "gradient": derivatives.row_gradients.sum(axis=0),
            "hessian": packed(derivatives.hessian),
        }
        if robust:
            totals = self._by_group(derivatives.row_gradients)
            sums["spread"] = packed(totals.T @ totals)
        return sums

    def reply(self, work: Payload) -> Payload:
        """Each sum is divided by the client's weight, so that the replies' mean is in proportion to the total."""
        coefficients = work["coefficients"]
        if np.shape(coefficients) != (self._schema.width + 1,):
            raise InputError(f"The server sent {np.size(coefficients):,} coefficients, not {self._schema.width + 1:,}.")
        census = bool(work["census"])
        robust = bool(work["robust"])
        sums = self._at(coefficients, work["ceiling"], robust=robust) | {"sites": 1.0}
        if census:
            sums |= self._census()
        weight = self._client.weight or 1.0
        shapes = reply_shapes(self._schema, census=census, robust=robust)
        means = {
            name: np.asarray(sums.get(name, np.zeros(shape)), np.float64) / weight for name, shape in shapes.items()
        }
        return {name: mean if mean.ndim else float(mean) for name, mean in means.items()}
