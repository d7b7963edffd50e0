"""A search's log for its user: every point, with the cost and the limits of each client that was asked."""

import csv
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from frugalfed.core.call_log import CallLog
from frugalfed.core.notices import harmless
from frugalfed.core.types import Array, Metrics, State


def evaluations_of(log: State | None, summary: Metrics) -> list[Metrics]:
    """A dictionary a point. A value is NaN where a call failed. Their mean is NaN unless every client has one."""
    if not log or "costs" not in summary:
        return []
    sites = list(summary["costs"])
    evaluations = []
    for x, round, values, calls, limits in zip(*CallLog.of(log), strict=True):
        asked = np.flatnonzero(calls)
        evaluations.append(
            {
                "round": int(round),
                "x": x,
                "parameters": _by_name(x, summary),
                "value": float(values.mean()),
                "values": {sites[site]: float(values[site]) for site in asked},
                "limits": {
                    sites[site]: limits[site, ~np.isnan(limits[site])].tolist() for site in asked if limits.size
                },
            }
        )
    return evaluations


def _by_name(x: Array, summary: Metrics) -> Metrics:
    """A point's parameters, each of the kind that it has in the answer."""
    options = summary.get("options", {})
    return {
        name: options[name][int(number)] if name in options else type(like)(number)
        for (name, like), number in zip(summary.get("answer", {}).items(), x.tolist(), strict=False)
    }


def as_table(evaluations: Sequence[Metrics]) -> list[list[Any]]:
    """A header, and then a row a point. A cell is an empty text where a client was not asked."""
    first = evaluations[0]
    names = first["parameters"] or [f"x{place}" for place in range(len(first["x"]))]
    sites = list(dict.fromkeys(site for point in evaluations for site in point["values"]))
    limited = [site for site in sites if any(point["limits"].get(site) for point in evaluations)]
    header = ["round", *names, "mean", *(f"cost at {site}" for site in sites)]
    rows = [
        [
            point["round"],
            *(point["parameters"].values() or point["x"].tolist()),
            point["value"] if len(point["values"]) == len(sites) else "",
            *(point["values"].get(site, "") for site in sites),
            *(max(point["limits"].get(site, []), default="") for site in limited),
        ]
        for point in evaluations
    ]
    return [header + [f"highest limit at {site}" for site in limited], *rows]


def shown_value(value: Any, digits: int = 8) -> str:
    """A cost or a parameter as text. A choice's option need not be a number."""
    if not isinstance(value, float):
        return str(value)
    return "failed" if math.isnan(value) else f"{value:.{digits}g}"


def _cell(value: Any) -> Any:
    return value if isinstance(value, int | float) else harmless(str(value))


def as_csv(evaluations: Sequence[Metrics]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in as_table(evaluations))
    return text.getvalue().encode()
