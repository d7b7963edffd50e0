"""What every experiment is given, and what it gives back."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import frugalfed as ff
from frugalfed.reports.curves import Band, band
from frugalfed.reports.formats import with_spread
from frugalfed.reports.plots import Panel

_QUICK_ROUNDS = 6
_QUICK_CLIENTS = 10
# What `ff.compare` takes: a method, a selector, or a pair of a selector or a problem and a method.
Entry = Any
_BASELINES = (ff.FIFO(), ff.Reservoir(), ff.HighLoss(), ff.GradientNorm(), ff.FedBalancer(), ff.SLD(), ff.FullData())
SELECTORS = {selector.name: selector for selector in (*_BASELINES, ff.Balanced(), ff.Fresh(), ff.Rehearsal(), ff.ODE())}


@dataclass(frozen=True)
class Verdict:
    """One claim, whether it held, and the figures that show it."""

    claim: str
    held: bool
    evidence: str


@dataclass(frozen=True)
class Findings:
    """What an experiment gives back: its set-up in words, its tables, its plots and its verdicts."""

    setup: str
    # By caption: the header, then the rows.
    tables: dict[str, list[Any]]
    panels: list[Panel]
    verdicts: list[Verdict]


@dataclass(frozen=True)
class Lab:
    """The options that every experiment is given.

    In a `quick` lab an experiment keeps its shape, but has embedded data and a few rounds.
    """

    quick: bool
    seeds: int
    method: ff.Method | None
    selector: ff.Selector | None
    data_dir: Path | None
    threads: int | None

    def rounds(self, full: int) -> int:
        return _QUICK_ROUNDS if self.quick else full

    def some(self, values: Sequence[Any]) -> tuple[Any, ...]:
        """All the values, or in a quick lab the first and the last."""
        return (values[0], values[-1]) if self.quick and len(values) > 2 else tuple(values)

    def images(self, name: str, clients: int, **split: Any) -> ff.Dataset:
        if self.quick:
            return ff.load_dataset("digits", clients=min(clients, _QUICK_CLIENTS), **split)
        return ff.load_dataset(name, data_dir=self.data_dir, clients=clients, **split)

    def file(self, name: str, file: str) -> Path:
        if self.data_dir:
            roots = [self.data_dir, self.data_dir / name]
        else:
            roots = [Path(os.getenv("FRUGALFED_DATA", "."), name)]
        for root in roots:
            path = root / file
            if path.is_file():
                return path
        raise ff.InputError(
            f"This experiment needs {file} of the {name} set, which is not downloaded; docs/experiments.md describes "
            f"it. Name its folder with --data-dir, or put it in {name}/ under FRUGALFED_DATA."
        )

    def own_method(self) -> dict[str, ff.Method]:
        return {} if self.method is None else {f"yours: {type(self.method).__name__}": self.method}

    def own_selector(self) -> dict[str, ff.Selector]:
        return {} if self.selector is None else {f"yours: {self.selector.name}": self.selector}

    def compare(
        self, problem: Any, entries: Mapping[str, Entry], rounds: int, steps: Sequence[float] = (), **options: Any
    ) -> ff.Comparison:
        """Run the entries side by side. With `steps`, each takes the best on the first seed's validation rows."""
        rounds = self.rounds(rounds)
        grid = {"step_size": self.some(steps)} if steps else None
        options = {"eval_every": max(rounds // 40, 1), "tuning_seeds": 1, "threads": self.threads} | options
        return ff.compare(problem, entries, seeds=self.seeds, grid=grid, rounds=rounds, **options)


def mean(comparison: ff.Comparison, name: str, key: str) -> float:
    return float(np.mean(comparison.values(name, key)))


def cell(comparison: ff.Comparison, name: str, key: str) -> str:
    diverged = sum(result.summary["status"] == "diverged" for result in comparison.results[name])
    return with_spread(key, comparison.values(name, key)) + (f" ({diverged} diverged)" if diverged else "")


def step_of(comparison: ff.Comparison, name: str) -> str:
    return f"{comparison.chosen[name]['step_size']:g}" if "step_size" in comparison.chosen[name] else ""


def curves(comparison: ff.Comparison, metric: str, names: Mapping[str, str] | None = None) -> dict[str, Band]:
    """`names` maps a curve's label to its entry."""
    names = names or {name: name for name in comparison.results}
    names = {label: name for label, name in names.items() if name in comparison.results}
    bands = {label: band(comparison.histories(name), metric) for label, name in names.items()}
    return {label: curve for label, curve in bands.items() if curve}
