"""`ff.compare`: several methods or selectors on paired seeds, each at its best settings."""

import dataclasses
import itertools
import math
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from frugalfed.api.choosing import chosen_method
from frugalfed.api.comparison import Comparison
from frugalfed.api.describing import fields_of
from frugalfed.api.running import parts_of, prepare, run
from frugalfed.core import checks
from frugalfed.core.errors import InputError, RunWarning, SettingError
from frugalfed.core.method import Method
from frugalfed.core.notices import log, warn
from frugalfed.core.selector import Selector
from frugalfed.problems.base import Problem
from frugalfed.problems.learning import Learning
from frugalfed.runtime.loop import Plan
from frugalfed.storage.folder import RunFolder
from frugalfed.storage.result import Result

Entry = Method | Selector | tuple[Problem | Selector, Method]


def compare(
    problem: Problem,
    entries: Mapping[str, Entry],
    *,
    seeds: int | Sequence[int] = 3,
    grid: Mapping[str, Sequence[Any]] | None = None,
    tuning_seeds: int | None = None,
    tune_on: str | None = None,
    target: float | None = None,
    method: Method | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Comparison:
    """Run several methods or selectors on the same seeds, each at its best settings.

    Args:
        problem: What every entry solves, unless it names its own.
        entries: By name: a method; a selector; or a pair of a selector or a problem, and a method.
        seeds: How many, or a list of them.
        grid: By setting, the values to choose from, on validation rows that are cut from the training rows.
        tuning_seeds: How many of the seeds to choose on. Left out, it is all.
        tune_on: The figure to choose by. Left out, it is the first there is of accuracy, rmse and loss.
        target: The accuracy to count rounds to. Left out, it is the lowest that any entry ends with.
        method: What an entry that is a selector runs under.
        out: A new folder for all the runs.
        options: Arguments of `run`, such as `rounds`.

    Example:
        print(ff.compare(problem, {"avg": ff.FedAvg(), "prox": ff.FedProx()}, rounds=50))
    """
    if not isinstance(seeds, Sequence):
        checks.whole("seeds", seeds)
        seeds = range(seeds)
    if not isinstance(entries, Mapping) or not entries or not seeds:
        raise SettingError(
            "entries", "must be a dictionary from names to methods or selectors, with at least one seed."
        )
    for name in sorted({"seed", "name"} & set(options)):
        raise SettingError(name, "is set by compare for each run. Give `seeds`, and name the entries.")
    if target is not None:
        checks.share("target", target)
    if tuning_seeds is not None:
        checks.whole("tuning_seeds", tuning_seeds)
    pairs = {str(name): _pair(problem, entry, method) for name, entry in entries.items()}
    grids = {name: _candidates(own, grid or {}) for name, (_, own) in pairs.items()}
    for setting in grid or {}:
        if not any(setting in candidates[0] for candidates in grids.values()):
            raise SettingError("grid", f"names {setting!r}, which none of the methods has.")
    # Everything that can be refused is refused before the first long run.
    for name, (own_problem, own_method) in pairs.items():
        for candidate in grids[name]:
            prepare(
                parts_of(own_problem, with_settings(own_method, candidate), options.get("aggregator"), seeds[0]),
                Plan(rounds=0),
            )
    if privacy := options.get("privacy"):
        tuning = len(seeds[:tuning_seeds]) * sum(len(own) for own in grids.values() if len(own) > 1)
        warn(
            f"Each of these {len(pairs) * len(seeds) + tuning} runs, those that only tune a setting included, spends "
            f"the whole ε of {privacy.epsilon:g} on the same rows. Compare on data that needs no protection."
        )
    if out is not None:
        RunFolder(out).check_free()

    results, chosen = {}, {}
    for number, (name, (own_problem, own_method)) in enumerate(pairs.items(), 1):
        log.info("Running %s (%d of %d)", name, number, len(pairs))
        chosen[name] = _tuned(own_problem, own_method, grids[name], seeds[:tuning_seeds], options, tune_on)
        stem = f"{number}-{re.sub(r'[^A-Za-z0-9.]+', '-', name).strip('-')[:60]}"
        best = with_settings(own_method, chosen[name])
        folders = {seed: out and Path(out, f"{stem}-seed{seed}") for seed in seeds}
        results[name] = [_run(own_problem, best, seed, options, folders[seed], name) for seed in seeds]
    return Comparison(results, chosen, target)


def with_settings(method: Any, settings: Mapping[str, Any]) -> Any:
    return dataclasses.replace(method, **settings) if settings else method


def _pair(problem: Problem, entry: Any, method: Method | None) -> tuple[Problem, Method]:
    if isinstance(entry, tuple) and len(entry) == 2:
        first, method = entry
    elif Selector in type(entry).__mro__:
        first = entry
    else:
        first, method = problem, entry
    if Selector in type(first).__mro__:
        if not isinstance(problem, Learning) or problem.stream is None:
            raise InputError("Comparing selectors needs a learning problem with a stream.")
        first = problem.but(stream=dataclasses.replace(problem.stream, selector=first))
    return first, chosen_method(method, first)


def _candidates(method: Method, grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    for setting, values in grid.items():
        if isinstance(values, str) or not np.iterable(values) or not len(values):
            raise SettingError("grid", f"must give a list of values for {setting!r}, not {values!r}.")
    own = fields_of(method)
    names = [name for name in grid if name in own]
    return [dict(zip(names, values, strict=True)) for values in itertools.product(*(grid[name] for name in names))]


def _run(
    problem: Problem, method: Method, seed: int, options: dict[str, Any], out: Any = None, name: str | None = None
) -> Result:
    result = run(problem, method, seed=seed, out=out, name=name, **options)
    if result.summary["status"] == "interrupted":
        raise KeyboardInterrupt
    return result


def _tuned(
    problem: Problem,
    method: Method,
    candidates: list[dict[str, Any]],
    seeds: Sequence[int],
    options: dict[str, Any],
    metric: str | None,
) -> dict[str, Any]:
    if len(candidates) == 1:
        return candidates[0]
    problem = problem.for_tuning()
    with warnings.catch_warnings():
        # A candidate that diverges is only a bad candidate.
        warnings.simplefilter("ignore", RunWarning)
        costs = [
            np.mean([_cost(_run(problem, with_settings(method, candidate), seed, options), metric) for seed in seeds])
            for candidate in candidates
        ]
    return candidates[int(np.argmin(costs))]


def _cost(result: Result, chosen: str | None) -> float:
    """Lower is better. It is a mean over the last tenth of the run, since one evaluation is noisy."""
    if result.summary["status"] == "diverged":
        return math.inf
    late = [record for record in result.history if record["round"] >= 0.9 * result.summary["rounds"]]
    for metric in [chosen] if chosen else ["accuracy", "rmse", "loss"]:
        if values := [record[metric] for record in late if metric in record]:
            return float(np.mean(values)) * (-1 if metric.endswith("accuracy") else 1)
    if chosen:
        raise SettingError("tune_on", f"cannot be {chosen!r}. {checks.suggestion(chosen, late[-1])}")
    return math.inf
