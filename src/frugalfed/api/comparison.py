"""What `compare` hands back."""

import html
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from frugalfed.api.result import Record
from frugalfed.core.types import Metrics
from frugalfed.reports import display, formats, sites
from frugalfed.reports.curves import first_reaching
from frugalfed.storage.folder import COMPARISON, FORMAT, RunFolder, to_json
from frugalfed.storage.outcome import Outcome

_SHOWN = (
    "test_loss",
    "accuracy",
    "auc",
    "concordance",
    "deviance",
    "rmse",
    "loss",
    "bytes_up",
    "bytes_down",
    "max_stored_samples",
)


def run_name(number: int, name: str, seed: int | None = None) -> str:
    """A folder's name, which is safe whatever the entry or the site is called."""
    stem = f"{number}-{re.sub(r'[^A-Za-z0-9.]+', '-', name).strip('-.')[:60]}"
    return stem if seed is None else f"{stem}-seed{seed}"


class Comparison:
    """What `compare` gives. Printing it gives a table.

    `rows` has one dictionary an entry: each figure's mean over the seeds, and its standard deviation under the same key
    with `_std`.

    Args:
        results: By entry, a `Result` for each seed. Where each site has its own model, those are in its `sites`.
        chosen: By entry, the values taken from the grid.
        target: The accuracy that rounds are counted to.
        scores: By entry, every point of the grid: its `settings`, the `metric`, and its `score` on validation rows.
    """

    def __init__(
        self,
        results: dict[str, list[Any]],
        chosen: dict[str, dict[str, Any]],
        target: float | None,
        scores: dict[str, list[Metrics]] | None = None,
    ) -> None:
        self.results = results
        self.chosen = chosen
        self.scores = scores or {}
        sound = [
            name
            for name in results
            if self.values(name, "accuracy") and all(self.histories(name)) and not self._diverged(name)
        ]
        self.target = target or min((float(np.mean(self.values(name, "accuracy"))) for name in sound), default=None)
        self.rows = [self._row(name) for name in results]

    def values(self, name: str, key: str) -> list[float]:
        """One figure of the summary, for each seed."""
        return [result.summary[key] for result in self.results[name] if result.summary.get(key) is not None]

    def histories(self, name: str) -> list[list[Metrics]]:
        return [result.history for result in self.results[name]]

    def _diverged(self, name: str) -> int:
        return sum(result.summary["status"] == "diverged" for result in self.results[name])

    def _row(self, name: str) -> Metrics:
        row = {
            "name": name,
            "seeds": len(self.results[name]),
            "diverged": self._diverged(name),
            "settings": self.chosen[name],
            "by_client": sites.means([result.summary for result in self.results[name]]),
            "grid": self.scores.get(name, []),
        }
        for key in formats.SCORES | formats.COSTS:
            if values := self.values(name, key):
                row |= {
                    key: float(np.mean(values)),
                    f"{key}_std": float(np.std(values, ddof=1)) if len(values) > 1 else 0.0,
                }
        if self.target is not None:
            row["rounds_to_target"] = first_reaching(self.histories(name), "accuracy", self.target)
        return row

    def __str__(self) -> str:
        columns: dict[str, list[object]] = {"": list(self.results)}
        selectors = [results[0].summary.get("selector", "") for results in self.results.values()]
        if len(set(selectors)) > 1 and selectors != list(self.results):
            columns["Selector"] = list(selectors)
        if any(self.chosen.values()):
            columns["Chosen"] = [
                ", ".join(f"{name} {value}" for name, value in chosen.items()) for chosen in self.chosen.values()
            ]
        for key in _SHOWN:
            if any(key in row and not formats.repeats_another(key, row) for row in self.rows):
                columns[formats.TITLES[key]] = [
                    formats.with_spread(key, self.values(row["name"], key)) if key in row else "" for row in self.rows
                ]
        if self.target is not None:
            columns[f"Rounds to {self.target:.1%}"] = [self._rounds_to_target(row) for row in self.rows]
        if any(row["diverged"] for row in self.rows):
            columns["Diverged"] = [f"{row['diverged']} of {row['seeds']}" for row in self.rows]
        parts = [formats.markdown_table(list(columns), list(zip(*columns.values(), strict=True)))]
        if verdict := sites.verdict(self.results):
            parts += [formats.markdown_table(*sites.table(self.results)), "\n".join(verdict)]
        return "\n\n".join(parts)

    __repr__ = __str__

    def _rounds_to_target(self, row: Metrics) -> object:
        if row["rounds_to_target"] is not None:
            return row["rounds_to_target"]
        return "never" if all(self.histories(row["name"])) else ""

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def plot(self, metric: str | None = None) -> Any:
        """The learning curves, as a Matplotlib figure.

        Args:
            metric: A key of the histories. Left out, it is the test figure and the loss.
        """
        return display.curves({name: self.histories(name) for name in self.results}, metric)


def save_comparison(comparison: Comparison, folder: Path) -> None:
    """Beside the runs' own folders."""
    entries = []
    for number, (name, results) in enumerate(comparison.results.items(), 1):
        runs: list[Metrics] = [{"folder": run_name(number, name, result.settings["seed"])} for result in results]
        for run, result in zip(runs, results, strict=True):
            if isinstance(result, Record):
                run |= {"settings": result.settings, "summary": result.summary, "sites": list(result.sites)}
        entries.append(
            {"name": name, "chosen": comparison.chosen[name], "scores": comparison.scores[name], "runs": runs}
        )
    RunFolder(folder).write(COMPARISON, to_json({"format": FORMAT, "target": comparison.target, "entries": entries}))


def read_comparison(folder: Path, opened: Callable[[Path], Outcome]) -> Comparison:
    def outcome(run: Metrics) -> Outcome:
        if "sites" not in run:
            return opened(folder / run["folder"])
        by_site = {
            name: opened(folder / run["folder"] / run_name(number, name)) for number, name in enumerate(run["sites"], 1)
        }
        return Record(run["settings"], run["summary"], [], sites=by_site)

    saved = RunFolder(folder).description(COMPARISON)
    entries = {entry["name"]: entry for entry in saved["entries"]}
    results = {name: list(map(outcome, entry["runs"])) for name, entry in entries.items()}
    chosen = {name: entry["chosen"] for name, entry in entries.items()}
    scores = {name: entry["scores"] for name, entry in entries.items()}
    return Comparison(results, chosen, saved["target"], scores)
