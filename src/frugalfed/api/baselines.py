"""What federating is compared with: every site alone, all rows pooled, and the shared model tuned at each site."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from frugalfed.api.pairing import paired_gains
from frugalfed.api.result import Record, Result
from frugalfed.core.errors import InputError
from frugalfed.core.types import Array, Metrics
from frugalfed.problems import evaluation
from frugalfed.problems.base import Problem
from frugalfed.problems.learning import Learning
from frugalfed.reports.formats import JUDGED
from frugalfed.tasks.context import Context

ALONE = "alone"
POOLED = "pooled"
TUNED = "tuned at each site"
_MOST_SITES = 200


def _checked(problem: Problem, name: str) -> Learning:
    if type(problem) is not Learning or problem.stores_scalar_log:
        raise InputError(
            f"{name!r} is a baseline for plainly fitting a model to rows, and this problem is another kind."
        )
    return problem


def pooled(problem: Problem) -> Learning:
    """One holder of all the rows has no need of a stream."""
    problem = _checked(problem, POOLED)
    data = problem.settings()["data"]
    name = f"{POOLED}*" if POOLED in data.names else POOLED
    return problem.but(data=data.pooled(name), stream=None)


class Sites:
    """Trains a model for each site alone. It is tested on the site's test rows, or on all if none has a site."""

    def __init__(self, problem: Problem) -> None:
        self._problem = _checked(problem, ALONE)
        data = self._problem.settings()["data"]
        self._data = data
        if len(data.names) > _MOST_SITES or not len(data.test_labels):
            raise InputError(
                f"{ALONE!r} needs test rows, and trains a model for each of at most {_MOST_SITES} clients."
            )
        self._have_test_rows = bool(np.isin(data.test_clients, np.arange(len(data.names))).any())

    def _tested(self, site: int) -> Array:
        return np.flatnonzero((self._data.test_clients == site) | (not self._have_test_rows))

    def gains(self, shared: Sequence[Any], alone: Sequence[Any]) -> list[Metrics]:
        """What each site gains by federating. Each argument has an outcome for each seed."""
        data = self._problem.data
        return list(paired_gains(shared, alone, data, [self._tested(site) for site in range(len(data.names))]))

    def solved(self, solve: Callable[[int, Learning], Result], name: str) -> Record:
        """`solve` gets each site's number and problem."""
        problems = (
            self._problem.but(data=self._data.alone(site, self._tested(site))) for site in range(len(self._data.names))
        )
        results = [solve(site, problem) for site, problem in enumerate(problems)]
        statuses = [result.summary["status"] for result in results]
        summary = {
            "status": next((status for status in statuses if status != "finished"), "finished"),
            "method": results[0].summary["method"],
            "warnings": [],
            "rounds": results[0].summary["rounds"],
            "clients": len(results),
        }
        summary |= self._on_own_rows(results) if self._have_test_rows else _on_the_same_rows(results)
        if self._have_test_rows and (others := len(self._data.test_labels) - summary["test_rows"]):
            summary["warnings"] = [f"{others:,} test rows belong to no site that has a model, and are left out."]
        settings = results[0].settings | {"name": name, "understood": [], "baseline": TUNED if name == TUNED else ALONE}
        return Record(settings, summary, [], sites=dict(zip(self._data.names, results, strict=True)))

    def _on_own_rows(self, results: Sequence[Any]) -> Metrics:
        data = self._problem.data
        rows_by_site = [self._tested(site) for site in range(len(results))]
        outputs = [
            result.model.encoded_outputs(data.test_features[rows])
            for result, rows in zip(results, rows_by_site, strict=True)
        ]
        tested = np.concatenate(rows_by_site)
        model = results[0].model
        labels = data.test_labels[tested]
        context = Context.of_tests(data).of_rows(tested)
        sums = evaluation.sums_by_client(model, np.concatenate(outputs), labels, context, len(results))
        return evaluation.figures(sums, model, data.names, final=True)


def _on_the_same_rows(results: Sequence[Result]) -> Metrics:
    entries = [result.summary["by_client"][0] for result in results]
    judged = [key for key in JUDGED if all(key in entry for entry in entries)]
    means = {key: float(np.mean([entry[key] for entry in entries])) for key in judged}
    shared = {
        key: results[0].summary[key]
        for key in ("test_rows", "constant", "last_time", "positive")
        if key in results[0].summary
    }
    return means | shared | {"by_client": entries, "shared_test_rows": True}
