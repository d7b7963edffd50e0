"""A live device's predictions, one for each row and in their order."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from frugalfed.core.types import Array
from frugalfed.models.trained import TrainedModel

# The carried columns, `prediction`, and `probability_CLASS` for each class. Without an answer these are None.
Prediction = dict[str, Any]
# A row that waits for a model: its inputs, and the carried columns.
Unanswered = tuple[list[float] | None, dict[str, Any]]
# Until there is a trained model, so many rows wait for it, for so many seconds.
_MOST_WAITING = 10_000
_PATIENCE = 30.0


def prediction_of(model: TrainedModel, outputs: Array | None, carried: dict[str, Any]) -> Prediction:
    names = ["prediction", *(f"probability_{name}" for name in model.classes)]
    if outputs is None:
        return carried | dict.fromkeys(names)
    probabilities = model.task.probabilities(outputs.astype(np.float64))[0].round(8).tolist()
    (answer,) = model.task.written_answers(outputs)
    return carried | dict(zip(names, [answer, *probabilities], strict=True))


class Predictions:
    """Hands each row's prediction to `deliver`, and holds rows back until there is a trained model.

    The `untrained` model only names the classes.
    """

    def __init__(self, deliver: Callable[[Prediction], None], untrained: TrainedModel) -> None:
        self._deliver = deliver
        self._untrained = untrained
        self._give_up = time.monotonic() + _PATIENCE
        self._waiting: deque[tuple[Array | None, dict[str, Any]]] = deque()

    def waiting(self) -> list[Unanswered]:
        return [(None if features is None else features.tolist(), carried) for features, carried in self._waiting]

    def restore(self, waiting: list[Unanswered]) -> None:
        for features, carried in waiting:
            self._waiting.append((None if features is None else np.array(features, np.float32), carried))

    def add(self, features: Array | None, carried: dict[str, Any], model: TrainedModel | None) -> None:
        self._waiting.append((features, carried))
        self.flush(model)

    def flush(self, model: TrainedModel | None, *, anyway: bool = False) -> None:
        while self._waiting and (
            model or anyway or len(self._waiting) > _MOST_WAITING or time.monotonic() > self._give_up
        ):
            features, carried = self._waiting.popleft()
            outputs = (
                None if model is None or features is None else model.network.outputs(model.parameters, features[None])
            )
            self._deliver(prediction_of(model or self._untrained, outputs, carried))
