"""A last model's figures from test rows' sums, each with a 95% interval and beside a constant answer."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from frugalfed.core.types import Array, Metrics, Payload
from frugalfed.models.trained import TrainedModel
from frugalfed.problems.ranking import Ranked, by_question

_Z = 1.959964
# A model must remove this share of a constant answer's error.
_LEAST_GAIN = 0.05
# Fewer test rows than this cannot show that it does not.
_FEWEST_ROWS = 20
# From this AUC upward, a model is said to rank the rows.
_FAIR_AUC = 0.7


class _Figure(NamedTuple):
    """One figure, with its 95% interval and what a constant answer scores."""

    name: str
    value: float
    interval: list[float] | None
    constant: float


def _wilson(share: float, rows: float) -> list[float]:
    pull = _Z**2 / rows
    half = math.sqrt(pull * max(share * (1 - share), 0) + pull**2 / 4)
    return [max((share + pull / 2 - half) / (1 + pull), 0.0), min((share + pull / 2 + half) / (1 + pull), 1.0)]


def _of_mean(rows: float, total: float, squares: float) -> list[float]:
    """The interval of a mean that cannot be negative. It is symmetric in the logarithm, since errors are skewed."""
    mean = total / rows
    error = math.sqrt(max(squares / rows - mean**2, 0) / max(rows - 1, 1))
    factor = math.exp(_Z * min(error / mean, 1)) if mean > 0 else 1.0
    return [mean / factor, mean * factor]


def _auc_rows(auc: float, ranked: Ranked) -> float:
    """The rows of which a share would have this AUC's variance (Hanley and McNeil 1982, as in Newcombe 2006)."""
    no = ranked.no.sum()
    yes = ranked.yes.sum()
    return float(no * yes / (1 + ((no + yes) / 2 - 1) * ((1 - auc) / (2 - auc) + auc / (1 + auc))))


def _ranking(questions: list[Ranked], exact: Array | None) -> Iterator[_Figure]:
    """Means over the classes that have rows on both sides. `exact` has a site's own AUC and average precision."""
    # With several questions, the last is about the top class, and serves only the calibration.
    usable = [ranked for ranked in questions[:-1] or questions if ranked.no.any() and ranked.yes.any()]
    if usable:
        aucs = [ranked.auc() for ranked in usable]
        precisions = [ranked.average_precision() for ranked in usable]
        auc, precision = map(float, (np.mean(aucs), np.mean(precisions)) if exact is None else exact)
        # As if the classes' figures were independent, but never surer than all the rows allow.
        all_rows = float((usable[0].no + usable[0].yes).sum())
        auc_rows = len(usable) ** 2 / sum(1 / _auc_rows(*pair) for pair in zip(aucs, usable, strict=True))
        yield _Figure("auc", auc, _wilson(auc, auc_rows), 0.5)
        rows = len(usable) ** 2 / sum(1 / float(ranked.yes.sum()) for ranked in usable)
        prevalence = float(np.mean([ranked.yes.sum() for ranked in usable])) / all_rows
        yield _Figure("average_precision", precision, _wilson(precision, rows), prevalence)
    if bins := questions[-1].calibration():
        gaps = [abs(entry["predicted"] - entry["observed"]) for entry in bins]
        yield _Figure(
            "calibration_error", float(np.average(gaps, weights=[entry["rows"] for entry in bins])), None, 0.0
        )


def _of_classes(sums: Payload, questions: list[Ranked]) -> Iterator[_Figure]:
    rows, right = sums["overall"].tolist()
    counts, hits = sums["by_class"][:, 1:]
    # Where some classes were withheld, the constant answer is that for the rows that were disclosed.
    shares = counts / sums["by_class"][0].sum() if counts.any() else np.full(len(counts), math.nan)
    yield _Figure("accuracy", right / rows, _wilson(right / rows, rows), float(shares.max()))
    if questions:
        yield from _ranking(questions, sums.get("ranking"))
    if len(counts) == 2:
        for place, name in ((1, "sensitivity"), (0, "specificity")):
            if counts[place]:
                rate = float(hits[place] / counts[place])
                yield _Figure(name, rate, _wilson(rate, float(counts[place])), float(counts.argmax() == place))
    if "brier" in sums and sums["brier"][0]:
        brier = sums["brier"].tolist()
        constant = float(1 - shares @ shares) / (2 if len(counts) == 2 else 1)
        yield _Figure("brier_score", brier[1] / brier[0], _of_mean(*brier), constant)


def _of_numbers(errors: Array, scale: float) -> Iterator[_Figure]:
    """The constant answer is the training rows' mean, which is 0 in these units."""
    rows, absolute, squares, fourth, labels, absolute_labels, label_squares = errors.tolist()
    low, high = _of_mean(rows, squares, fourth)
    rmse = scale * math.sqrt(squares / rows)
    constant = scale * math.sqrt(label_squares / rows)
    yield _Figure("rmse", rmse, [scale * math.sqrt(low), scale * math.sqrt(high)], constant)
    interval = [scale * end for end in _of_mean(rows, absolute, squares)]
    yield _Figure("mae", scale * absolute / rows, interval, scale * absolute_labels / rows)
    spread = label_squares - labels**2 / rows
    if spread > 1e-12 * label_squares:
        interval = [1 - rows * end / spread for end in (high, low)]
        yield _Figure("r2", 1 - squares / spread, interval, 1 - label_squares / spread)


def judged(sums: Payload, model: TrainedModel, *, tables: bool = False) -> Metrics:
    """The figures, their `intervals` and the `constant` answer's; and if asked, the calibration and the thresholds."""
    questions = by_question(sums["groups"], len(model.classes)) if "groups" in sums else []
    if model.classes:
        measured = list(_of_classes(sums, questions)) if "by_class" in sums else []
    else:
        measured = list(_of_numbers(sums["errors"], model.schema.label.scale)) if "errors" in sums else []
    figures: Metrics = {figure.name: figure.value for figure in measured}
    figures["intervals"] = {figure.name: figure.interval for figure in measured if figure.interval}
    figures["constant"] = {figure.name: figure.constant for figure in measured if not math.isnan(figure.constant)}
    if tables and questions:
        figures["calibration"] = questions[-1].calibration()
        if len(model.classes) == 2:
            figures["positive"] = model.classes[1]
            if "auc" in figures:
                figures["thresholds"] = questions[0].thresholds()
    return figures


def no_better_than_constant(figures: Metrics) -> str | None:
    """A warning, if the model deserves it."""
    constant = figures.get("constant", {})
    if (figures.get("test_rows") or 0) < _FEWEST_ROWS:
        return None
    advice = "Try more rounds, or FedAvg if there are gradients; or the columns may not tell the label."
    if "rmse" in constant and figures["rmse"] ** 2 > (1 - _LEAST_GAIN) * constant["rmse"] ** 2:
        scores = f"its test RMSE is {figures['rmse']:.4g}, and the mean's {constant['rmse']:.4g}"
    elif "accuracy" in constant and 1 - figures["accuracy"] > (1 - _LEAST_GAIN) * (1 - constant["accuracy"]):
        scores = f"its test accuracy is {figures['accuracy']:.1%}, and one label's {constant['accuracy']:.1%}"
        if "thresholds" in figures and figures["auc"] >= _FAIR_AUC:
            advice = f"It does rank the rows, with an AUC of {figures['auc']:.2f}, so choose a threshold of your own."
    else:
        return None
    return f"The model is little or no better than a constant answer: {scores}. {advice}"
