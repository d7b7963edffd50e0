"""Train for the worst class: min over x of max over the simplex of Σ y_c L_c(x) − λ/2 ‖y‖²."""

import copy
from typing import Any

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import InputError
from frugalfed.core.hints import BilevelHints
from frugalfed.core.needs import Offers
from frugalfed.core.types import Array, Metrics, State
from frugalfed.data.dataset import Dataset, DataSpec
from frugalfed.data.streams import Stream
from frugalfed.models.builtin import Model
from frugalfed.problems.base import LOWER, Visit
from frugalfed.problems.constraints import Simplex
from frugalfed.problems.learner import Learner
from frugalfed.problems.learning import Learning
from frugalfed.tasks.base import Task

_CLASS_LOSS_ROWS = 256
_SIMPLEX = Simplex()


class WorstClass(Learning):
    """A learning problem that trains for the class with the highest loss. `result.y` is the classes' weights.

    Args:
        data: The clients' rows, from `read_table` or `load_dataset`.
        model: The model to fit, such as `MLP()` or `TorchModel(module)`. Left out, it is `Linear()`.
        stream: With a `Stream`, a client trains only on what its selector keeps, and the selector weighs it.
        weighting: Without a stream, clients count by their `rows`, which gives the pooled loss, or all `equal`.
        task: A `Task` of your own, with its loss. Left out, it is the usual one for the label.
        evenness: λ. Near 0 only the worst class counts, and when it is large all count alike.
    """

    offers = Offers(gradients=True, lower_level=True)
    bilevel_hints = BilevelHints(own_directions=True)

    def __init__(
        self,
        data: DataSpec,
        model: Model | None = None,
        *,
        stream: Stream | None = None,
        weighting: str = "rows",
        task: Task | None = None,
        evenness: float = 2.0,
    ) -> None:
        super().__init__(data, model, stream=stream, weighting=weighting, task=task)
        checks.positive("evenness", evenness)
        if not data.classes:
            raise InputError("Training for the worst class needs classes, and this is regression.")
        self.evenness = evenness
        # A server has no rows to count, and needs only the number of classes.
        labels = [data.labels[rows] for rows in data.rows] if isinstance(data, Dataset) else [np.empty(0)]
        counts = [np.bincount(client_labels.astype(np.int64), minlength=data.classes) for client_labels in labels]
        self.rarity = self.rarity_of(np.array(counts))

    def rarity_of(self, counts: Array) -> Array:
        """One over each class's share, which turns the class's part of the mean loss into L_c.

        `counts` has a row for each client, with its number of rows of each label.
        """
        head = self.network.head
        sizes = counts.sum(axis=1)
        shares = np.array([self.client_weight(size) for size in sizes]) / np.maximum(sizes, 1)
        by_label = (counts * shares[:, None]).sum(axis=0)
        by_class = np.bincount(head.targets(np.arange(len(by_label))), by_label)
        return by_class.sum() / np.where(by_class > 0, by_class, np.inf)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"evenness": self.evenness}

    def start(self, seed: int) -> State:
        return super().start(seed) | {"y": np.full(len(self.rarity), 1 / len(self.rarity))}

    def client(self, visit: Visit) -> Learner:
        return _FairLearner(self, visit)

    def project_lower(self, y: Array) -> Array:
        return _SIMPLEX.project(y)

    def facts(self) -> Metrics:
        return super().facts() | {"lower_parameters": len(self.rarity)}


class _FairLearner(Learner):
    """A client of `WorstClass`, whose lower level is the classes' weights."""

    def __init__(self, problem: WorstClass, visit: Visit) -> None:
        super().__init__(problem.network, visit, *problem.rows_of(visit.index))
        self._problem = problem
        # The latest two points, each with its class losses.
        self._recent: list[tuple[Array, Array]] = []

    def _class_losses(self, x: Array, sample: int, size: int) -> Array:
        """This client's part of each L_c."""
        self.spend(1)
        features, labels, weights = self.draw(sample, size)
        head = self.network.head
        rarity = self._problem.rarity
        losses = head.losses(self.network.outputs(x, features), labels) * weights
        return np.bincount(head.targets(labels), losses, len(rarity)) * rarity / len(labels) + self.network.penalty(x)

    def _objective(self, losses: Array, y: Array) -> float:
        return float(y @ losses - self._problem.evenness / 2 * (y @ y))

    def upper(self, x: Array, y: Array, sample: int) -> float:
        return self._objective(self._class_losses(x, sample, self.visit.batch_size), y)

    def _steady_losses(self, x: Array) -> Array:
        # The lower level is linear in them, so one pass over the rows serves a whole solve.
        for point, losses in self._recent:
            if point is x or np.array_equal(point, x):
                return losses
        self._recent = [*self._recent[-1:], (x, self._class_losses(x, LOWER, _CLASS_LOSS_ROWS))]
        return self._recent[-1][1]

    def upper_loss(self, x: Array, y: Array, effort: int) -> float:
        return self._objective(self._steady_losses(x), y)

    def lower(self, x: Array) -> "_ClassWeights":
        return _ClassWeights(self, self._steady_losses(x), self._problem.evenness)

    def given(self, y: Array) -> Learner:
        """With y fixed, the objective is a plain weighted loss, which the fused loop takes."""
        by_class = (y * self._problem.rarity)[self.network.head.targets(self.held.labels[self.held.rows])]
        weighted = copy.copy(self)
        weighted.hold(self.held.rows, by_class * self.held.weights if self.held.weights.size else by_class, self.weight)
        return weighted


class _ClassWeights:
    """One client's lower-level objective over the classes' weights, at fixed class losses."""

    def __init__(self, client: Learner, losses: Array, evenness: float) -> None:
        self._client = client
        self._losses = losses
        self._evenness = evenness
        self.project = _SIMPLEX.project

    def gradient(self, y: Array, sample: int) -> tuple[float, Array]:
        self._client.usage.gradient_calls += 1
        return 0.0, self._evenness * y - self._losses

    def fused(self) -> None:
        return None
