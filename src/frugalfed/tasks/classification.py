"""Predict one of several classes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from frugalfed.core.errors import SettingError
from frugalfed.core.notices import some_of
from frugalfed.core.types import Array, Metrics, Payload
from frugalfed.data.labels import places_among, typed_labels
from frugalfed.data.schema import Schema
from frugalfed.kernels.layouts import PARITY, SOFTMAX
from frugalfed.tasks import influence, ranking
from frugalfed.tasks.base import LEAST_GAIN, Task
from frugalfed.tasks.class_figures import class_figures
from frugalfed.tasks.influence import Influenced
from frugalfed.tasks.intervals import as_metrics

# The most groups of scores that one process keeps for one answer to one question.
_GROUPS_KEPT = 20_000
# The most groups of scores in all of a device's message.
_GROUPS_SENT = 2400
# From this AUC upward, a model is said to rank the rows.
_FAIR_AUC = 0.6


def withheld(counts: Array, min_count: int) -> Array:
    """Which of the groups by class are too small to disclose."""
    hidden = counts < min_count
    # The total less the other groups would give a few hidden rows away, so the next smallest hides with them.
    if 0 < counts[hidden].sum() < min_count:
        hidden[np.where(hidden, np.inf, counts).argmin()] = True
    return hidden


def _brier_scores(probabilities: Array, targets: Array) -> Array:
    squares = (probabilities**2).sum(axis=1) - 2 * probabilities[np.arange(len(targets)), targets] + 1
    return np.maximum(squares, 0) / (2 if probabilities.shape[1] == 2 else 1)


@dataclass(frozen=True)
class Classification(Task):
    """The task of predicting a class, with one output a class and cross-entropy as its loss.

    A label is its class's place in `classes`, which `targets` gives as a whole number.
    """

    reads: ClassVar[str] = "classify"
    metric: ClassVar[str] = "accuracy"
    grouped_figures: ClassVar[tuple[str, ...]] = ("accuracy", "auc", "sensitivity", "specificity", "brier_score")

    @property
    def classes(self) -> list[str]:
        return self.schema.classes or []

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @cached_property
    def code(self) -> int | None:
        return None if self._overrides(Classification, "losses", "slopes", "probabilities") else SOFTMAX

    def losses(self, outputs: Array, labels: Array) -> Array:
        shifted = outputs.astype(np.float64) - outputs.max(axis=1, keepdims=True)
        return np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(labels)), self.targets(labels)]

    def slopes(self, outputs: Array, labels: Array) -> Array:
        slopes = self.probabilities(outputs)
        slopes[np.arange(len(labels)), self.targets(labels)] -= 1
        return slopes

    def targets(self, labels: Array) -> Array:
        return labels.astype(np.int64)

    def answers(self, outputs: Array) -> Array:
        return outputs.argmax(axis=1)

    def probabilities(self, outputs: Array) -> Array:
        shares = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)

    def predictions(self, outputs: Array) -> Array:
        return typed_labels(self.classes)[self.answers(outputs)]

    def written_answers(self, outputs: Array) -> list[Any]:
        classes = self.classes
        return [classes[place] for place in self.answers(outputs).tolist()]

    @property
    def has_usual_answers(self) -> bool:
        return not self._overrides(Classification, "answers", "probabilities")

    def knows(self, labels: Array) -> Array:
        """A test label that training never saw is stored as -1."""
        return labels >= 0

    def linear_scores(self, weights: Array, biases: Array) -> dict[str, tuple[Array, float]]:
        """With two classes it is the second's log-odds, and with more each class's score."""
        if len(self.classes) == 2:
            return {self.classes[1]: (weights[1] - weights[0], float(biases[1] - biases[0]))}
        return {name: (weights[place], float(biases[place])) for place, name in enumerate(self.classes)}

    def last_layer_from(self, weights: Array, biases: Array, earlier: Schema) -> tuple[Array, Array]:
        """A new class starts as the others' mean, which is never the highest."""
        earlier_classes = earlier.classes or []
        places = places_among(earlier_classes, self.classes)
        if places.max() < 0:
            raise SettingError("start_from", f"has none of this run's classes. Its own are {some_of(earlier_classes)}.")
        return np.vstack([weights, weights.mean(axis=0)])[places], np.append(biases, biases.mean())[places]

    @property
    def groups(self) -> list[str]:
        return ["(unseen)", *self.classes]

    def marked(self, outputs: Array, labels: Array) -> tuple[Array, Array]:
        """A row's mark says whether its answer is right. That of an unseen label never is."""
        targets = np.where(self.knows(labels), self.targets(labels), -1)
        return targets + 1, self.answers(outputs) == targets

    def judging_sums(self, outputs: Array, labels: Array, marked_sums: Payload, min_count: int | None) -> Payload:
        classes = len(self.classes)
        if classes > ranking.MOST_CLASSES:
            return {}
        groups, _ = self.marked(outputs, labels)
        disclosed = (groups > 0) & ~withheld(marked_sums["by_class"][0], min_count or 1)[groups]
        probabilities = self.probabilities(outputs[disclosed].astype(np.float64))
        targets = groups[disclosed] - 1
        brier = _brier_scores(probabilities, targets)
        sums = {
            "brier": np.array([len(brier), brier.sum(), brier @ brier]),
            "groups": ranking.score_groups(probabilities, targets, 1, _GROUPS_KEPT),
        }
        if min_count:
            exact = self.judged(marked_sums | sums)
            if "auc" in exact:
                sums["ranking"] = np.array([exact["auc"], exact["average_precision"]])
            most = _GROUPS_SENT // (2 * ranking.question_count(classes))
            sums["groups"] = ranking.score_groups(probabilities, targets, min_count, most).astype(np.float32)
        return sums

    def influenced(self, outputs: Array, labels: Array, fewest: int) -> dict[str, Influenced]:
        groups, right = self.marked(outputs, labels)
        targets = groups - 1
        figures = super().influenced(outputs, labels, fewest) | {"accuracy": influence.of_mean(right)}
        counts = np.bincount(groups, minlength=len(self.groups))[1:]
        present = np.flatnonzero(counts)
        if not 2 <= len(present) <= ranking.MOST_CLASSES or counts[present].min() < fewest:
            return figures
        probabilities = self.probabilities(outputs.astype(np.float64))
        figures["brier_score"] = influence.of_mean(_brier_scores(probabilities, targets), targets >= 0)
        aucs = [influence.of_auc(probabilities[:, place], targets == place) for place in present]
        values, influences = zip(*aucs, strict=True)
        figures["auc"] = Influenced(float(np.mean(values)), np.mean(influences, axis=0))
        if len(counts) == 2:
            figures["sensitivity"] = influence.of_mean(right, targets == 1)
            figures["specificity"] = influence.of_mean(right, targets == 0)
        return figures

    def sum_shapes(self) -> dict[str, tuple[int, ...]]:
        return super().sum_shapes() | {"ranking": (2,), "brier": (3,)}

    def _by_class(self, sums: Payload) -> tuple[Array, int]:
        """The sums by class, and how many rows' classes were withheld."""
        by_class = sums.get("by_class", np.zeros((2, 1)))
        return by_class, int(sums["overall"][0] - by_class[0].sum())

    def scores(self, sums: Payload) -> Metrics:
        by_class, rows_without_class = self._by_class(sums)
        recalls = [entry["accuracy"] for entry in self.listed(by_class, self.groups)]
        counts = by_class[0, 1:]
        # A mean over only the classes that were disclosed would pass for one over all.
        if rows_without_class and not (counts.sum() and counts.all()):
            recalls = [np.nan]
        return super().scores(sums) | {
            "balanced_accuracy": float(np.mean(recalls)),
            "worst_class_accuracy": min(recalls),
        }

    def _questions(self, sums: Payload) -> list[ranking.Ranked]:
        return ranking.by_question(sums["groups"], len(self.classes)) if "groups" in sums else []

    def judged(self, sums: Payload) -> Metrics:
        return as_metrics(
            class_figures(sums, self._questions(sums), self.design_effects(sums)) if "by_class" in sums else ()
        )

    def tables(self, sums: Payload) -> Metrics:
        by_class, rows_without_class = self._by_class(sums)
        tables: Metrics = {"by_class": list(self.listed(by_class, self.groups))}
        if rows_without_class:
            tables["rows_without_class"] = rows_without_class
        if questions := self._questions(sums):
            tables["calibration"] = questions[-1].calibration()
            if len(self.classes) == 2:
                tables["positive"] = self.classes[1]
                if questions[0].no.any() and questions[0].yes.any():
                    tables["thresholds"] = questions[0].thresholds()
        return tables

    def _low_accuracy(self, figures: Metrics) -> str | None:
        constant = figures["constant"]["accuracy"]
        if 1 - figures["accuracy"] > (1 - LEAST_GAIN) * (1 - constant):
            return f"its test accuracy is {figures['accuracy']:.1%}, and one label's {constant:.1%}"
        return None

    def poor_scores(self, figures: Metrics) -> str | None:
        """Where one class is rare, a useful model may never answer with it."""
        ranks = "auc" in figures and figures["auc"] >= _FAIR_AUC and figures["intervals"]["auc"][0] > 0.5
        return None if ranks else self._low_accuracy(figures)

    def other_doubt(self, figures: Metrics) -> str | None:
        if scores := self._low_accuracy(figures):
            return (
                f"The model ranks the rows, with an AUC of {figures['auc']:.2f}, but {scores}. "
                "Use its probabilities, and choose a threshold of your own."
            )
        return None


