"""`ff.compare`: several methods or selectors on paired seeds, each at its best settings."""

import itertools
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from frugalfed.api.baselines import ALONE, TUNED, Sites
from frugalfed.api.comparison import Comparison, run_name, save_comparison
from frugalfed.api.contenders import Contender, contenders_of
from frugalfed.api.result import Result
from frugalfed.config.defaults import may_be_exact
from frugalfed.core import checks
from frugalfed.core.errors import RunWarning, SettingError
from frugalfed.core.method import Method
from frugalfed.core.notices import log, warn
from frugalfed.core.selector import Selector
from frugalfed.core.types import Metrics
from frugalfed.methods.fedavg import FedAvg
from frugalfed.problems.base import Problem
from frugalfed.reports.formats import MAIN, higher_is_better
from frugalfed.reports.sites import better_alone
from frugalfed.storage.folder import RunFolder
from frugalfed.storage.outcome import Outcome

Entry = Method | Selector | str | tuple[Problem | Selector, Method] | Contender
# A site tunes the shared model for this share of the rounds.
_TUNING_SHARE = 0.1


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
        entries: By name: a method; a selector; a pair of a selector or a problem, and a method; or the baseline
            "alone" or "pooled", which runs under the first entry's method.
        seeds: How many, or a list of them.
        grid: By a method's or a model's setting, the values to choose from, on validation rows that are cut from the
            training rows.
        tuning_seeds: How many of the seeds to choose on. Left out, it is all.
        tune_on: The figure to choose by. Left out, it is the first there is of test_loss, accuracy, rmse,
            concordance and loss.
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
    contenders = contenders_of(problem, entries, method, exact=may_be_exact(options) and not grid)
    grids = {name: _candidates(contender, grid or {}) for name, contender in contenders.items()}
    for setting in grid or {}:
        if not any(setting in candidates[0] for candidates in grids.values()):
            raise SettingError("grid", f"names {setting!r}, which none of the methods or models has.")
    # Everything that can be refused is refused before the first long run.
    for name, contender in contenders.items():
        for candidate in grids[name]:
            contender.changed(candidate).check(seeds[0], options)
    if privacy := options.get("privacy"):
        tuning = len(seeds[:tuning_seeds]) * sum(len(points) for points in grids.values() if len(points) > 1)
        warn(
            f"Each of these {len(contenders) * len(seeds) + tuning} runs, those that only tune a setting included, "
            f"spends the whole ε of {privacy.epsilon:g} on the same rows. Compare on data that needs no protection."
        )
    if out is not None:
        RunFolder(out).check_free()
    results: dict[str, list[Any]] = {}
    chosen = {}
    scores = {}
    for number, (name, contender) in enumerate(contenders.items(), 1):
        log.info("Running %s (%d of %d)", name, number, len(contenders))
        chosen[name], scores[name] = _tuned(contender, grids[name], seeds[:tuning_seeds], options, tune_on)
        best = contender.changed(chosen[name])
        contenders[name] = best
        results[name] = [
            best.run(seed, options, out and Path(out, run_name(number, name, seed)), name) for seed in seeds
        ]
    federated = next((name for name, contender in contenders.items() if contender.baseline is None), None)
    alone = next((name for name, contender in contenders.items() if contender.baseline == ALONE), None)
    if federated and alone and _have_same_rows(contenders[federated], contenders[alone], results[federated]):
        gains = Sites(contenders[alone].problem).gains(results[federated], results[alone])
        results[alone][0].summary["gains"] = gains
    if federated and alone and better_alone(results[alone][0].summary):
        log.info("Tuning the shared model at each site")
        tuner = contenders[federated]._replace(baseline=ALONE)
        if tuner.method.needs.hessians:
            # An exact fit forgets where it began.
            tuner = tuner._replace(method=FedAvg())
        number = len(results) + 1
        results[TUNED] = []
        chosen[TUNED] = {}
        scores[TUNED] = []
        for seed, shared in zip(seeds, results[federated], strict=True):
            folder = out and Path(out, run_name(number, TUNED, seed))
            results[TUNED].append(_tuned_at_each_site(tuner, shared, options, folder, seed))
    comparison = Comparison(results, chosen, target, scores)
    if out is not None:
        save_comparison(comparison, Path(out))
    return comparison


def _have_same_rows(federated: Contender, alone: Contender, shared: Sequence[Result]) -> bool:
    """A private run has a split of its own, and a robust one may have its own scaling."""
    data, own = (getattr(contender.problem, "spec", None) for contender in (federated, alone))
    if data is None or own is None or data.fingerprint() != own.fingerprint() or shared[0].settings["privacy"]:
        return False
    return all(result.model and result.model.schema == data.schema for result in shared)


def _tuned_at_each_site(tuner: Contender, shared: Result, options: dict[str, Any], out: Any, seed: int) -> Outcome:
    step = (
        {"step_size": shared.summary["step_size"]} if tuner.has("step_size") and shared.summary.get("step_size") else {}
    )
    limits = {"rounds": math.ceil(_TUNING_SHARE * shared.summary["rounds"]), "start_from": shared}
    return tuner.changed(step).run(seed, options | limits, out, TUNED)


def _candidates(contender: Contender, grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    for setting, values in grid.items():
        if isinstance(values, str) or not np.iterable(values) or not len(values):
            raise SettingError("grid", f"must give a list of values for {setting!r}, not {values!r}.")
    names = [name for name in grid if contender.has(name)]
    return [dict(zip(names, values, strict=True)) for values in itertools.product(*(grid[name] for name in names))]


def _tuned(
    contender: Contender,
    candidates: list[dict[str, Any]],
    seeds: Sequence[int],
    options: dict[str, Any],
    metric: str | None,
) -> tuple[dict[str, Any], list[Metrics]]:
    """The best candidate, and each one's score on validation rows."""
    if len(candidates) == 1:
        return candidates[0], []
    contender = contender._replace(problem=contender.problem.for_tuning())
    scores: list[Metrics] = []
    with warnings.catch_warnings():
        # A candidate that diverges is only a bad candidate.
        warnings.simplefilter("ignore", RunWarning)
        for candidate in candidates:
            outcomes = [contender.changed(candidate).run(seed, options) for seed in seeds]
            metrics, values = zip(*(_score(outcome, metric) for outcome in outcomes), strict=True)
            scores.append({"settings": candidate, "metric": metrics[0], "score": float(np.mean(values))})
    costs = [-entry["score"] if higher_is_better(entry["metric"]) else entry["score"] for entry in scores]
    return candidates[int(np.argmin(np.nan_to_num(costs, nan=np.inf)))], scores


def _score(result: Outcome, chosen: str | None) -> tuple[str, float]:
    """A mean over the last tenth of the run, since one evaluation is noisy. It is NaN after a divergence."""
    late = [record for record in result.history if record["round"] >= 0.9 * result.summary["rounds"]]
    late = late or [result.summary]
    diverged = result.summary["status"] == "diverged"
    for metric in [chosen] if chosen else ["test_loss", *MAIN, "loss"]:
        if values := [record[metric] for record in late if metric in record]:
            return metric, math.nan if diverged else float(np.mean(values))
    if chosen and not diverged:
        raise SettingError("tune_on", f"cannot be {chosen!r}. {checks.suggestion(chosen, late[-1])}")
    return chosen or "loss", math.nan
