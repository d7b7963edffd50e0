"""One row of a comparison: a problem and a method, or a baseline under them."""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from frugalfed.aggregation.mean import Mean
from frugalfed.api.baselines import ALONE, POOLED, Sites, pooled
from frugalfed.api.comparison import run_name
from frugalfed.api.result import Result
from frugalfed.api.run import run
from frugalfed.config.assembly import completed, simulation_of
from frugalfed.config.defaults import ROUNDS, chosen_method
from frugalfed.config.run_config import RunConfig
from frugalfed.config.serialiser import fields_of
from frugalfed.core.errors import InputError, RunWarning
from frugalfed.core.method import Method
from frugalfed.core.secrets import Secret
from frugalfed.core.selector import Selector
from frugalfed.methods.fedavg import FedAvg
from frugalfed.problems.base import Problem
from frugalfed.problems.learning import Learning
from frugalfed.runtime.plan import Plan
from frugalfed.storage.outcome import Outcome

_FEDERATED_ONLY = ("privacy", "aggregator", "backend")


class Contender(NamedTuple):
    """One entry of a comparison. With a `baseline`, the method runs on each site alone or on all rows pooled."""

    problem: Problem
    method: Method
    baseline: str | None = None

    @property
    def _model(self) -> Any:
        return getattr(self.problem, "model", None)

    def has(self, setting: str) -> bool:
        return setting in fields_of(self.method) or setting.removeprefix("model.") in fields_of(self._model)

    def changed(self, settings: Mapping[str, Any]) -> "Contender":
        of_method = {name: value for name, value in settings.items() if name in fields_of(self.method)}
        of_model = {name.removeprefix("model."): value for name, value in settings.items() if name not in of_method}
        problem: Any = self.problem
        if of_model:
            problem = problem.but(model=with_settings(self._model, of_model))
        return self._replace(problem=problem, method=with_settings(self.method, of_method))

    def _options(self, options: dict[str, Any]) -> dict[str, Any]:
        """A baseline has one holder of rows, who has nobody to hide from."""
        return {name: value for name, value in options.items() if not (self.baseline and name in _FEDERATED_ONLY)}

    def check(self, seed: int, options: dict[str, Any]) -> None:
        """Refuse now whatever a run would refuse."""
        if self.baseline == ALONE:
            Sites(self.problem)
        elif self.baseline == POOLED:
            pooled(self.problem)
        options = self._options(options)
        config = RunConfig(
            problem=self.problem,
            method=self.method,
            plan=Plan(options.get("rounds") or ROUNDS),
            aggregator=options.get("aggregator") or Mean(),
            seed=seed,
            privacy=options.get("privacy"),
        )
        simulation_of(completed(config), Secret())

    def run(self, seed: int, options: dict[str, Any], out: Any = None, name: str | None = None) -> Outcome:
        def solve(problem: Problem, folder: Any) -> Result:
            result = run(problem, self.method, seed=seed, out=folder, name=name, **self._options(options))
            if result.summary["status"] == "interrupted":
                raise KeyboardInterrupt
            return result

        def solve_site(site: int, problem: Learning) -> Result:
            return solve(problem, out and Path(out, run_name(site + 1, problem.names[0])))

        if self.baseline != ALONE:
            return solve(pooled(self.problem) if self.baseline else self.problem, out)
        with warnings.catch_warnings():
            # Each site's are in its own summary.
            warnings.simplefilter("ignore", RunWarning)
            return Sites(self.problem).solved(solve_site, name or ALONE)


def with_settings(part: Any, settings: Mapping[str, Any]) -> Any:
    return dataclasses.replace(part, **settings) if settings else part


def contenders_of(
    problem: Problem, entries: Mapping[str, Any], method: Method | None, *, exact: bool
) -> dict[str, Contender]:
    def is_baseline(entry: Any) -> bool:
        return isinstance(entry, str) and entry in (ALONE, POOLED)

    federated = {
        name: _contender(problem, entry, method, exact) for name, entry in entries.items() if not is_baseline(entry)
    }
    first = next(iter(federated.values()), Contender(problem, method or FedAvg()))
    return {str(name): federated.get(name) or first._replace(baseline=entry) for name, entry in entries.items()}


def _contender(problem: Problem, entry: Any, method: Method | None, exact: bool) -> Contender:
    if isinstance(entry, Contender):
        return entry
    if isinstance(entry, tuple) and len(entry) == 2:
        first, method = entry
    elif Selector in type(entry).__mro__:
        first = entry
    else:
        first = problem
        method = entry
    if Selector in type(first).__mro__:
        if not isinstance(problem, Learning) or problem.stream is None:
            raise InputError("Comparing selectors needs a learning problem with a stream.")
        first = problem.but(stream=dataclasses.replace(problem.stream, selector=first))
    return Contender(first, chosen_method(method, first, exact=exact))
