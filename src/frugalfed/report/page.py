"""One self-contained HTML page for a run or a comparison."""

import base64
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.types import Metrics
from frugalfed.io.names import natural_order
from frugalfed.report import formats
from frugalfed.report.curves import band
from frugalfed.report.plots import Panel, draw
from frugalfed.storage.evaluations import as_table, evaluations_of
from frugalfed.storage.folder import RUN, RunFolder

_COSTS = ("rounds", *formats.COSTS)
_EXTRA_CURVES = ("held_out_loss", "l2", "constraint_violation", *formats.DIAGNOSTICS, "step_size")
_MOST_ROWS, _MOST_EVALUATIONS = 60, 5000


@dataclass
class Group:
    """Runs that differ only in their seed."""

    name: str
    settings: dict[str, Any]
    summaries: list[Metrics]
    histories: list[list[Metrics]]
    # The first run's.
    evaluations: list[Metrics]


def _folders(paths: Sequence[str | os.PathLike[str]]) -> Iterator[RunFolder]:
    for path in map(Path, paths):
        inner = [] if (path / RUN).exists() else sorted(path.glob(f"*/{RUN}"), key=lambda run: natural_order(str(run)))
        yield from map(RunFolder, [run.parent for run in inner] or [path])


def _flattened(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(inner, path if name in ("type", "settings") else f"{path}.{name}".lstrip("."))
    elif value is not None and value != []:
        yield path, value


def _groups(paths: Sequence[str | os.PathLike[str]]) -> list[Group]:
    groups: dict[str, Group] = {}
    for folder in _folders(paths):
        description, summary = folder.description(), folder.summary()
        settings = dict(_flattened({part: description[part] for part in ("problem", "method", "plan", "versions")}))
        key = json.dumps(
            [description["name"], {name: value for name, value in settings.items() if not name.endswith(".seed")}]
        )
        if key not in groups:
            name = description["name"] or folder.path.resolve().name
            name = str(folder.path) if any(group.name == name for group in groups.values()) else name
            log = evaluations_of(folder.arrays().get("log"), summary) if "costs" in summary else []
            groups[key] = Group(name, description | {"flat": settings, "seeds": []}, [], [], log)
        groups[key].summaries.append(summary)
        groups[key].histories.append(folder.history())
        groups[key].settings["seeds"].append(description["seed"])
    return list(groups.values())


def _panel(groups: list[Group], metric: str, axis: str) -> Panel | None:
    curves = {
        group.name: curve for group in groups if (curve := band(group.histories, metric, axis)) and curve.x[-1] > 0
    }
    if not curves:
        return None
    low, high = (min(curve.low.min() for curve in curves.values()), max(curve.high.max() for curve in curves.values()))
    shares = metric in formats.SHARES
    return Panel(
        curves, formats.TITLES[axis], formats.TITLES[metric], log_y=not shares and 0 < 30 * low < high, percent=shares
    )


def _figures(groups: list[Group]) -> Iterator[tuple[str, str]]:
    axes = ("round", "function_calls", "gradient_calls", "bytes", "train_seconds")
    sets = {
        formats.TITLES[metric]: [_panel(groups, metric, axis) for axis in axes]
        for metric in ("accuracy", "rmse", "loss")
    }
    sets["Diagnostics"] = [_panel(groups, metric, "round") for metric in _EXTRA_CURVES]
    for title, panels in sets.items():
        if shown := [panel for panel in panels if panel]:
            yield title, base64.b64encode(draw(shown, "svg", 4 if len(shown) == 4 else 3)).decode()


def _results(groups: list[Group], keys: Sequence[str]) -> dict[str, Any]:
    values = {
        key: [[summary[key] for summary in group.summaries if summary.get(key) is not None] for group in groups]
        for key in keys
    }
    shown = [key for key in keys if any(np.any(own) if key in _COSTS else own for own in values[key])]
    rows = [
        [group.name, *(formats.with_spread(key, values[key][place]) if values[key][place] else "" for key in shown)]
        for place, group in enumerate(groups)
    ]
    return {"header": ["Run", *(formats.TITLES[key] for key in shown)], "rows": rows}


def _breakdown(groups: list[Group], key: str) -> dict[str, Any] | None:
    """A row for each client or class, with a bar for each group."""
    cells: dict[str, list[list[float]]] = {}
    sizes, metric = {}, "stored"
    for place, group in enumerate(groups):
        for summary in group.summaries:
            entries = summary.get(key, [])
            if isinstance(entries, dict):
                entries = [{"name": name, "stored": count} for name, count in entries.items()]
            for entry in entries:
                metric = next(name for name in ("accuracy", "rmse", "stored") if name in entry)
                cells.setdefault(entry["name"], [[] for _ in groups])[place].append(entry[metric])
                sizes[entry["name"]] = entry.get("rows")
    if not cells:
        return None
    means = {name: [float(np.mean(own)) if own else None for own in row] for name, row in cells.items()}
    tops = [
        1.0 if metric == "accuracy" else max(own or 0 for own in column) or 1.0
        for column in zip(*means.values(), strict=True)
    ]
    largest = set(sorted(means, key=lambda name: -(sizes[name] or 0))[:_MOST_ROWS])

    def bar(value: float | None, top: float) -> tuple[str, float] | None:
        return None if value is None else (formats.figure(metric, value), 100 * value / top)

    rows = [(name, sizes[name], list(map(bar, row, tops))) for name, row in means.items() if name in largest]
    return {
        "rows": rows,
        "sized": metric != "stored",
        "metric": formats.TITLES.get(metric, "Samples stored over all clients at the end"),
        "hidden": len(means) - len(rows),
    }


def _of_answers(groups: list[Group]) -> dict[str, dict[str, Any]]:
    """For each group's first run: a black box's answer and its costs, and what privacy paid for."""
    firsts, tables = [group.summaries[0] for group in groups], {}
    answers = [
        own.get("answer") or {f"x{place}": value for place, value in enumerate(own.get("x", []))} for own in firsts
    ]
    for title, columns in {
        "The answer": answers,
        "Cost at each site": [own.get("costs", {}) for own in firsts],
    }.items():
        if names := list(dict.fromkeys(name for own in columns for name in own))[:_MOST_ROWS]:
            rows = [[name, *(f"{own[name]:.8g}" if name in own else "" for own in columns)] for name in names]
            tables[title] = {"header": ["", *(group.name for group in groups)], "rows": rows}
    if paid := [(group.name, own) for group in groups for own in group.summaries[0].get("releases", [])]:
        rows = [
            [name, own["what"], f"{own['noise_multiplier']:.3g}", f"{own['sampling_rate']:.3g}", own["count"]]
            for name, own in paid
        ]
        spent = "; ".join(
            dict.fromkeys(
                f"ε = {own['epsilon']:.3g}, δ = {own['delta']:g}, by {own['privacy_unit']}"
                for own in firsts
                if "epsilon" in own
            )
        )
        tables[f"Privacy: {spent}"] = {
            "header": ["Run", "Release", "Noise multiplier", "Sampling rate", "Count"],
            "rows": rows,
        }
    return tables


def _logs(groups: list[Group]) -> Iterator[tuple[str, int, list[list[str]]]]:
    for group in (group for group in groups if group.evaluations):
        header, *rows = as_table(group.evaluations[: _MOST_EVALUATIONS // len(groups)])
        shown = [["failed" if cell != cell else f"{cell:.8g}" for cell in row] for row in rows]
        yield group.name, len(group.evaluations), [list(map(str, header)), *shown]


def render(paths: Sequence[str | os.PathLike[str]]) -> str:
    from jinja2 import Environment, PackageLoader

    groups = _groups(paths)
    flat = [group.settings["flat"] | {"seeds": group.settings["seeds"]} for group in groups]
    breakdowns = {"By client": "by_client", "By class": "by_class", "What the buffers hold": "stored_by_class"}
    template = Environment(loader=PackageLoader("frugalfed.report", "."), autoescape=True).get_template("page.html")
    return template.render(
        title=groups[0].name if len(groups) == 1 else f"A comparison of {len(groups)}",
        names=[group.name for group in groups],
        understood=groups[0].settings.get("understood", []),
        several_seeds=any(len(group.summaries) > 1 for group in groups),
        warnings=dict.fromkeys(
            f"{group.name}: {line}"
            for group in groups
            for summary in group.summaries
            for line in ([f"the run's status is {summary['status']}."] if summary["status"] != "finished" else [])
            + summary["warnings"]
        ),
        tables={
            "Results": _results(groups, list(formats.SCORES)),
            **_of_answers(groups),
            "Costs": _results(groups, _COSTS),
        },
        logs=list(_logs(groups)),
        figures=list(_figures(groups)),
        breakdowns={title: found for title, key in breakdowns.items() if (found := _breakdown(groups, key))},
        settings=[
            (name, [own.get(name, "") for own in flat]) for name in dict.fromkeys(name for own in flat for name in own)
        ],
    )


def write_page(paths: Sequence[Path], out: Path | None) -> Path:
    page = render(paths)
    target = (out or paths[0]) / "report.html" if out is None or out.is_dir() else out
    if target.exists() and target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{target} exists and is not a page, so it is not overwritten. Name an .html file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(page, encoding="utf-8")
    return target
