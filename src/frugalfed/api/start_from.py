"""The argument `start_from`: begin a run with an earlier one's model or answer."""

import os

import numpy as np

from frugalfed.api.load import SavedRun, load
from frugalfed.api.result import Result
from frugalfed.core.errors import SettingError
from frugalfed.core.types import State
from frugalfed.models.transfer import transferred
from frugalfed.problems.black_box import BlackBox
from frugalfed.problems.learning import Learning
from frugalfed.runtime.parts import Parts
from frugalfed.storage.outcome import Outcome

Earlier = str | os.PathLike[str] | Outcome


def earlier_run(earlier: Earlier) -> Result | SavedRun:
    run = load(earlier) if isinstance(earlier, str | os.PathLike) else earlier
    if not isinstance(run, Result | SavedRun):
        raise SettingError("start_from", f"must be one run or its folder, not a {type(run).__name__}.")
    return run


def first_state(earlier: Earlier | None, parts: Parts) -> State | None:
    """What replaces a part of the `method`'s first state, and the first `buffers`."""
    if earlier is None:
        return None
    problem = parts.problem
    run = earlier_run(earlier)
    if isinstance(problem, Learning) != ("features" in run.summary):
        raise SettingError("start_from", "must be of this run's kind: one fits a model, and the other is a black box.")
    parts.privacy.note_earlier_model()
    if isinstance(problem, Learning):
        assert run.model is not None
        parameters, buffers = transferred(run.model, problem.network, problem.spec.schema)
        return {"method": {problem.model_key: parameters}, "buffers": buffers}
    assert isinstance(problem, BlackBox)
    if run.x.shape != problem.x0.shape or sorted(run.parameters) != sorted(problem.parameter_names):
        raise SettingError("start_from", "has other parameters than this problem.")
    answer = np.array([run.parameters[name] for name in problem.parameter_names]) if run.parameters else run.x
    return {"method": {"x": problem.clip(answer / problem.scale)}, "buffers": {}}
