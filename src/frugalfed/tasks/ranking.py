"""How well scores rank and are calibrated, from groups of rows that several sites can pool.

A model's scores answer yes-or-no questions. With two classes there is one question. With more there is one for each
class, and a last one on whether the top class is right.

A group is a set of neighbouring scores with one question and one true answer. It is stored as a row of five numbers:
the question, the answer, the count, and the mean and deviation of the log-odds.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from frugalfed.core.types import Array, Metrics

MOST_CLASSES = 100
_POINTS_A_GROUP = 8
_CALIBRATION_BINS = 10
THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def question_count(classes: int) -> int:
    return 1 if classes == 2 else classes + 1


def _questions(probabilities: Array, targets: Array) -> Iterator[tuple[Array, Array]]:
    classes = probabilities.shape[1]
    if classes == 2:
        yield probabilities[:, 1], targets == 1
        return
    for place in range(classes):
        yield probabilities[:, place], targets == place
    yield probabilities.max(axis=1), probabilities.argmax(axis=1) == targets


def _starts(odds: Array, least: int, most: int) -> Array:
    """Where groups of sorted scores begin. They are smaller toward both ends, where a few rows decide the precision."""
    count = len(odds)
    changes = np.flatnonzero(np.diff(odds, prepend=-np.inf))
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
    blocks = [np.empty((0, 5))]
    for question, (scores, truths) in enumerate(_questions(probabilities, targets)):
        scores = scores.clip(1e-300, 1 - 1e-16)
        odds = np.log(scores) - np.log1p(-scores)
        for answer in (0, 1):
            sorted_odds = np.sort(odds[truths == answer])
            if len(sorted_odds) >= least:
                starts = _starts(sorted_odds, least, most)
                counts = np.diff(starts, append=len(sorted_odds))
                # Measured from a group's first score, so that equal scores stay equal.
                above = sorted_odds - np.repeat(sorted_odds[starts], counts)
                mean, square = (np.add.reduceat(part, starts) / counts for part in (above, above**2))
                groups = np.empty((len(starts), 5))
                groups[:, :2] = question, answer
                groups.T[2:] = counts, sorted_odds[starts] + mean, np.sqrt(np.maximum(square - mean**2, 0))
                blocks.append(groups)
    return np.concatenate(blocks)


def are_groups(groups: object, classes: int) -> bool:
    if not (isinstance(groups, np.ndarray) and groups.ndim == 2 and groups.shape[1] == 5):
        return False
    questions, answers, counts, _, deviations = groups.T
    valid = np.isin(questions, np.arange(question_count(classes))) & np.isin(answers, (0, 1))
    return bool(np.isfinite(groups).all() and (valid & (counts >= 1) & (deviations >= 0)).all())


class Ranked(NamedTuple):
    """One question's distinct log-odds from low to high, with how many rows at each have the answer no, and yes."""

    odds: Array
    no: Array
    yes: Array

    @classmethod
    def of(cls, groups: Array) -> "Ranked":
        """A group's rows are spread evenly, with its mean and deviation."""
        points = np.minimum(groups[:, 2], _POINTS_A_GROUP).astype(np.int64)
        _, answers, counts, means, deviations = np.repeat(groups.astype(np.float64), points, axis=0).T
        place = np.arange(points.sum()) - np.repeat(points.cumsum() - points, points)
        size = np.repeat(points, points)
        steps = (place - (size - 1) / 2) / np.sqrt(np.maximum(size**2 - 1, 1) / 12)
        odds, places = np.unique(means + deviations * steps, return_inverse=True)
        return cls(odds, *(np.bincount(places, (answers == answer) * counts / size, len(odds)) for answer in (0, 1)))

    @property
    def scores(self) -> Array:
        return np.exp(-np.logaddexp(0, -self.odds))

    def auc(self) -> float:
        return float(self.yes @ (self.no.cumsum() - self.no / 2) / (self.yes.sum() * self.no.sum()))

    def average_precision(self) -> float:
        no = self.no[::-1]
        yes = self.yes[::-1]
        return float(yes @ (yes.cumsum() / (yes + no).cumsum()) / yes.sum())

    def calibration(self) -> list[Metrics]:
        """For each tenth of probability that has rows: their mean score, and the share whose answer is yes."""
        scores = self.scores
        rows = self.no + self.yes
        bins = np.searchsorted(np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1], scores)
        counts = np.bincount(bins, rows).tolist()
        predicted = np.bincount(bins, rows * scores).tolist()
        observed = np.bincount(bins, self.yes).tolist()
        return [
            {"rows": max(round(count), 1), "predicted": predicted[place] / count, "observed": observed[place] / count}
            for place, count in enumerate(counts)
            if count
        ]

    def thresholds(self) -> list[Metrics]:
        """What comes of answering yes from each probability upward."""
        table = []
        scores = self.scores
        all_rows = (self.no + self.yes).sum()
        for threshold in THRESHOLDS:
            flagged = scores >= threshold
            false = float(self.no[flagged].sum())
            true = float(self.yes[flagged].sum())
            rates = {"sensitivity": true / float(self.yes.sum()), "specificity": 1 - false / float(self.no.sum())}
            precision = true / (true + false) if true + false else None
            table.append(
                {"threshold": threshold, **rates, "precision": precision, "flagged": (true + false) / all_rows}
            )
        return table


def by_question(groups: Array, classes: int) -> list[Ranked]:
    order = np.argsort(groups[:, 0], kind="stable")
    ends = np.searchsorted(groups[order, 0], np.arange(1, question_count(classes)))
    return [Ranked.of(block) for block in np.split(groups[order], ends)]