@dataclass(frozen=True)
class Parity(Classification):
    """The FedRZO paper's task: one output, with squared error from −1 for an even class index and +1 for an odd one."""

    @property
    def classes(self) -> list[str]:
        labels = self.schema.classes or []
        return labels if len(labels) == 2 else ["even", "odd"]

    @property
    def outputs(self) -> int:
        return 1

    @cached_property
    def code(self) -> int | None:
        return PARITY

    def _errors(self, outputs: Array, labels: Array) -> Array:
        return outputs[:, 0].astype(np.float64) - (2 * (labels % 2) - 1)

    def losses(self, outputs: Array, labels: Array) -> Array:
        return self._errors(outputs, labels) ** 2 / 2

    def slopes(self, outputs: Array, labels: Array) -> Array:
        return self._errors(outputs, labels)[:, None].astype(outputs.dtype)

    def targets(self, labels: Array) -> Array:
        return labels.astype(np.int64) % 2

    def answers(self, outputs: Array) -> Array:
        return (outputs[:, 0] > 0).astype(np.int64)

    def probabilities(self, outputs: Array) -> Array:
        # The best output under this loss is 2 P(odd) − 1.
        odd = np.clip((outputs[:, 0] + 1) / 2, 0, 1)
        return np.column_stack([1 - odd, odd])

    @property
    def has_usual_answers(self) -> bool:
        return True
