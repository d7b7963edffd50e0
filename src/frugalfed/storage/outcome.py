"""How a run ended, as plain data. `api/result.py` adds printing, plots and export."""

import hashlib
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from frugalfed.core.types import Array, Metrics, State
from frugalfed.models.trained import TrainedModel
from frugalfed.problems.base import Problem
from frugalfed.storage.evaluations import evaluations_of

# A black box's answer is in the summary too, up to this many numbers.
_MOST_SHOWN = 1000


class Outcome:
    """What both a result and a saved run tell: its figures, and a black box's answer under SciPy's names too."""

    settings: dict[str, Any]
    summary: Metrics
    history: list[Metrics]
    log: State | None

    @property
    def fun(self) -> float:
        """The mean cost at the answer."""
        return math.nan if self.summary.get("loss") is None else self.summary["loss"]

    @property
    def nfev(self) -> int:
        """The calls of all the clients together."""
        return self.summary["function_calls"]

    @property
    def success(self) -> bool:
        """Whether the run finished with an answer that has a cost and keeps to the constraints and limits."""
        feasible = self.summary.get("constraint_violation", 0) <= 1e-6 and not self.summary.get("limit_violation")
        return self.summary["status"] == "finished" and math.isfinite(self.fun) and feasible

    @property
    def message(self) -> str:
        summary = self.summary
        ended = f"{summary['method']} {summary['status']}, stopped by {summary.get('stopped_by', 'its server')}."
        return " ".join([summary.get("message", ended), *summary["warnings"]])

    @property
    def parameters(self) -> dict[str, Any]:
        """The answer by name; empty if the parameters have none."""
        return self.summary.get("answer", {})

    @property
    def costs(self) -> dict[str, float]:
        """After a search, each client's cost at the answer."""
        return self.summary.get("costs", {})

    @cached_property
    def evaluations(self) -> list[Metrics]:
        """A search's points: each one's `round`, `x`, `parameters`, mean `value`, and `values` and `limits`."""
        return evaluations_of(self.log, self.summary)


@dataclass(frozen=True, kw_only=True, repr=False)
class Solution(Outcome):
    """The answer of a run, with its figures. `Result` explains each field."""

    x: Array
    y: Array | None = None
    summary: Metrics
    history: list[Metrics]
    model: TrainedModel | None = None
    log: State | None = None
    settings: dict[str, Any] = field(default_factory=dict)


def solution_of(problem: Problem, state: State, buffers: State, summary: Metrics, history: list[Metrics]) -> Solution:
    """The answer in a method's state, in the user's units."""
    answer = problem.answer(state)
    log = answer.pop("log", None)
    summary = summary | problem.findings(state)
    model = problem.trained(answer, buffers)
    if model is None:
        summary = summary | {name: array.tolist() for name, array in answer.items() if array.size <= _MOST_SHOWN}
    summary = summary | {"model_sha256": _sha256(model.parameters if model else answer["x"], buffers)}
    return Solution(x=answer["x"], y=answer.get("y"), summary=summary, history=history, model=model, log=log)


def _sha256(parameters: Array, buffers: State) -> str:
    digest = hashlib.sha256()
    for array in (parameters, *(buffers[name] for name in sorted(buffers))):
        digest.update(array.astype(array.dtype.newbyteorder("<")).tobytes())
    return digest.hexdigest()
