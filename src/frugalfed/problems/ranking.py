"""How well scores rank and are calibrated, from groups of rows that several sites can pool.

A model's scores answer yes-or-no questions: one for two classes, and for more one a class and a last on whether the
top class is right. A group is neighbouring scores with one question and one true answer. It is a row of five numbers:
the question, the answer, the count, and the mean and deviation of the log-odds.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from frugalfed.core.types import Array, Metrics

MOST_CLASSES = 100
_POINTS_A_GROUP, _CALIBRATION_BINS = 8, 10
THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def question_count(classes: int) -> int:
    return 1 if classes == 2 else classes + 1


def _questions(probabilities: Array, targets: Array) -> Iterator[tuple[Array, Array]]:
    if (classes := probabilities.shape[1]) == 2:
        yield probabilities[:, 1], targets == 1
        return
    for place in range(classes):
        yield probabilities[:, place], targets == place
    yield probabilities.max(axis=1), probabilities.argmax(axis=1) == targets


def _starts(odds: Array, least: int, most: int) -> Array:
    """Where groups of sorted scores begin. They are smaller toward both ends, where a few rows decide the precision."""
    count, changes = len(odds), np.flatnonzero(np.diff(odds, prepend=-np.inf))
    if least == 1 and len(changes) <= most:
        return changes
    if count <= least * most:
        return np.arange(count // least) * count // (count // least)
    starts = [0]
    for start in (count * np.sin(np.pi / 2 * np.arange(most) / most) ** 2).astype(int).tolist():
        if starts[-1] + least <= start <= count - least:
            starts.append(start)
    return np.array(starts)


def score_groups(probabilities: Array, targets: Array, least: int, most: int) -> Array:
    """At most `most` groups for each answer to each question, and none of fewer than `least` rows."""
    found = [np.empty((0, 5))]
    for question, (scores, truths) in enumerate(_questions(probabilities, targets)):
        scores = scores.clip(1e-300, 1 - 1e-16)
        odds = np.log(scores) - np.log1p(-scores)
        for answer in (0, 1):
            if len(own := np.sort(odds[truths == answer])) >= least:
                starts = _starts(own, least, most)
                counts = np.diff(starts, append=len(own))
                # Measured from a group's first score, so that equal scores stay equal.
                above = own - np.repeat(own[starts], counts)
                mean, square = (np.add.reduceat(part, starts) / counts for part in (above, above**2))
                groups = np.empty((len(starts), 5))
                groups[:, :2] = question, answer
                groups.T[2:] = counts, own[starts] + mean, np.sqrt(np.maximum(square - mean**2, 0))
                found.append(groups)
    return np.concatenate(found)


def are_groups(groups: object, classes: int) -> bool:
    if not (isinstance(groups, np.ndarray) and groups.ndim == 2 and groups.shape[1] == 5):
        return False
    questions, answers, counts, _, deviations = groups.T
    known = np.isin(questions, np.arange(question_count(classes))) & np.isin(answers, (0, 1))
    return bool(np.isfinite(groups).all() and (known & (counts >= 1) & (deviations >= 0)).all())


class Ranked(NamedTuple):
    """One question's different log-odds from low to high, with the rows at each whose answer is no, and yes."""

    odds: Array
    no: Array
    yes: Array

    @classmethod
    def of(cls, groups: Array) -> "Ranked":
        """A group's rows are spread evenly, with its mean and deviation."""
        points = np.minimum(groups[:, 2], _POINTS_A_GROUP).astype(np.int64)
        _, answers, counts, means, deviations = np.repeat(groups.astype(np.float64), points, axis=0).T
        place, size = np.arange(points.sum()) - np.repeat(points.cumsum() - points, points), np.repeat(points, points)
        steps = (place - (size - 1) / 2) / np.sqrt(np.maximum(size**2 - 1, 1) / 12)
        odds, places = np.unique(means + deviations * steps, return_inverse=True)
        return cls(odds, *(np.bincount(places, (answers == answer) * counts / size, len(odds)) for answer in (0, 1)))

    @property
    def scores(self) -> Array:
        return np.exp(-np.logaddexp(0, -self.odds))

    def auc(self) -> float:
        return float(self.yes @ (self.no.cumsum() - self.no / 2) / (self.yes.sum() * self.no.sum()))

    def average_precision(self) -> float:
        no, yes = self.no[::-1], self.yes[::-1]
        return float(yes @ (yes.cumsum() / (yes + no).cumsum()) / yes.sum())

    def calibration(self) -> list[Metrics]:
        """For each tenth of probability that has rows: their mean score, and the share whose answer is yes."""
        scores, rows = self.scores, self.no + self.yes
        bins = np.searchsorted(np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1], scores)
        counts, predicted, observed = (np.bincount(bins, own).tolist() for own in (rows, rows * scores, self.yes))
        return [
            {"rows": max(round(count), 1), "predicted": predicted[place] / count, "observed": observed[place] / count}
            for place, count in enumerate(counts)
            if count
        ]

    def thresholds(self) -> list[Metrics]:
        """What comes of answering yes from each probability upward."""
        table, scores, all_rows = [], self.scores, (self.no + self.yes).sum()
        for threshold in THRESHOLDS:
            false, true = (float(own[scores >= threshold].sum()) for own in (self.no, self.yes))
            rates = {"sensitivity": true / float(self.yes.sum()), "specificity": 1 - false / float(self.no.sum())}
            precision = true / (true + false) if true + false else None
            table.append(
                {"threshold": threshold, **rates, "precision": precision, "flagged": (true + false) / all_rows}
            )
        return table


def by_question(groups: Array, classes: int) -> list[Ranked]:
    order = np.argsort(groups[:, 0], kind="stable")
    ends = np.searchsorted(groups[order, 0], np.arange(1, question_count(classes)))
    return [Ranked.of(own) for own in np.split(groups[order], ends)]
