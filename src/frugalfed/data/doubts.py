"""Signs that a table will mislead: a column that gives the label away, and a site whose column never varies."""

from collections.abc import Iterator, Mapping

import numpy as np

from frugalfed.core.notices import some_of
from frugalfed.core.types import Array
from frugalfed.data.dataset import Dataset
from frugalfed.data.schema import Number
from frugalfed.data.summaries import ColumnSummaries, TableSummary
from frugalfed.io.names import plain_name
from frugalfed.kernels.random import generator

_FEWEST_ROWS, _MOST_ROWS, _MOST_COLUMNS, _BINS = 100, 4000, 1000, 32
# The share of a constant's errors that a leak removes, and its correlation with a number.
_LEAK, _CORRELATION = 0.9, 0.995


def _gain(codes: Array, labels: Array) -> float:
    """The share of a constant's errors on odd rows that each code's commonest label among even rows removes."""
    counts = np.zeros((codes.max() + 1, labels.max() + 1))
    np.add.at(counts, (codes[::2], labels[::2]), 1)
    guesses = (counts + counts.mean(axis=0) / len(codes)).argmax(axis=1)[codes[1::2]]
    wrong = len(guesses) - np.bincount(labels[1::2]).max()
    return 1 - np.sum(guesses != labels[1::2]) / wrong if wrong >= 10 else 0.0


def _codes(inputs: Array, number: bool) -> Array:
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
    codes, places = _codes(inputs, number), np.unique(labels, return_inverse=True)[1]
    # A coarser form of the label, such as "any attack", tells only whether a row has the commonest one.
    usual = (places == np.bincount(places).argmax()).astype(np.int64)
    return _gain(codes, places) > _LEAK or (codes.max() < _BINS // 2 and _gain(codes, usual) > _LEAK)


def leaks(data: Dataset) -> list[str]:
    """From a sample of the training rows."""
    schema, rows = data.schema, generator("leaks").permutation(np.concatenate(data.rows))[:_MOST_ROWS]
    if len(rows) < _FEWEST_ROWS or schema.image or not 1 < len(schema.columns) + len(schema.text) <= _MOST_COLUMNS:
        return []
    features, labels, start, found = data.features[rows], data.labels[rows], 0, []
    for column in schema.columns:
        inputs, start = features[:, start : start + column.width], start + column.width
        if _gives_away(inputs, labels, number=isinstance(column, Number), classes=bool(schema.classes)):
            found.append(column.name)
    advice = "If it will not be known when you predict, name it in `drop`."
    return [f"Column {some_of(found)} alone all but gives the label away. {advice}"] if found else []


def _constants(own: ColumnSummaries, spreads: Mapping[str, tuple[float, float]]) -> Iterator[tuple[float, str, float]]:
    for place, column in enumerate(own.columns):
        mean, spread = spreads.get(plain_name(column.name), (0, 0))
        if spread and not own.m2[place] and own.counts[place] >= 5 and place not in own.unscaled:
            # How many standard errors away. A rare flag is often constant by chance.
            yield abs(own.means[place] - mean) / spread * own.counts[place] ** 0.5, column.name, own.means[place]


def constant_columns(summaries: Mapping[str, TableSummary]) -> list[str]:
    """Of the columns that vary within most sites, from what the sites tell anyway."""
    sites = {name: own.inputs for name, own in summaries.items() if not own.image}
    varying: dict[str, list[tuple[int, float, float]]] = {}
    for own in sites.values():
        for column, *moments in zip(own.columns, own.counts, own.means, own.m2, strict=True):
            if moments[2] > 0:
                varying.setdefault(plain_name(column.name), []).append(tuple(moments))  # type: ignore[arg-type]
    spreads = {}
    for name, told in varying.items():
        counts, means, m2 = np.array(told).T
        if 2 * len(told) >= len(sites):
            spreads[name] = counts @ means / counts.sum(), np.sqrt(m2.sum() / counts.sum())
    found = [(*constant, site) for site, own in sites.items() for constant in _constants(own, spreads)]
    return [
        f"Column {name!r} is always {value:g} at {site!r}, and varies at the other sites. If that stands for a missing "
        f"value, declare it in `missing`, as {name}={value:g}."
        for distance, name, value, site in sorted(found, reverse=True)[:3]
        if distance > 10
    ]
