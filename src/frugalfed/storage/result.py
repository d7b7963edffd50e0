"""What a run hands back."""

import hashlib
from dataclasses import dataclass, field

from frugalfed.core.types import Array, Metrics, State
from frugalfed.models.trained import TrainedModel
from frugalfed.problems.base import Problem

# A black box's answer is in the summary too, up to this many numbers.
_MOST_SHOWN = 1000


@dataclass(frozen=True, kw_only=True)
class Result:
    """What a run hands back.

    Args:
        x: The answer, or a model's parameters.
        y: A lower level's answer.
        summary: The figures at the end. Its `status` is `finished`, `diverged` or `interrupted`; `stopped_by` says why.
        history: One record for each evaluation.
        model: Predicts, where the problem was a learning one.
    """

    x: Array
    y: Array | None = None
    summary: Metrics
    history: list[Metrics] = field(repr=False)
    model: TrainedModel | None = field(default=None, repr=False)


def result_of(problem: Problem, state: State, buffers: State, summary: Metrics, history: list[Metrics]) -> Result:
    """The answer in a method's state, in the user's units."""
    answer = problem.answer(state)
    model = problem.trained(answer, buffers)
    if model is None:
        summary = summary | {name: array.tolist() for name, array in answer.items() if array.size <= _MOST_SHOWN}
    summary = summary | {"model_sha256": _sha256(model.parameters if model else answer["x"], buffers)}
    return Result(x=answer["x"], y=answer.get("y"), summary=summary, history=history, model=model)


def _sha256(parameters: Array, buffers: State) -> str:
    digest = hashlib.sha256()
    for array in (parameters, *(buffers[name] for name in sorted(buffers))):
        digest.update(array.astype(array.dtype.newbyteorder("<")).tobytes())
    return digest.hexdigest()
