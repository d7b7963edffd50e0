"""What every experiment is given, and what it gives back."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from frugalfed.api.comparing import Entry, compare
from frugalfed.api.comparison import Comparison
from frugalfed.core.errors import InputError
from frugalfed.core.method import Method
from frugalfed.core.selector import Selector
from frugalfed.data.dataset import Dataset
from frugalfed.data.named import load_dataset
from frugalfed.problems.base import Problem
from frugalfed.report.curves import Band, band
from frugalfed.report.formats import with_spread
from frugalfed.report.plots import Panel

_QUICK_ROUNDS = 6


@dataclass(frozen=True)
class Verdict:
    claim: str
    held: bool
    evidence: str


@dataclass(frozen=True)
class Findings:
    setup: str
    # Markdown tables, by caption.
    tables: dict[str, str]
    panels: list[Panel]
    verdicts: list[Verdict]


@dataclass(frozen=True)
class Lab:
    """In a `quick` lab every experiment keeps its shape, but has embedded data and a few rounds."""

    quick: bool
    seeds: int
    method: Method | None
    selector: Selector | None
    data_dir: Path | None
    threads: int | None

    def rounds(self, full: int) -> int:
        return _QUICK_ROUNDS if self.quick else full

    def some(self, values: Sequence[Any]) -> tuple[Any, ...]:
        return (values[0], values[-1]) if self.quick and len(values) > 2 else tuple(values)

    def images(self, name: str, **split: Any) -> Dataset:
        return load_dataset("digits", **split) if self.quick else load_dataset(name, data_dir=self.data_dir, **split)

    def file(self, name: str, file: str) -> Path:
        roots = (
            [self.data_dir, self.data_dir / name]
            if self.data_dir
            else [Path(os.environ.get("FRUGALFED_DATA", "."), name)]
        )
        for path in (root / file for root in roots):
            if path.is_file():
                return path
        raise InputError(
            f"This experiment needs {file} of the {name} set, which is not downloaded; docs/experiments.md describes "
            f"it. Name its folder with --data-dir, or put it in {name}/ under FRUGALFED_DATA."
        )

    def own_method(self) -> dict[str, Method]:
        return {} if self.method is None else {f"yours: {type(self.method).__name__}": self.method}

    def own_selector(self) -> dict[str, Selector]:
        return {} if self.selector is None else {f"yours: {self.selector.name}": self.selector}

    def compare(
        self, problem: Problem, entries: Mapping[str, Entry], rounds: int, steps: Sequence[float] = (), **options: Any
    ) -> Comparison:
        """With `steps`, each entry takes its best, on the first seed's validation rows."""
        rounds = self.rounds(rounds)
        grid = {"step_size": self.some(steps)} if steps else None
        defaults: dict[str, Any] = {
            "eval_every": max(rounds // 40, 1),
            "tuning_seeds": 1,
            "threads": self.threads,
            "seeds": self.seeds,
        }
        return compare(problem, entries, grid=grid, rounds=rounds, **defaults | options)


def mean(comparison: Comparison, name: str, key: str) -> float:
    return float(np.mean(comparison.values(name, key)))


def cell(comparison: Comparison, name: str, key: str) -> str:
    diverged = sum(result.summary["status"] == "diverged" for result in comparison.results[name])
    return with_spread(key, comparison.values(name, key)) + (f" ({diverged} diverged)" if diverged else "")


def step_of(comparison: Comparison, name: str) -> str:
    return f"{comparison.chosen[name]['step_size']:g}" if "step_size" in comparison.chosen[name] else ""


def curves(comparison: Comparison, metric: str, names: Mapping[str, str] | None = None) -> dict[str, Band]:
    """`names` maps a curve's label to its entry."""
    names = names or {name: name for name in comparison.results}
    return {label: curve for label, name in names.items() if (curve := band(comparison.histories(name), metric))}
