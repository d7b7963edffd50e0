"""The argument `loss`: the losses that have a name, and the task that goes with any loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.types import Array
from frugalfed.data.schema import Schema
from frugalfed.tasks.base import Task
from frugalfed.tasks.classification import Classification
from frugalfed.tasks.own_loss import LossOfClasses, LossOfNumbers, OwnLoss
from frugalfed.tasks.regression import Regression
from frugalfed.tasks.usual import usual_task

Loss = str | OwnLoss
_NAMES = ("absolute", "hinge", "quantile:Q")


def _absolute(predicted: Array, labels: Array) -> Array:
    return abs(predicted - labels)


@dataclass(frozen=True)
class _Quantile:
    """The pinball loss, which is least where this share of the labels is below the prediction."""

    share: float

    def __call__(self, predicted: Array, labels: Array) -> Array:
        return np.maximum(self.share * (labels - predicted), (1 - self.share) * (predicted - labels))


@dataclass(frozen=True)
class Hinge(Classification):
    """How far the right class's output is from leading every other by 1 (Crammer and Singer 2001)."""

    def _rivals(self, outputs: Array, labels: Array) -> tuple[Array, Array]:
        """Which output is each label's, and which is its strongest rival's."""
        own = self.targets(labels)[:, None] == np.arange(self.outputs)
        return own, np.where(own, -np.inf, outputs).argmax(axis=1)[:, None] == np.arange(self.outputs)

    def losses(self, outputs: Array, labels: Array) -> Array:
        own, rival = self._rivals(outputs, labels)
        return np.maximum(1 + (outputs * (rival.astype(np.float64) - own)).sum(axis=1), 0)

    def slopes(self, outputs: Array, labels: Array) -> Array:
        own, rival = self._rivals(outputs, labels)
        return (rival.astype(outputs.dtype) - own) * (self.losses(outputs, labels) > 0)[:, None]


def _quantile(name: str) -> _Quantile:
    try:
        share = float(name.partition(":")[2])
    except ValueError:
        share = np.nan
    if not 0 < share < 1:
        raise SettingError("loss", f"needs a share between 0 and 1, as in quantile:0.9, not {name!r}.")
    return _Quantile(share)


def checked_loss(loss: Any) -> Loss | None:
    """A name as it is, and a function as a part of a run."""
    if isinstance(loss, str) and loss.partition(":")[0] == "quantile":
        _quantile(loss)
    elif isinstance(loss, str):
        checks.one_of("loss", loss, _NAMES)
    elif callable(loss) and not isinstance(loss, type):
        return OwnLoss(loss)
    elif not isinstance(loss, OwnLoss | None):
        raise SettingError("loss", f"must be a function of predictions and labels, or a name, not {loss!r:.80}.")
    return loss


def reads_for(loss: Loss | None) -> str | None:
    """How a table's label must be read, where the loss says."""
    if not isinstance(loss, str):
        return None
    return Hinge.reads if loss == "hinge" else Regression.reads


def task_of(loss: Loss, schema: Schema) -> Task:
    usual = usual_task(schema)
    if type(usual) not in (Classification, Regression):
        raise SettingError("loss", "is for classes or a plain number. Read the table with task='regress'.")
    if reads_for(loss) not in (None, usual.reads):
        found = "classes" if schema.classes else "a number"
        raise SettingError(
            "loss",
            f"is {loss}, but the label {schema.label.name!r} was read as {found}. "
            f"Read the table with task={reads_for(loss)!r}.",
        )
    if loss == "hinge":
        return Hinge()
    if isinstance(loss, str):
        return LossOfNumbers(_absolute if loss == "absolute" else _quantile(loss), usual)
    kind = LossOfClasses if schema.classes else LossOfNumbers
    return kind(loss.function, usual)
