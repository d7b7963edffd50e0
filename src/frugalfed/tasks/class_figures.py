"""A classifier's last figures, from the sums of its test rows."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from frugalfed.core.types import Array, Payload
from frugalfed.tasks.intervals import Figure, mean_interval, wilson
from frugalfed.tasks.ranking import Ranked


def _auc_rows(auc: float, ranked: Ranked) -> float:
    """The rows of which a share would have this AUC's variance (Hanley and McNeil 1982, as in Newcombe 2006)."""
    no = ranked.no.sum()
    yes = ranked.yes.sum()
    return float(no * yes / (1 + ((no + yes) / 2 - 1) * ((1 - auc) / (2 - auc) + auc / (1 + auc))))


def _ranking(questions: list[Ranked], exact: Array | None, design_effect: float) -> Iterator[Figure]:
    """Means over the classes that have rows on both sides. `exact` has a site's own AUC and average precision."""
    # With several questions, the last is about the top class, and serves only the calibration.
    usable = [ranked for ranked in questions[:-1] or questions if ranked.no.any() and ranked.yes.any()]
    if usable:
        aucs = [ranked.auc() for ranked in usable]
        precisions = [ranked.average_precision() for ranked in usable]
        auc, precision = map(float, (np.mean(aucs), np.mean(precisions)) if exact is None else exact)
        # The intervals treat the classes' figures as independent.
        all_rows = float((usable[0].no + usable[0].yes).sum())
        auc_rows = len(usable) ** 2 / sum(1 / _auc_rows(*pair) for pair in zip(aucs, usable, strict=True))
        yield Figure("auc", auc, wilson(auc, auc_rows / design_effect), 0.5)
        rows = len(usable) ** 2 / sum(1 / float(ranked.yes.sum()) for ranked in usable)
        prevalence = float(np.mean([ranked.yes.sum() for ranked in usable])) / all_rows
        yield Figure("average_precision", precision, wilson(precision, rows / design_effect), prevalence)
    if bins := questions[-1].calibration():
        gaps = [abs(entry["predicted"] - entry["observed"]) for entry in bins]
        yield Figure("calibration_error", float(np.average(gaps, weights=[entry["rows"] for entry in bins])), None, 0.0)


def class_figures(sums: Payload, questions: list[Ranked], effects: Mapping[str, float]) -> Iterator[Figure]:
    """`effects` has the design effect of each figure."""
    rows, right = sums["overall"].tolist()
    counts, hits = sums["by_class"][:, 1:]
    # Where some classes were withheld, the constant answer is that for the rows that were disclosed.
    shares = counts / sums["by_class"][0].sum() if counts.any() else np.full(len(counts), math.nan)
    yield Figure("accuracy", right / rows, wilson(right / rows, rows / effects["accuracy"]), float(shares.max()))
    if questions:
        yield from _ranking(questions, sums.get("ranking"), effects["auc"])
    if len(counts) == 2:
        for place, name in ((1, "sensitivity"), (0, "specificity")):
            if counts[place]:
                rate = float(hits[place] / counts[place])
                yield Figure(
                    name, rate, wilson(rate, float(counts[place]) / effects[name]), float(counts.argmax() == place)
                )
    if "brier" in sums and sums["brier"][0]:
        scored, total, squares = sums["brier"].tolist()
        constant = float(1 - shares @ shares) / (2 if len(counts) == 2 else 1)
        yield Figure(
            "brier_score", total / scored, mean_interval(scored, total, squares, effects["brier_score"]), constant
        )
