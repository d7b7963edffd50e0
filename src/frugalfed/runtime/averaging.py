"""A running average of the server's models, which is served in place of the last one."""

import numpy as np

from frugalfed.core.types import Array, State

# The window is at most this share of the average's age, so that the first models are soon forgotten.
_SHARE_OF_AGE = 0.2
# A model whose squared distance from the average is so many times the usual is following a change in the data.
_DRIFT = 2.0
# The rounds that it takes to learn the usual distance.
_SETTLED = 75


def averaged(before: State, model: Array, longest: int) -> State:
    """The next average, as "x", over at most about `longest` rounds. It begins anew when the data seems to change."""
    if not before:
        return {"x": model, "age": 0, "spread": 0.0}
    gap, age = model - before["x"], before["age"] + 1
    distance = float(np.square(gap, dtype=np.float64).sum())
    if age > _SETTLED and distance > _DRIFT * before["spread"]:
        return averaged({}, model, longest)
    window = min(longest, 1 + age * _SHARE_OF_AGE)
    return {
        "x": before["x"] + gap / window,
        "age": age,
        "spread": before["spread"] + (distance - before["spread"]) / (2 * window),
    }
