"""Score a model from counts, so that devices can score it without sending rows.

A row's mark is 1 if it is right and 0 if not, or for regression its squared error.
A tally has a row of counts and a row of summed marks, with a column for each group.
"""

import numpy as np

from frugalfed.core.network import Head
from frugalfed.core.types import Array, Metrics
from frugalfed.data.schema import Schema


def marked(head: Head, schema: Schema, outputs: Array, labels: Array) -> tuple[Array, Array]:
    """Each row's place among `class_groups`, and its mark."""
    answers, targets = head.answers(outputs), head.targets(labels)
    if schema.classes is None:
        return np.zeros(len(labels), np.int64), ((answers.astype(np.float64) - targets) * schema.label.scale) ** 2
    # A test label that training never saw is stored as -1, and is always wrong.
    targets = np.where(labels < 0, -1, targets)
    return targets + 1, answers == targets


def class_groups(head: Head, schema: Schema) -> list[str]:
    return ["(unseen)", *head.class_names(schema.classes)] if schema.classes else ["all"]


def tally(groups: Array, marks: Array, size: int) -> Array:
    known = groups >= 0
    return np.array([np.bincount(groups[known], weights, size) for weights in (None, marks[known])], np.float64)


def scores(head: Head, schema: Schema, by_class: Array, by_client: tuple[Array, list[str]] | None) -> Metrics:
    """With a tally `by_client` and their names, the lists by class and client too."""
    rows, total = by_class.sum(axis=1)
    if not rows:
        return {}
    metric = "accuracy" if schema.classes else "rmse"
    figures: Metrics = {metric: _figure(metric, rows, total)}
    if schema.classes:
        classes = _listed(metric, by_class, class_groups(head, schema))
        recalls = [entry[metric] for entry in classes]
        figures |= {"balanced_accuracy": float(np.mean(recalls)), "worst_class_accuracy": min(recalls)}
        figures |= {"by_class": classes} if by_client else {}
    return figures | ({"by_client": _listed(metric, *by_client)} if by_client else {})


def _figure(metric: str, rows: float, total: float) -> float:
    return float(np.sqrt(total / rows) if metric == "rmse" else total / rows)


def _listed(metric: str, counts: Array, names: list[str]) -> list[Metrics]:
    return [
        {"name": names[group], "rows": int(counts[0, group]), metric: _figure(metric, *counts[:, group])}
        for group in np.flatnonzero(counts[0])
    ]
