"""Divide each client's rows into those it trains on and those it is tested on."""

from collections.abc import Sequence

import numpy as np

from frugalfed.core.seeds import generator
from frugalfed.core.types import Array

# For each client, the rows that are trained on, and those that are held out.
Split = tuple[list[Array], list[Array]]


def set_aside(names: Sequence[str], rows: Sequence[Array], share: float, *seed: object) -> Split:
    """Hold out a random share of each client's rows. At least one row is trained on."""
    kept = []
    held = []
    for name, client_rows in zip(names, rows, strict=True):
        rng = generator(*seed, "set aside", name)
        # Rounding at random keeps the overall share right when clients are tiny.
        count = min(int(share * len(client_rows) + rng.random()), len(client_rows) - 1)
        aside = rng.permutation(len(client_rows)) < count
        kept.append(client_rows[~aside])
        held.append(client_rows[aside])
    return kept, held


def _divided(rows: Sequence[Array], aside: Array) -> Split:
    return [part[~aside[part]] for part in rows], [part[aside[part]] for part in rows]


def set_groups_aside(rows: Sequence[Array], groups: Array, aside: Array) -> Split:
    """Hold out the groups that `aside` marks. Each client trains on at least one group."""
    aside = aside.copy()
    for client_rows in rows:
        if len(client_rows) and aside[groups[client_rows]].all():
            aside[groups[client_rows[0]]] = False
    return _divided(rows, aside[groups])


def _latest(times: Array, share: float) -> Array:
    """Marks about the latest `share` of these times. Equal times stay on one side, unless all are equal."""
    order = np.argsort(times, kind="stable")
    wanted = max(len(times) - round(share * len(times)), 1)
    cuts = np.flatnonzero(np.diff(times[order])) + 1
    cut = cuts[abs(cuts - wanted).argmin()] if len(cuts) and wanted < len(times) else wanted
    return np.argsort(order) >= cut


def set_latest_aside(rows: Sequence[Array], times: Array, groups: Array | None, share: float) -> Split:
    """Hold out each client's latest rows or, with `groups`, the groups that began last."""
    if groups is None:
        aside = np.zeros(len(times), bool)
        for client_rows in rows:
            aside[client_rows] = _latest(times[client_rows], share)
        return _divided(rows, aside)
    aside = np.zeros(groups.max() + 1, bool)
    for client_rows in rows:
        present, places = np.unique(groups[client_rows], return_inverse=True)
        starts = np.full(len(present), np.inf)
        np.minimum.at(starts, places, times[client_rows])
        aside[present] |= _latest(starts, share)
    return set_groups_aside(rows, groups, aside)


def previous_rows(series: Array, times: Array) -> Array:
    """For each row, the last row of its series that has an earlier time, or -1."""
    order = np.lexsort((times, series))
    series = series[order]
    new_moment = np.append(True, (np.diff(series) != 0) | (np.diff(times[order]) != 0))
    before = np.maximum.accumulate(np.arange(len(order)) * new_moment) - 1
    previous = np.empty(len(order), np.int64)
    previous[order] = np.where((before >= 0) & (series[before] == series), order[before], -1)
    return previous
