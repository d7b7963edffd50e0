"""Summaries with what a few lying clients could do to the schema taken out. Ordinary summaries stay as they are."""

from collections import Counter
from collections.abc import Collection, Sequence
from copy import deepcopy

import numpy as np

from frugalfed.core.types import Array
from frugalfed.data.summaries import TableSummary
from frugalfed.io.names import plain_name

# A client's mean or spread is not believed beyond so many times the others' spread.
_FARTHEST = 6
# A client counts for at most so many times the rows of the largest that is surely honest.
_HEAVIEST = 10
# The names of categories or classes that any client may bring.
_SPARE_NAMES = 20


def honest_bound(values: Array, liars: int) -> Array:
    """The largest value along the first axis that some honest client reaches."""
    return np.sort(values, axis=0)[max(len(values) - 1 - liars, 0)]


def tempered(summaries: Sequence[TableSummary], liars: int) -> list[TableSummary]:
    if not liars:
        return list(summaries)
    copies = [deepcopy(summary) for summary in summaries]
    _cap_rows(copies, liars)
    places = [{plain_name(column.name): at for at, column in enumerate(copy.inputs.columns)} for copy in copies]
    for name in places[0]:
        _temper_column([(copy, at[name]) for copy, at in zip(copies, places, strict=True)], liars)
    _temper_labels(copies, liars)
    return copies


def _cap_rows(summaries: list[TableSummary], liars: int) -> None:
    most = _HEAVIEST * max(int(honest_bound(np.array([summary.rows for summary in summaries]), liars)), 1)
    for summary in summaries:
        inputs = summary.inputs
        summary.rows = min(summary.rows, most)
        for place, count in enumerate(inputs.counts):
            if count > summary.rows:
                inputs.m2[place] *= summary.rows / count
                inputs.counts[place] = summary.rows
        if summary.label.moments and summary.label.moments[0] > most:
            count, mean, m2 = summary.label.moments
            summary.label.moments = (most, mean, m2 * most / count)


def _outliers(moments: Array, liars: int) -> list[int]:
    """The places of those whose count, mean and squared deviations are not to be believed."""
    told = np.flatnonzero(moments[:, 0] > 0)
    if len(told) <= 2 * liars:
        return []
    counts, means, m2 = moments[told].T
    reach = np.maximum(abs(means - np.median(means)), np.sqrt(m2 / counts))
    usual = honest_bound(reach, liars)
    return told[reach > _FARTHEST * usual].tolist() if usual else []


def _most_shared(told: Sequence[Collection[str]], liars: int) -> list[set[str]]:
    """Each client's names, without the rarest of one that tells far more than the others."""
    most = _SPARE_NAMES + 2 * int(honest_bound(np.array([len(names) for names in told]), liars))
    holders = Counter(name for names in told for name in names)
    return [set(sorted(names, key=lambda name: (-holders[name], name))[:most]) for names in told]


def _temper_column(columns: list[tuple[TableSummary, int]], liars: int) -> None:
    entries = [(summary.inputs, place) for summary, place in columns]
    moments = np.array([(inputs.counts[at], inputs.means[at], inputs.m2[at]) for inputs, at in entries], np.float64)
    for client in _outliers(moments, liars):
        inputs, place = entries[client]
        inputs.unscaled = sorted({*inputs.unscaled, place})
        inputs.means[place] = 0.0
        inputs.m2[place] = 0.0
    if sum(bool(inputs.columns[at].withheld) for inputs, at in entries) <= liars:
        for inputs, place in entries:
            inputs.columns[place].withheld = None
    told = [inputs.categories.get(inputs.columns[at].name) for inputs, at in entries]
    kept = _most_shared([names or () for names in told], liars)
    few_withhold = told.count(None) <= liars
    for (inputs, place), names, kept_names in zip(entries, told, kept, strict=True):
        if names is not None or few_withhold:
            inputs.categories[inputs.columns[place].name] = sorted(kept_names)


def _temper_labels(summaries: list[TableSummary], liars: int) -> None:
    labels = [summary.label for summary in summaries]
    for client in _outliers(np.array([label.moments or (0, 0, 0) for label in labels], np.float64), liars):
        labels[client].moments = (0, 0.0, 0.0)
    if sum(label.classes is None for label in labels) > liars:
        return
    # A few clients must not turn classes into a quantity, with fractions or with many values.
    fractional = [label for label in labels if np.mod(label.values, 1).any()]
    most_values = int(honest_bound(np.array([len(label.values) for label in labels]), liars))
    for label, names in zip(labels, _most_shared([label.classes or () for label in labels], liars), strict=True):
        odd = len(label.values) > 2 * most_values + 2 or (len(fractional) <= liars and label in fractional)
        label.classes = {} if odd else {name: rows for name, rows in (label.classes or {}).items() if name in names}
        label.values = [] if odd else label.values
