"""Signs that a table will mislead: a column that gives the label away, or a site whose column is unlike the others'."""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from frugalfed.core.notices import some_of
from frugalfed.core.seeds import generator
from frugalfed.core.types import Array
from frugalfed.data.dataset import Dataset
from frugalfed.data.schema import Number, Schema
from frugalfed.data.summaries import ColumnSummaries, TableSummary
from frugalfed.io.names import plain_name

_FEWEST_ROWS = 100
_MOST_ROWS = 4000
_MOST_COLUMNS = 1000
_BINS = 32
# A column gives a class away if it removes this share of the errors of always guessing the commonest class.
_LEAK = 0.9
# A column gives a number away if their correlation is above this.
_CORRELATION = 0.995


def _gain(codes: Array, labels: Array) -> float:
    """The share of a constant guess's errors that the codes remove.

    The even rows give each code's commonest label, and the odd rows test it.
    """
    counts = np.zeros((codes.max() + 1, labels.max() + 1))
    np.add.at(counts, (codes[::2], labels[::2]), 1)
    guesses = (counts + counts.mean(axis=0) / len(codes)).argmax(axis=1)[codes[1::2]]
    wrong = len(guesses) - np.bincount(labels[1::2]).max()
    return 1 - np.sum(guesses != labels[1::2]) / wrong if wrong >= 10 else 0.0


def _codes(inputs: Array, number: bool) -> Array:
    """One column's inputs as whole numbers: each row's category, or the bin of its value."""
    if not number:
        return np.unique(np.where(inputs.any(axis=1), inputs.argmax(axis=1), -1), return_inverse=True)[1]
    values = np.where(inputs[:, 1:].any(axis=1), np.inf, inputs[:, 0])
    distinct = np.unique(values)
    edges = distinct if len(distinct) <= 4 * _BINS else np.sort(values)[:: len(values) // _BINS]
    return np.searchsorted(edges, values)


def _gives_away(inputs: Array, labels: Array, *, number: bool, classes: bool) -> bool:
    if not classes:
        return (
            number
            and inputs[:, 0].std() * labels.std() > 0
            and abs(np.corrcoef(inputs[:, 0], labels)[0, 1]) > _CORRELATION
        )
    codes = _codes(inputs, number)
    places = np.unique(labels, return_inverse=True)[1]
    # A coarser form of the label, such as "any attack", tells only whether a row has the commonest one.
    usual = (places == np.bincount(places).argmax()).astype(np.int64)
    return _gain(codes, places) > _LEAK or (codes.max() < _BINS // 2 and _gain(codes, usual) > _LEAK)


def leaks(data: Dataset) -> list[str]:
    """Warnings of columns that alone predict the label, judged on a sample of the training rows."""
    schema = data.schema
    rows = generator("leaks").permutation(np.concatenate(data.rows))[:_MOST_ROWS]
    if len(rows) < _FEWEST_ROWS or schema.image or not 1 < len(schema.columns) + len(schema.text) <= _MOST_COLUMNS:
        return []
    features = data.features[rows]
    labels = data.labels[rows]
    leaking = []
    for column, block in schema.blocks():
        if _gives_away(features[:, block], labels, number=isinstance(column, Number), classes=bool(schema.classes)):
            leaking.append(column.name)
    advice = "If it will not be known when you predict, name it in `drop`."
    return [f"Column {some_of(leaking)} alone all but gives the label away. {advice}"] if leaking else []


def _constants(
    inputs: ColumnSummaries, spreads: Mapping[str, tuple[float, float]]
) -> Iterator[tuple[float, str, float]]:
    """For each column that is constant at one site: its distance from the others' mean, its name and its value."""
    for place, column in enumerate(inputs.columns):
        mean, spread = spreads.get(plain_name(column.name), (0, 0))
        if spread and not inputs.m2[place] and inputs.counts[place] >= 5 and place not in inputs.unscaled:
            value = inputs.means[place]
            # In standard errors, since a rare flag is often constant by chance.
            distance = abs(value - mean) / spread * inputs.counts[place] ** 0.5
            yield distance, column.name, value


def _other_units(sites: Mapping[str, ColumnSummaries]) -> Iterator[str]:
    """Warnings of columns whose spread is alike at all sites but one, and far off at that one."""
    spreads: dict[str, list[tuple[float, str, str]]] = {}
    for site, inputs in sites.items():
        for column, count, m2 in zip(inputs.columns, inputs.counts, inputs.m2, strict=True):
            if m2 > 0 and count >= 10 and column.kind == "numbers":
                spreads.setdefault(plain_name(column.name), []).append(((m2 / count) ** 0.5, site, column.name))
    for ranked in map(sorted, spreads.values()):
        if len(ranked) < 2:
            continue
        # Only the widest or the narrowest spread can be the odd one.
        for (spread, site, name), others in ((ranked[-1], ranked[:-1]), (ranked[0], ranked[1:])):
            others_alike = others[-1][0] < 4 * others[0][0]
            median = others[len(others) // 2][0]
            if others_alike and (warning := other_units(name, spread / median)):
                yield f"At {site!r}, {warning}."
                break


def other_units(name: str, ratio: float) -> str | None:
    """A warning if a column seems to be in other units. `ratio` is one site's spread over the other sites'."""
    advice = "If it is in other units, convert it, or it will spoil that column for every site"
    return None if 1 / 50 < ratio < 50 else f"column {name!r} varies {ratio:.3g} times as much as elsewhere. {advice}"


def late_warnings(summary: TableSummary, schema: Schema) -> Iterator[str]:
    """Warnings of columns whose spread at a late device is far from the schema's."""
    if not schema.encoded or schema.image:
        return
    scales = {
        plain_name(column.name): column.scale
        for column in schema.columns
        if isinstance(column, Number) and not column.date
    }
    for column, count, m2 in zip(summary.inputs.columns, summary.inputs.counts, summary.inputs.m2, strict=True):
        scale = scales.get(plain_name(column.name))
        if scale and m2 > 0 and count >= 10:
            spread = (m2 / count) ** 0.5
            if warning := other_units(column.name, spread / scale):
                yield warning


def odd_columns(summaries: Mapping[str, TableSummary]) -> list[str]:
    """Warnings of columns that are constant, or in other units, at one site."""
    sites = {name: summary.inputs for name, summary in summaries.items() if not summary.image}
    return [*_constant_columns(sites), *islice(_other_units(sites), 3)]


def _constant_columns(sites: Mapping[str, ColumnSummaries]) -> list[str]:
    """Warnings of columns that are constant at one site, but vary within most sites."""
    varying: dict[str, list[tuple[int, float, float]]] = {}
    for inputs in sites.values():
        for column, count, mean, squares in zip(inputs.columns, inputs.counts, inputs.means, inputs.m2, strict=True):
            if squares > 0:
                varying.setdefault(plain_name(column.name), []).append((count, mean, squares))
    spreads = {}
    for name, moments in varying.items():
        counts, means, m2 = np.array(moments).T
        if 2 * len(moments) >= len(sites):
            spreads[name] = counts @ means / counts.sum(), np.sqrt(m2.sum() / counts.sum())
    constants = [(*constant, site) for site, inputs in sites.items() for constant in _constants(inputs, spreads)]
    return [
        f"Column {name!r} is always {value:g} at {site!r}, and varies at the other sites. If that stands for a missing "
        f"value, declare it in `missing`, as {name}={value:g}."
        for distance, name, value, site in sorted(constants, reverse=True)[:3]
        if distance > 10
    ]
