"""What `compare` hands back."""

from typing import Any

import numpy as np

from frugalfed.core.types import Metrics
from frugalfed.report import formats
from frugalfed.report.curves import first_reaching
from frugalfed.storage.result import Result

_SHOWN = ("accuracy", "rmse", "loss", "bytes_up", "bytes_down", "max_stored_samples")


class Comparison:
    """What `compare` gives. Printing it gives a table.

    `rows` has one dictionary an entry: each figure's mean over the seeds, and its standard deviation under the same key
    with `_std`.

    Args:
        results: By entry, a `Result` for each seed.
        chosen: By entry, the values taken from the grid.
        target: The accuracy that rounds are counted to.
    """

    def __init__(
        self, results: dict[str, list[Result]], chosen: dict[str, dict[str, Any]], target: float | None
    ) -> None:
        self.results, self.chosen = results, chosen
        sound = [name for name in results if self.values(name, "accuracy") and not self._diverged(name)]
        self.target = target or min((float(np.mean(self.values(name, "accuracy"))) for name in sound), default=None)
        self.rows = [self._row(name) for name in results]

    def values(self, name: str, key: str) -> list[float]:
        """One figure of the summary, for each seed."""
        return [result.summary[key] for result in self.results[name] if key in result.summary]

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
        if any(self.chosen.values()):
            columns["Chosen"] = [
                ", ".join(f"{name} {value}" for name, value in own.items()) for own in self.chosen.values()
            ]
        for key in _SHOWN:
            if any(key in row for row in self.rows):
                columns[formats.TITLES[key]] = [
                    formats.with_spread(key, self.values(row["name"], key)) if key in row else "" for row in self.rows
                ]
        if self.target is not None:
            columns[f"Rounds to {self.target:.1%}"] = [
                "never" if row["rounds_to_target"] is None else row["rounds_to_target"] for row in self.rows
            ]
        if any(row["diverged"] for row in self.rows):
            columns["Diverged"] = [f"{row['diverged']} of {row['seeds']}" for row in self.rows]
        return formats.markdown_table(list(columns), list(zip(*columns.values(), strict=True)))
