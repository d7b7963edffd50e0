"""A running average of the server's models, which is served in place of the last one."""

import numpy as np

from frugalfed.core.types import Array, State

# The window is at most this share of the average's age, so that the first models are soon forgotten.
_SHARE_OF_AGE = 0.2
# Models follow a change in the data when so many in a row are at so many times the usual squared distance.
_IN_A_ROW = 5
_FAR = 2.0
# The age at which the usual distance is known.
_SETTLED = 75
# The age after a change. It is not 0, since a single model can be far worse than an average of a few.
_YOUNG = 15


def averaged(before: State, model: Array, longest: int, *, restarts: bool = True) -> State:
    """The next average, as "x", over at most about `longest` rounds, and over a few when the data seems to change."""
    if not before:
        return {"x": model, "age": 0, "spread": 0.0, "far": 0}
    gap = model - before["x"]
    age = before["age"] + 1
    spread = before["spread"]
    distance = float(np.square(gap, dtype=np.float64).sum())
    far = before["far"] + 1 if restarts and age > _SETTLED and distance > _FAR * spread else 0
    if far == _IN_A_ROW:
        age = _YOUNG
        far = 0
    window = min(longest, 1 + age * _SHARE_OF_AGE)
    if not far:
        spread += (distance - spread) / (2 * window)
    return {"x": before["x"] + gap / window, "age": age, "spread": spread, "far": far}
