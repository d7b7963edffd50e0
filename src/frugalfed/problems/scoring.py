"""Score a model on test rows."""

import numpy as np

from frugalfed.core.network import Network
from frugalfed.core.types import Array, Metrics
from frugalfed.data.dataset import Dataset
from frugalfed.models.trained import outputs


def test_scores(network: Network, w: Array, data: Dataset, *, detailed: bool) -> Metrics:
    if not len(data.test_labels):
        return {}
    head = network.head
    answers = head.answers(outputs(network, w, data.test_features))
    targets = head.targets(data.test_labels)
    if data.schema.classes is None:
        squares = ((answers.astype(np.float64) - targets) * data.schema.label.scale) ** 2
        scores: Metrics = {"rmse": float(np.sqrt(squares.mean()))}
        if detailed:
            scores["by_client"] = _by_group("rmse", squares, data.test_clients, data.names)
        return scores
    # A test label that training never saw is stored as -1, and is always wrong.
    targets = np.where(data.test_labels < 0, -1, targets)
    right = answers == targets
    by_class = _by_group("accuracy", right, targets + 1, ["(unseen)", *head.class_names(data.schema.classes)])
    recalls = [entry["accuracy"] for entry in by_class]
    scores = {
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(np.mean(recalls)),
        "worst_class_accuracy": min(recalls),
    }
    if detailed:
        scores |= {"by_class": by_class, "by_client": _by_group("accuracy", right, data.test_clients, data.names)}
    return scores


def _by_group(metric: str, values: Array, groups: Array, names: list[str]) -> list[Metrics]:
    known = groups >= 0
    counts = np.bincount(groups[known], minlength=len(names))
    means = np.bincount(groups[known], values[known], len(names)) / np.maximum(counts, 1)
    figures = np.sqrt(means) if metric == "rmse" else means
    return [
        {"name": names[group], "rows": int(counts[group]), metric: float(figures[group])}
        for group in np.flatnonzero(counts)
    ]
