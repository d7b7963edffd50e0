"""What a run hands back."""

import hashlib
from dataclasses import dataclass, field

from frugalfed.core.types import Array, Metrics, State
from frugalfed.models.trained import TrainedModel


@dataclass(frozen=True, kw_only=True)
class Result:
    """`summary["status"]` is `finished`, `diverged` or `interrupted`, and `summary["stopped_by"]` says why.

    `history` has one record for each evaluation. `y` is a lower level's answer. `model` predicts,
    where the problem was a learning one.
    """

    x: Array
    y: Array | None = None
    summary: Metrics
    history: list[Metrics] = field(repr=False)
    model: TrainedModel | None = field(default=None, repr=False)


def model_sha256(parameters: Array, buffers: State) -> str:
    digest = hashlib.sha256()
    for array in (parameters, *(buffers[name] for name in sorted(buffers))):
        digest.update(array.astype(array.dtype.newbyteorder("<")).tobytes())
    return digest.hexdigest()
