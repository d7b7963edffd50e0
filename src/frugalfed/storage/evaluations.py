"""A search's log: every point, with each client's value."""

import csv
import io
from collections.abc import Sequence

from frugalfed.core.notices import harmless
from frugalfed.core.types import Metrics, State


def evaluations_of(log: State | None, summary: Metrics) -> list[Metrics]:
    """A dictionary a point. A value is NaN where a call failed, and then so is their mean."""
    if not log or "costs" not in summary:
        return []
    kinds = {name: type(value) for name, value in summary.get("answer", {}).items()}
    evaluations = []
    for round, x, values in zip(log["rounds"].tolist(), log["points"], log["values"], strict=True):
        named = {name: kind(value) for (name, kind), value in zip(kinds.items(), x.tolist(), strict=False)}
        by_client = dict(zip(summary["costs"], values.tolist(), strict=True))
        mean = float(values.mean())
        evaluations.append({"round": round, "x": x, "parameters": named, "value": mean, "values": by_client})
    return evaluations


def as_table(evaluations: Sequence[Metrics]) -> list[list[object]]:
    """A header, and then a row a point."""
    first = evaluations[0]
    names = first["parameters"] or [f"x{place}" for place in range(len(first["x"]))]
    rows = [
        [
            point["round"],
            *(point["parameters"].values() or point["x"].tolist()),
            point["value"],
            *point["values"].values(),
        ]
        for point in evaluations
    ]
    return [["round", *names, "mean", *(f"cost at {name}" for name in first["values"])], *rows]


def as_csv(evaluations: Sequence[Metrics]) -> bytes:
    header, *rows = as_table(evaluations)
    text = io.StringIO()
    csv.writer(text).writerows([[harmless(str(name)) for name in header], *rows])
    return text.getvalue().encode()
