"""Predict who will have an event sooner."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from frugalfed.core.types import Array, Metrics, Payload
from frugalfed.data.partitions import group_rows
from frugalfed.data.schema import Schema
from frugalfed.tasks.base import Task
from frugalfed.tasks.context import NO_CONTEXT, Context
from frugalfed.tasks.counts import LARGEST_OUTPUT
from frugalfed.tasks.influence import FEWEST_ROWS, Influenced, group_totals
from frugalfed.tasks.intervals import Figure, as_metrics, wilson
from frugalfed.tasks.risk_sets import RiskSets, ranked_pairs

# From this concordance upward, a model is said to rank the rows.
_FAIR_CONCORDANCE = 0.55


def _pair_sums(scores: Array, labels: Array, groups: Array | None) -> Array:
    """One site's sums behind the concordance and its variance. Counts of pairs are divided by the site's rows."""
    pairs, right = (group_totals(counts / len(labels), groups) for counts in ranked_pairs(scores, labels))
    events = np.count_nonzero(group_totals(labels > 0, groups))
    return np.array([pairs.sum(), right.sum(), events, pairs @ pairs, pairs @ right, right @ right])


@dataclass(frozen=True)
class Survival(Task):
    """The task of Cox's model. The output is a log hazard, and rows are compared only within a site or a minibatch.

    A label is the rank of the row's time, and is negative if the row is censored.
    """

    reads: ClassVar[str] = "survival"
    metric: ClassVar[str] = "concordance"
    compares_rows: ClassVar[bool] = True
    is_exponential: ClassVar[bool] = True

    @property
    def outputs(self) -> int:
        return 1

    @property
    def code(self) -> int | None:
        return None

    @property
    def has_own_loss(self) -> bool:
        return False

    def losses(self, outputs: Array, labels: Array) -> Array:
        return RiskSets(outputs[:, 0], labels).losses()

    def slopes(self, outputs: Array, labels: Array) -> Array:
        return RiskSets(outputs[:, 0], labels).slopes()[:, None].astype(outputs.dtype)

    def targets(self, labels: Array) -> Array:
        return labels

    def answers(self, outputs: Array) -> Array:
        return outputs[:, 0]

    def predictions(self, outputs: Array) -> Array:
        """Each row's relative hazard. Only the ratio of two has a meaning."""
        return np.exp(np.minimum(outputs[:, 0].astype(np.float64), LARGEST_OUTPUT))

    @property
    def has_usual_answers(self) -> bool:
        return False

    def linear_scores(self, weights: Array, biases: Array) -> dict[str, tuple[Array, float]]:
        """The logarithm of the relative hazard."""
        return {self.schema.event or "": (weights[0], float(biases[0]))}

    def last_layer_from(self, weights: Array, biases: Array, earlier: Schema) -> tuple[Array, Array]:
        return weights, biases

    def marked(self, outputs: Array, labels: Array) -> tuple[Array, Array]:
        """Only pairs of rows can be right or wrong, so the marks serve only to count the rows."""
        return np.zeros(len(labels), np.int64), np.zeros(len(labels))

    def listed(self, sums: Array, names: list[str]) -> Iterator[Metrics]:
        for group in np.flatnonzero(sums[0]):
            yield {"name": names[group], "rows": int(sums[0, group])}

    def judging_sums(self, outputs: Array, labels: Array, marked_sums: Payload, min_count: int | None) -> Payload:
        return {}

    def context_sums(self, outputs: Array, labels: Array, min_count: int, context: Context = NO_CONTEXT) -> Payload:
        if np.count_nonzero(labels > 0) < min_count:
            return {}
        sites = np.zeros(len(labels), np.int64) if context.sites is None else context.sites + 1
        by_site = [rows for rows in group_rows(sites, 0) if len(rows)]
        return {
            "pairs": sum(_pair_sums(outputs[rows, 0], labels[rows], context.of_rows(rows).groups) for rows in by_site)
        }

    def influenced(self, outputs: Array, labels: Array, fewest: int) -> dict[str, Influenced]:
        pairs, right = ranked_pairs(outputs[:, 0], labels)
        if np.count_nonzero(labels > 0) < max(fewest, FEWEST_ROWS) or not pairs.any():
            return {}
        concordance = float(right.sum() / pairs.sum())
        # Each pair is counted at both of its rows.
        return {"concordance": Influenced(concordance, 2 * (right - concordance * pairs) / pairs.mean())}

    def sum_shapes(self) -> dict[str, tuple[int, ...]]:
        return super().sum_shapes() | {"pairs": (6,)}

    def scores(self, sums: Payload) -> Metrics:
        pairs, right = sums.get("pairs", np.zeros(2))[:2].tolist()
        return {"concordance": min(right / pairs, 1.0)} if pairs > 0 else {}

    def judged(self, sums: Payload) -> Metrics:
        """The interval is Wilson's, at the infinitesimal jackknife's variance."""
        concordance = self.scores(sums).get("concordance")
        if concordance is None:
            return as_metrics(())
        pairs, _, events, pair_squares, products, right_squares = sums["pairs"].tolist()
        variance = 4 * (right_squares - 2 * concordance * products + concordance**2 * pair_squares) / pairs**2
        rows = concordance * (1 - concordance) / variance if variance > 0 else math.inf
        # A few events cannot show the variance, so they count as no more than that many rows.
        if events < 2 * FEWEST_ROWS or not 0 < rows < math.inf:
            rows = max(min(rows or events, events), 1)
        return as_metrics([Figure("concordance", concordance, wilson(concordance, rows), 0.5)])

    def poor_scores(self, figures: Metrics) -> str | None:
        if figures["concordance"] < _FAIR_CONCORDANCE:
            return f"its concordance is {figures['concordance']:.3f}, and that of chance 0.5"
        return None
