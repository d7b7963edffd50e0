"""The argument `start_from`: begin a run with an earlier one's model, or its answer and evaluations."""

import os

import numpy as np

from frugalfed.api.load import SavedRun, load
from frugalfed.api.result import Result
from frugalfed.core.call_log import CallLog
from frugalfed.core.errors import SettingError
from frugalfed.core.types import Array, State
from frugalfed.methods.bayes.method import FedBayes
from frugalfed.models.transfer import transferred
from frugalfed.problems.black_box import BlackBox
from frugalfed.problems.learning import Learning
from frugalfed.problems.ranges import with_places
from frugalfed.runtime.parts import Parts
from frugalfed.storage.outcome import Outcome

Earlier = str | os.PathLike[str] | Outcome
# A longer log is thinned out.
_MOST_POINTS = 1000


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
    start = black_box_start(run, problem)
    return {"method": start if isinstance(parts.method, FedBayes) else {"x": start["x"]}, "buffers": {}}


def black_box_start(run: Result | SavedRun, problem: BlackBox) -> State:
    """The earlier answer as `x`; and if that run was a search, its log as `earlier`. Both are in a method's units."""
    names = problem.parameter_names
    if "features" in run.summary or run.x.shape != problem.x0.shape or sorted(run.parameters) != sorted(names):
        raise SettingError("start_from", "has other parameters than this problem.")
    if run.costs and set(run.summary.get("options", {})) != set(problem.choices):
        raise SettingError("start_from", "must have the same parameters as choices that this problem has.")
    answer = with_places("start_from", run.parameters, problem.choices)
    start = {"x": problem.clip((np.array([answer[name] for name in names], float) if names else run.x) / problem.scale)}
    return start | {"earlier": _translated_log(run, problem)._asdict()} if run.log and run.costs else start


def _translated_log(run: Result | SavedRun, problem: BlackBox) -> CallLog:
    """The points that this problem allows. This problem's sites have the first columns, and others follow."""
    assert run.log is not None
    log = CallLog.of(run.log)
    names = problem.parameter_names
    points = log.points[:, [list(run.parameters).index(name) for name in names]] if names else log.points
    for name, choice in problem.choices.items():
        options = run.summary["options"][name]
        places = np.array([choice.options.index(option) if option in choice.options else -1 for option in options])
        points[:, names.index(name)] = places[points[:, names.index(name)].astype(int)]
    inside = np.flatnonzero(((problem.space.low <= points) & (points <= problem.space.high)).all(axis=1))
    # The answer's own row is kept, since it shows whether a site's cost has changed.
    rows = np.union1d(inside[:: 1 + len(inside) // _MOST_POINTS], np.intersect1d(inside, log.rows_at(run.x)))
    sites = list(dict.fromkeys([*problem.names, *run.costs]))
    columns = [sites.index(site) for site in run.costs]

    def moved(part: Array, blank: float) -> Array:
        wider = np.full((len(rows), len(sites), *part.shape[2:]), blank, part.dtype)
        wider[:, columns] = part[rows]
        return wider

    by_site = (moved(log.values, np.nan), moved(log.calls, 0), moved(log.limits, np.nan))
    return CallLog(points[rows] / problem.scale, log.rounds[rows], *by_site)
