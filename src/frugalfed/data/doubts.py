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
    """Warnings of columns that alone predict the label, judged on a sample of the training rows."""
    schema, rows = data.schema, generator("leaks").permutation(np.concatenate(data.rows))[:_MOST_ROWS]
    if len(rows) < _FEWEST_ROWS or schema.image or not 1 < len(schema.columns) + len(schema.text) <= _MOST_COLUMNS:
        return []
    features, labels, found = data.features[rows], data.labels[rows], []
    for column, block in schema.blocks():
        if _gives_away(features[:, block], labels, number=isinstance(column, Number), classes=bool(schema.classes)):
            found.append(column.name)
    advice = "If it will not be known when you predict, name it in `drop`."
    return [f"Column {some_of(found)} alone all but gives the label away. {advice}"] if found else []


def _constants(own: ColumnSummaries, spreads: Mapping[str, tuple[float, float]]) -> Iterator[tuple[float, str, float]]:
    for place, column in enumerate(own.columns):
        mean, spread = spreads.get(plain_name(column.name), (0, 0))
        if spread and not own.m2[place] and own.counts[place] >= 5 and place not in own.unscaled:
            # How many standard errors away. A rare flag is often constant by chance.
            yield abs(own.means[place] - mean) / spread * own.counts[place] ** 0.5, column.name, own.means[place]


def _other_units(sites: Mapping[str, ColumnSummaries]) -> Iterator[str]:
    """Where one site's spread is far from all the others', and theirs are alike."""
    spreads: dict[str, list[tuple[float, str, str]]] = {}
    for site, own in sites.items():
        for column, count, m2 in zip(own.columns, own.counts, own.m2, strict=True):
            if m2 > 0 and count >= 10 and column.kind == "numbers":
                spreads.setdefault(plain_name(column.name), []).append(((m2 / count) ** 0.5, site, column.name))
    for found in map(sorted, spreads.values()):
        for (spread, site, name), others in ((found[-1], found[:-1]), (found[0], found[1:])) if found[1:] else ():
            if others[-1][0] < 4 * others[0][0] and (doubt := other_units(name, spread / others[len(others) // 2][0])):
                yield f"At {site!r}, {doubt}."
                break


def other_units(name: str, ratio: float) -> str | None:
    """`ratio` is a site's spread over the other sites'."""
    advice = "If it is in other units, convert it, or it will spoil that column for every site"
    return None if 1 / 50 < ratio < 50 else f"column {name!r} varies {ratio:.3g} times as much as elsewhere. {advice}"


def late_doubts(summary: TableSummary, schema: Schema) -> Iterator[str]:
    """Warnings of columns whose spread at a late device is far from the schema's."""
    scales = {plain_name(own.name): own.scale for own in schema.columns if isinstance(own, Number) and not own.date}
    for column, count, m2 in zip(summary.inputs.columns, summary.inputs.counts, summary.inputs.m2, strict=True):
        if (
            m2 > 0
            and count >= 10
            and schema.encoded
            and not schema.image
            and (scale := scales.get(plain_name(column.name)))
        ):
            yield from filter(None, [other_units(column.name, (m2 / count) ** 0.5 / scale)])


def odd_columns(summaries: Mapping[str, TableSummary]) -> list[str]:
    """Warnings of columns that are constant, or in other units, at one site. The summaries show them."""
    sites = {name: own.inputs for name, own in summaries.items() if not own.image}
    return [*_constant_columns(sites), *islice(_other_units(sites), 3)]


def _constant_columns(sites: Mapping[str, ColumnSummaries]) -> list[str]:
    """Of the columns that vary within most sites."""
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
