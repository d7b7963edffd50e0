"""One row of a comparison: a problem and a method, or a baseline under them."""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from frugalfed.api.baselines import ALONE, POOLED, Sites, pooled
from frugalfed.api.choosing import ROUNDS, chosen_method
from frugalfed.api.comparison import run_name
from frugalfed.api.describing import fields_of
from frugalfed.api.privatising import account_for
from frugalfed.api.running import parts_of, prepare, run
from frugalfed.core.errors import InputError, RunWarning
from frugalfed.core.method import Method
from frugalfed.core.selector import Selector
from frugalfed.methods.fedavg import FedAvg
from frugalfed.problems.base import Problem
from frugalfed.problems.learning import Learning
from frugalfed.runtime.loop import Plan
from frugalfed.storage.result import Outcome, Result

_FEDERATED_ONLY = ("privacy", "aggregator", "backend")


class Contender(NamedTuple):
    problem: Problem
    method: Method
    baseline: str | None = None

    @property
    def _model(self) -> Any:
        return getattr(self.problem, "model", None)

    def has(self, setting: str) -> bool:
        return setting in fields_of(self.method) or setting.removeprefix("model.") in fields_of(self._model)

    def changed(self, settings: Mapping[str, Any]) -> "Contender":
        own = {name: value for name, value in settings.items() if name in fields_of(self.method)}
        models = {name.removeprefix("model."): value for name, value in settings.items() if name not in own}
        problem: Any = self.problem
        problem = problem.but(model=with_settings(self._model, models)) if models else problem
        return self._replace(problem=problem, method=with_settings(self.method, own))

    def _options(self, options: dict[str, Any]) -> dict[str, Any]:
        """A baseline has one holder of rows, who has nobody to hide from."""
        return {name: own for name, own in options.items() if not (self.baseline and name in _FEDERATED_ONLY)}

    def check(self, seed: int, options: dict[str, Any]) -> None:
        if self.baseline:
            (Sites if self.baseline == ALONE else pooled)(self.problem)
        options = self._options(options)
        parts = parts_of(self.problem, self.method, options.get("aggregator"), seed)
        account = account_for(options.get("privacy"), parts, options.get("rounds") or ROUNDS)
        prepare(parts._replace(privacy=account), Plan(rounds=0))

    def run(self, seed: int, options: dict[str, Any], out: Any = None, name: str | None = None) -> Outcome:
        def solve(problem: Problem, folder: Any) -> Result:
            result = run(problem, self.method, seed=seed, out=folder, name=name, **self._options(options))
            if result.summary["status"] == "interrupted":
                raise KeyboardInterrupt
            return result

        if self.baseline != ALONE:
            return solve(pooled(self.problem) if self.baseline else self.problem, out)
        with warnings.catch_warnings():
            # Each site's are in its own summary.
            warnings.simplefilter("ignore", RunWarning)
            return Sites(self.problem).solved(
                lambda site, own: solve(own, out and Path(out, run_name(site + 1, own.names[0]))), name or ALONE
            )


def with_settings(part: Any, settings: Mapping[str, Any]) -> Any:
    return dataclasses.replace(part, **settings) if settings else part


def contenders_of(problem: Problem, entries: Mapping[str, Any], method: Method | None) -> dict[str, Contender]:
    def is_baseline(entry: Any) -> bool:
        return isinstance(entry, str) and entry in (ALONE, POOLED)

    found = {name: _contender(problem, entry, method) for name, entry in entries.items() if not is_baseline(entry)}
    first = next(iter(found.values()), Contender(problem, method or FedAvg()))
    return {str(name): found.get(name) or first._replace(baseline=entry) for name, entry in entries.items()}


def _contender(problem: Problem, entry: Any, method: Method | None) -> Contender:
    if isinstance(entry, Contender):
        return entry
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
    return Contender(first, chosen_method(method, first))
