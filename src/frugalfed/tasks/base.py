"""The task protocol."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from frugalfed.core.errors import SettingError
from frugalfed.core.types import Array, Metrics, Payload
from frugalfed.data.schema import Schema
from frugalfed.tasks import influence
from frugalfed.tasks.context import NO_CONTEXT, Context
from frugalfed.tasks.influence import Influenced

# A model must remove this share of a constant answer's error.
LEAST_GAIN = 0.05
# Fewer test rows than this cannot show that it does not.
_FEWEST_ROWS = 20


def by_group(groups: Array, marks: Array, size: int) -> Array:
    """For each of `size` groups, a count of its rows above the sum of their marks. A row of group -1 is in none."""
    in_a_group = groups >= 0
    return np.array(
        [np.bincount(groups[in_a_group], weights, size) for weights in (None, marks[in_a_group])], np.float64
    )


class Task(ABC):
    """Says what a label is, what its loss is, and how a model is scored.

    A task is a frozen dataclass of settings. To write one, subclass `Regression` or `Classification`, and give it
    `losses` and `slopes`. A run works with a copy that is bound to its data, whose `schema` describes the label.
    """

    # How a table's label is read for it: `classify` or `regress`.
    reads: ClassVar[str]
    # The summary's key for the figure that comes from its marks.
    metric: ClassVar[str]
    # The figures whose intervals allow for groups of rows.
    grouped_figures: ClassVar[tuple[str, ...]] = ()
    # Whether a row's loss and score depend on its site's other rows.
    compares_rows: ClassVar[bool] = False
    # Whether its predictions are a constant times e to the model's output.
    is_exponential: ClassVar[bool] = False
    schema: Schema

    def bound(self, schema: Schema) -> Self:
        """A copy for data with this schema."""
        if (self.reads == "classify") != bool(schema.classes):
            found = "classes" if schema.classes else "a number"
            raise SettingError(
                "task",
                f"is {type(self).__name__}, but the label {schema.label.name!r} was read as {found}. "
                f"Read the table with task={self.reads!r}.",
            )
        if (schema.event is not None) != self.compares_rows:
            raise SettingError("task", f"is {type(self).__name__}, which cannot go with `event`.")
        task = copy.copy(self)
        object.__setattr__(task, "schema", schema)
        return task

    def _overrides(self, usual: type, *names: str) -> bool:
        return any(getattr(type(self), name) is not getattr(usual, name) for name in names)

    # The loss. `outputs` has a row for each label.

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many numbers the model gives for a row."""

    @property
    @abstractmethod
    def code(self) -> int | None:
        """The kernels' number for this loss, or None if they lack it."""

    @abstractmethod
    def losses(self, outputs: Array, labels: Array) -> Array:
        """Each row's loss."""

    @abstractmethod
    def slopes(self, outputs: Array, labels: Array) -> Array:
        """The derivative of each row's loss in its outputs, in their shape and type."""

    @property
    def has_own_loss(self) -> bool:
        return self.code is None

    @property
    def loss_unit(self) -> float:
        """The factor that brings a loss into the units in which it is shown."""
        return 1.0

    # Answers.

    @property
    def classes(self) -> list[str]:
        """The names of the columns of `probabilities`."""
        return []

    @abstractmethod
    def targets(self, labels: Array) -> Array:
        """The right answer for each label."""

    @abstractmethod
    def answers(self, outputs: Array) -> Array:
        """The model's answer for each row, encoded as the labels are."""

    def probabilities(self, outputs: Array) -> Array:
        return np.empty((len(outputs), 0))

    @abstractmethod
    def predictions(self, outputs: Array) -> Array:
        """The answers in the user's own terms."""

    def written_answers(self, outputs: Array) -> list[Any]:
        """The answers as a table spells them."""
        return self.predictions(outputs).tolist()

    @property
    @abstractmethod
    def has_usual_answers(self) -> bool:
        """Whether an export can make the answers from the outputs."""

    def knows(self, labels: Array) -> Array:
        """Which of these labels have a loss."""
        return np.ones(len(labels), bool)

    # A model's last layer.

    @abstractmethod
    def linear_scores(self, weights: Array, biases: Array) -> dict[str, tuple[Array, float]]:
        """What a linear model predicts, by name, with the weights and the intercept of each."""

    def shares_outputs_with(self, other: "Task") -> bool:
        """Whether the outputs mean the same in both, so that one's model can start the other's."""
        usual = self.has_usual_answers and other.has_usual_answers
        return self.reads == other.reads and (usual or type(self).__name__ == type(other).__name__)

    @abstractmethod
    def last_layer_from(self, weights: Array, biases: Array, earlier: Schema) -> tuple[Array, Array]:
        """The last layer that answers for this label as the given one did for the `earlier` label."""

    # Scores. Whoever holds rows makes their sums, and figures come from the total of those.

    @abstractmethod
    def marked(self, outputs: Array, labels: Array) -> tuple[Array, Array]:
        """Each row's place among `groups`, and its mark. The `metric` follows from the marks' mean."""

    @property
    def groups(self) -> list[str]:
        return ["all"]

    def figure_of_mean(self, mean: float) -> float:
        """The `metric`, from the mean of the marks."""
        return mean

    def marks_as_shares(self, marks: Array) -> Array:
        """The marks brought between 0 and 1, as privacy needs them."""
        return marks

    def figure_of_share(self, share: float) -> float:
        """The `metric`, from the mean of those shares."""
        return share

    def marked_sums(self, groups: Array, marks: Array) -> Payload:
        by_class = by_group(groups, marks, len(self.groups))
        return {"by_class": by_class, "overall": by_class.sum(axis=1)}

    def loss_sums(self, outputs: Array, labels: Array) -> Payload:
        known = self.knows(labels)
        return {"test_loss": np.array([self.losses(outputs[known], labels[known]).sum(), known.sum()], np.float64)}

    def final_sums(
        self, outputs: Array, labels: Array, min_count: int | None = None, context: Context = NO_CONTEXT
    ) -> Payload:
        """All the sums behind the last figures. With a `min_count` they are fit to leave a device."""
        sums = self.marked_sums(*self.marked(outputs, labels))
        if len(labels) < (min_count or 1) or not np.isfinite(outputs).all():
            return sums
        if self.has_own_loss:
            sums |= self.loss_sums(outputs, labels)
        sums |= self.judging_sums(outputs, labels, sums, min_count)
        return sums | self.context_sums(outputs, labels, min_count or 1, context)

    def influenced(self, outputs: Array, labels: Array, fewest: int) -> dict[str, Influenced]:
        """Figures with each row's influence on them, but none that rests on fewer rows than `fewest`."""
        known = self.knows(labels)
        if not self.has_own_loss or known.sum() < fewest:
            return {}
        losses = np.zeros(len(labels))
        losses[known] = self.losses(outputs[known], labels[known])
        return {"test_loss": influence.of_mean(losses, known)}

    def context_sums(self, outputs: Array, labels: Array, min_count: int, context: Context) -> Payload:
        """The sums that need more of the rows than their outputs and labels."""
        if context.groups is None:
            return {}
        figures = self.influenced(outputs, labels, max(min_count, influence.FEWEST_ROWS))
        return {"grouping": influence.grouping_sums(figures, self.grouped_figures, context.groups)}

    def design_effects(self, sums: Payload) -> dict[str, float]:
        return influence.design_effects(sums.get("grouping"), self.grouped_figures)

    @abstractmethod
    def judging_sums(self, outputs: Array, labels: Array, marked_sums: Payload, min_count: int | None) -> Payload:
        """The further sums that `judged` needs."""

    def sum_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each of its sums, which a server holds its devices to."""
        return {"overall": (2,), "by_class": (2, len(self.groups)), "grouping": (2 + len(self.grouped_figures), 2)}

    def listed(self, sums: Array, names: list[str]) -> Iterator[Metrics]:
        """An entry for each of these groups that has rows, from what `by_group` gives."""
        for group in np.flatnonzero(sums[0]):
            figure = self.figure_of_mean(float(sums[1, group] / sums[0, group]))
            yield {"name": names[group], "rows": int(sums[0, group]), self.metric: figure}

    def scores(self, sums: Payload) -> Metrics:
        """The figures of every evaluation."""
        rows, total = sums["overall"]
        return {self.metric: self.figure_of_mean(float(total / rows))}

    @abstractmethod
    def judged(self, sums: Payload) -> Metrics:
        """The last figures, with their `intervals` and the `constant` answer's."""

    def tables(self, sums: Payload) -> Metrics:
        """The lists that a summary has for all the test rows, and not for each client."""
        return {}

    def no_better_than_constant(self, figures: Metrics, advice: str) -> str | None:
        """A warning that ends in `advice`, if the figures deserve it. The user's own loss is not judged by another."""
        if self.has_own_loss or (figures.get("test_rows") or 0) < _FEWEST_ROWS:
            return None
        if self.metric not in figures.get("constant", {}):
            return None
        if scores := self.poor_scores(figures):
            return f"The model is little or no better than a constant answer: {scores}. {advice}"
        return self.other_doubt(figures)

    @abstractmethod
    def poor_scores(self, figures: Metrics) -> str | None:
        """The model's figure beside the constant answer's, if it is not clearly better."""

    def other_doubt(self, figures: Metrics) -> str | None:
        """A warning about a model that does beat a constant answer."""
        return None
