"""A device's sums for one evaluation: all of them for its own folder, and fewer for its gate to pass on."""

from abc import ABC, abstractmethod
from typing import cast

import numpy as np

from frugalfed.core.types import Array, Payload
from frugalfed.fleet.device.live_store import LiveStore
from frugalfed.models.trained import TrainedModel
from frugalfed.privacy.small_groups import without_small_groups
from frugalfed.problems import evaluation
from frugalfed.problems.base import Problem
from frugalfed.problems.evaluation import Question
from frugalfed.problems.learning import Learning
from frugalfed.selection.stores import Stores
from frugalfed.tasks.context import Context

# These entries are about several clients.
_OF_MANY = ("by_client", "of_clients")


def _usable(sums: Payload) -> Payload:
    return {name: value for name, value in sums.items() if name not in _OF_MANY and np.isfinite(value).all()}


class SiteScores(ABC):
    """One model's scores at this device. `exact` never leaves it."""

    exact: Payload

    @abstractmethod
    def marks(self) -> Array:
        """Each test row's mark."""

    def groups(self) -> Array | None:
        """Each test row's group, if the rows have groups."""
        return None

    @abstractmethod
    def sums(self, min_count: int) -> Payload:
        """The sums, without any that rests on fewer than `min_count` rows."""


class FixedScores(SiteScores):
    """The scores of a table's test rows, or of a black box."""

    def __init__(self, problem: Problem, stores: Stores, question: Question, unknown_labels: int) -> None:
        self._problem = problem
        self._model = problem.trained(question.state, question.buffers)
        self.exact = _usable(problem.sums(question.state, question.buffers, final=question.final))
        if unknown_labels:
            self.exact["unknown_labels"] = unknown_labels
        self.exact |= stores.sums(question)

    def marks(self) -> Array:
        assert self._model is not None
        data = cast(Learning, self._problem).data
        return evaluation.marks_of(self._model, data.test_features, data.test_labels)[1]

    def groups(self) -> Array | None:
        return cast(Learning, self._problem).data.test_groups

    def sums(self, min_count: int) -> Payload:
        sums = dict(self.exact)
        if self._model and sums.keys() & evaluation.REMADE:
            sums = {name: value for name, value in sums.items() if name not in evaluation.REMADE}
            data = cast(Learning, self._problem).data
            outputs = self._model.encoded_outputs(data.test_features)
            sums |= self._model.task.final_sums(outputs, data.test_labels, min_count, Context.of_tests(data))
        return without_small_groups(sums, self._problem.rows_behind(), min_count)


class WindowScores(SiteScores):
    """The scores of a live stream's latest arrivals."""

    def __init__(self, store: LiveStore, model: TrainedModel, final: bool) -> None:
        self._store = store
        self._model = model
        self._final = final
        self.exact = _usable(store.window_sums(model, final=final))

    def marks(self) -> Array:
        return self._store.marks()

    def sums(self, min_count: int) -> Payload:
        sums = self._store.window_sums(self._model, min_count, final=self._final)
        return without_small_groups(sums, {"loss": int(sums["loss"][1])}, min_count)
