"""One self-contained HTML page for a run or a comparison."""

import base64
import json
from collections.abc import Iterable, Iterator
from typing import Any

from frugalfed.reports import estimates, formats, sites, tables
from frugalfed.reports.display import panel
from frugalfed.reports.plots import draw
from frugalfed.reports.search import search_curves, search_tables
from frugalfed.reports.sites import Runs
from frugalfed.storage.outcome import Outcome

_EXTRA_CURVES = ("held_out_loss", "l2", "constraint_violation", *formats.DIAGNOSTICS, "step_size")


def _flattened(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(inner, path if name in ("type", "settings") else f"{path}.{name}".lstrip("."))
    elif value is not None and value != []:
        yield path, value


def _settings(run: Outcome) -> dict[str, Any]:
    return dict(
        _flattened({part: run.settings.get(part) for part in ("problem", "method", "aggregator", "plan", "versions")})
    )


def grouped(named: Iterable[tuple[str, Outcome]]) -> Runs:
    """Runs that differ only in their seed become one, under their own name or else the one that they come with."""
    names: dict[str, str] = {}
    runs: dict[str, list[Outcome]] = {}
    for fallback, run in named:
        settings = {name: value for name, value in _settings(run).items() if not name.endswith(".seed")}
        if "baseline" in run.settings:
            settings = {}
        identity = json.dumps([run.settings.get("name"), settings], default=str)
        name = run.settings.get("name") or fallback
        if name in runs:
            name = f"{name} ({len(runs) + 1})"
        name = names.setdefault(identity, name)
        runs.setdefault(name, []).append(run)
    return runs


def _curves(runs: Runs) -> Iterator[tuple[str, str]]:
    histories = {name: [run.history for run in by_seed] for name, by_seed in runs.items()}
    scores = (*formats.MAIN, "loss")
    costs = ("function_calls", "gradient_calls", "bytes", "train_seconds")
    main = next((metric for metric in scores if panel(histories, metric, "round")), "loss")
    sets = {
        "Learning curves": [(metric, "round") for metric in scores],
        "Curves against calls, bytes and time": [(main, axis) for axis in costs],
        "Diagnostics": [(metric, "round") for metric in _EXTRA_CURVES],
    }
    for title, wanted in sets.items():
        panels = [panel(histories, metric, axis) for metric, axis in wanted]
        if shown := list(filter(None, panels)):
            yield title, base64.b64encode(draw(shown, "svg", 4 if len(shown) == 4 else 3)).decode()


def _goodness(name: str, summary: dict[str, Any]) -> str:
    key = sites.main_figure(summary)
    constant = formats.constant(key, summary)
    if not constant:
        return ""
    title = formats.TITLES[key].replace("Test ", "")
    positive = f" The positive class is {summary['positive']}." if "positive" in summary else ""
    hidden = summary.get("rows_without_class")
    left_out = f" Sites withheld the class of {hidden:,} rows, which count only in the accuracy." if hidden else ""
    score = f"{sites.with_interval(key, summary)}, where a constant answer has {constant}"
    if last_time := formats.last_time(key, summary):
        score += f", and the same as last time {last_time}"
    return f"On {summary['test_rows']:,} test rows, the {title} of {name} is {score}.{positive}{left_out}"


def _estimates(summary: dict[str, Any]) -> dict[str, Any] | None:
    if "estimates" not in summary:
        return None
    plot = estimates.forest_plot(summary)
    return {
        "title": f"{estimates.title(summary)}s",
        "heading": estimates.heading(summary),
        "table": estimates.table(summary),
        "plot": plot and base64.b64encode(plot).decode(),
    }


def _warnings(runs: Runs) -> Iterator[str]:
    for name, by_seed in runs.items():
        for run in by_seed:
            if run.summary["status"] != "finished":
                yield f"The status of {name} is {run.summary['status']}."
            for warning in run.summary["warnings"]:
                yield warning if len(runs) == 1 or warning.startswith("Column") else f"{name}: {warning}"


def _settings_side_by_side(runs: Runs) -> list[tuple[str, list[Any]]]:
    """Each setting's name, and its value under each of the runs' names."""
    columns = [
        _settings(by_seed[0]) | {"seeds": [run.settings.get("seed") for run in by_seed]} for by_seed in runs.values()
    ]
    names = dict.fromkeys(name for column in columns for name in column)
    return [(name, [column.get(name, "") for column in columns]) for name in names]


def render(runs: Runs) -> str:
    from jinja2 import Environment, PackageLoader

    name, (first, *_) = next(iter(runs.items()))
    template = Environment(loader=PackageLoader("frugalfed.reports", "."), autoescape=True).get_template("page.html")
    return template.render(
        title=name if len(runs) == 1 else f"A comparison of {len(runs)}",
        names=list(runs),
        understood=first.settings.get("understood", []),
        several_seeds=any(len(by_seed) > 1 for by_seed in runs.values()),
        warnings=dict.fromkeys(_warnings(runs)),
        goodness=_goodness("the model" if len(runs) == 1 else name, first.summary),
        estimates=_estimates(first.summary),
        scores=tables.scores(runs),
        sites=sites.table(runs),
        verdict=sites.verdict(runs),
        answers=tables.answers(runs) | search_tables(runs),
        reasons=list(tables.reasons(first.summary)),
        curves=[*search_curves(runs), *_curves(runs)],
        details=tables.details(runs) | dict(tables.evaluations(runs)),
        settings=_settings_side_by_side(runs),
    )
