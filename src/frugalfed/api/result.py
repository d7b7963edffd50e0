"""What a run hands back: its outcome, which can also be printed, plotted and exported."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from frugalfed.core.errors import RunFailed
from frugalfed.core.types import Metrics, State
from frugalfed.exports.onnx import write_onnx
from frugalfed.reports import display
from frugalfed.storage.outcome import Outcome, Solution


class ShownOutcome(Outcome):
    """An outcome that prints as a table, in a terminal or a notebook, and can plot its learning curve."""

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)

    def plot(self, metric: str | None = None) -> Any:
        """The learning curve, as a Matplotlib figure.

        Args:
            metric: A key of the history. Left out, it is the test figure and the loss.
        """
        return display.curves({self.summary["method"]: [self.history]}, metric)


@dataclass(frozen=True, repr=False)
class Record(ShownOutcome):
    """A run's figures without its model. `sites` has the runs that it stands for, where each site had its own."""

    settings: dict[str, Any]
    summary: Metrics
    history: list[Metrics]
    log: State | None = None
    sites: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, repr=False)
class Result(Solution, ShownOutcome):
    """What a run hands back.

    Args:
        x: The answer, or a model's parameters.
        y: A lower level's answer.
        summary: The figures at the end. Its `status` is `finished`, `diverged` or `interrupted`; `stopped_by` says why.
        history: One record for each evaluation.
        model: Predicts, where the problem was a learning one.
        log: The arrays behind `evaluations`.
        settings: What was run, as in a folder's run.json.
    """

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path` as ONNX, with its encoding inside."""
        write_onnx(self.model, Path(path))


def as_result(solution: Solution) -> Result:
    return Result(**{entry.name: getattr(solution, entry.name) for entry in fields(Solution)})


def result_of(drive: Callable[[], Solution]) -> Result:
    """Drive a run to its `Result`. If it fails, its error carries one."""
    try:
        return as_result(drive())
    except RunFailed as failure:
        if failure.result is not None:
            failure.result = as_result(failure.result)
        raise
