"""The tasks of a loss that the user gives as a function, and that need not have a gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from frugalfed.core.errors import SettingError
from frugalfed.core.seeds import generator
from frugalfed.core.types import Array
from frugalfed.core.user_functions import check_rows_apart, digest_of_values, one_number_a_row
from frugalfed.data.units import as_given
from frugalfed.tasks.base import Task
from frugalfed.tasks.classification import Classification
from frugalfed.tasks.regression import Regression
from frugalfed.tasks.smoothing import ROUGH_GROWTH, OverDraws, OverErrors, OverOdds, StandIn

# Its table of losses takes time in the cube of the classes.
_MOST_CLASSES = 200
_TRIAL_ROWS = 256


@dataclass(frozen=True, eq=False)
class OwnLoss:
    """A user's function as a part of a run. `reference` is `file.py:name`, if it came from there."""

    function: Callable[[Array, Array], Any]
    reference: str | None = None


class SmoothedTask(Task):
    """A task that is scored by the user's loss, and trained on a smooth stand-in for it."""

    function: Callable[[Array, Array], Any]
    # The task whose loss gives the model its start.
    usual: Task

    @cached_property
    def code(self) -> int | None:
        return None

    @cached_property
    def stand_in(self) -> StandIn:
        raise NotImplementedError

    @cached_property
    def stages(self) -> list[StandIn]:
        """The losses that lead from the usual one to the stand-in, which is the last."""
        return [self.stand_in]

    def slopes(self, outputs: Array, labels: Array) -> Array:
        """Those of the stand-in, at about the size of the usual loss's."""
        return (self.stand_in(outputs, labels)[1] / self.stand_in.scale).astype(outputs.dtype)

    def _trial_rows(self) -> tuple[Array, Array]:
        """Outputs and labels like those to come, which every party can make."""
        raise NotImplementedError

    def check(self) -> None:
        """Refuse a function that cannot serve as a loss."""
        outputs, labels = self._trial_rows()
        check_rows_apart("loss", lambda rows: self.losses(outputs[rows], labels[rows]), len(labels))
        if not np.isfinite(self.losses(outputs, labels)).any() or not np.isfinite(self.stand_in.scale):
            raise SettingError("loss", "must be finite for ordinary predictions, and it gave NaN or infinity.")
        if not self.stand_in.scale:
            raise SettingError("loss", "is the same for every prediction, so nothing can be learnt from it.")

    def typical_loss(self) -> float:
        """The size of the loss in the user's units, for a model that is poor but has not diverged."""
        sizes = abs(self.losses(*self._trial_rows()))
        return max(float(sizes[np.isfinite(sizes)].max()), self.stand_in.scale)

    def digest(self) -> str:
        return digest_of_values(self.losses(*self._trial_rows()))


@dataclass(frozen=True, eq=False)
class LossOfClasses(SmoothedTask, Classification):
    """The function gets each row's probabilities, and its class's place among them."""

    function: Callable[[Array, Array], Any]
    usual: Task

    def _of_probabilities(self, probabilities: Array, targets: Array) -> Array:
        return one_number_a_row("loss", self.function, len(targets), probabilities.copy(), targets)

    def losses(self, outputs: Array, labels: Array) -> Array:
        losses = self._of_probabilities(self.probabilities(outputs.astype(np.float64)), self.targets(labels))
        # A comparison with NaN is merely false, which would pass for a loss.
        return np.where(np.isfinite(outputs).all(axis=1), losses, np.nan)

    @cached_property
    def stand_in(self) -> StandIn:
        if self.outputs > _MOST_CLASSES:
            raise SettingError("loss", f"can be for at most {_MOST_CLASSES} classes, and there are {self.outputs:,}.")
        return (
            OverOdds(self._of_probabilities) if self.outputs == 2 else OverDraws(self._of_probabilities, self.outputs)
        )

    def _trial_rows(self) -> tuple[Array, Array]:
        rng = generator("trial of a loss")
        return rng.normal(0, 2, (_TRIAL_ROWS, self.outputs)), rng.integers(self.outputs, size=_TRIAL_ROWS)


@dataclass(frozen=True, eq=False)
class LossOfNumbers(SmoothedTask, Regression):
    """The function gets predictions and labels in the user's units."""

    function: Callable[[Array, Array], Any]
    usual: Task

    def _of_answers(self, answers: Array, labels: Array) -> Array:
        """`answers` has a row of standardised candidates for each label."""
        given = np.repeat(as_given(labels, self.schema.label), answers.shape[1])
        losses = one_number_a_row("loss", self.function, answers.size, self.in_units(answers.ravel()), given)
        return losses.reshape(answers.shape)

    def losses(self, outputs: Array, labels: Array) -> Array:
        return np.where(np.isfinite(outputs), self._of_answers(outputs, labels), np.nan)[:, 0]

    @cached_property
    def stand_in(self) -> StandIn:
        return OverErrors(self._of_answers)

    @cached_property
    def stages(self) -> list[StandIn]:
        return [OverErrors(self._of_answers, ROUGH_GROWTH), self.stand_in]

    def _trial_rows(self) -> tuple[Array, Array]:
        rng = generator("trial of a loss")
        labels = rng.uniform(-1, 1.5, _TRIAL_ROWS)
        errors = rng.normal(size=_TRIAL_ROWS) * np.geomspace(0.01, 2, _TRIAL_ROWS)
        return (labels + errors)[:, None], labels
