"""Figures site by site, and whether federating was worth it."""

from collections.abc import Mapping, Sequence

import numpy as np

from frugalfed.core.notices import counted, some_of
from frugalfed.core.types import Metrics
from frugalfed.reports import formats
from frugalfed.storage.outcome import Outcome

Table = tuple[list[str], list[list[str]]]
Runs = Mapping[str, Sequence[Outcome]]
MOST_ROWS = 60


def main_figure(summary: Metrics) -> str:
    """The figure to judge by. For two classes it is the AUC, since accuracy flatters a site where one is rare."""
    if "test_loss" in summary and not {"concordance", "deviance"} & summary.keys():
        return "test_loss"
    if "positive" in summary and "auc" in summary:
        return "auc"
    return next((key for key in ("concordance", "deviance", "rmse") if key in summary), "accuracy")


def means(summaries: Sequence[Metrics]) -> list[Metrics]:
    """Each site's figures as means over the seeds. The intervals are the first seed's."""
    entries: dict[str, list[Metrics]] = {}
    for summary in summaries:
        for entry in summary.get("by_client", ()):
            entries.setdefault(entry["name"], []).append(entry)
    sites = []
    for by_seed in entries.values():
        keys = [key for key in formats.JUDGED if all(entry.get(key) is not None for entry in by_seed)]
        averaged = {key: float(np.mean([entry[key] for entry in by_seed])) for key in keys}
        sites.append(by_seed[0] | averaged)
    return sites


def _scores(summaries: Sequence[Metrics], key: str, like: Sequence[Metrics]) -> dict[str, float]:
    """One figure for each site, measured as in the runs `like`.

    If those tested each site's model on all the test rows, every site gets the figure over all the test rows.
    """
    if like[0].get("shared_test_rows") and not summaries[0].get("shared_test_rows"):
        overall = [summary[key] for summary in summaries if summary.get(key) is not None]
        return {entry["name"]: float(np.mean(overall)) for entry in means(like) if overall}
    return {entry["name"]: entry[key] for entry in means(summaries) if entry.get(key) is not None}


def better_alone(alone: Metrics) -> list[str]:
    """The sites whose own model is better beyond chance. `alone` is the first summary of the sites' own models."""
    return [entry["name"] for entry in alone.get("gains", ()) if entry["high"] < 0]


def _summaries(runs: Runs) -> tuple[dict[str, list[Metrics]], str | None]:
    """The runs' summaries by name, and the name of the runs in which each site trained alone."""
    alone = next((name for name, by_seed in runs.items() if by_seed[0].settings.get("baseline") == "alone"), None)
    return {name: [run.summary for run in by_seed] for name, by_seed in runs.items()}, alone


def verdict(runs: Runs) -> list[str]:
    summaries, alone = _summaries(runs)
    shared = next(
        (
            name
            for name, by_seed in runs.items()
            if "baseline" not in by_seed[0].settings and by_seed[0].summary.get("clients", 0) > 1
        ),
        None,
    )
    if alone is None or shared is None:
        return []
    first = summaries[alone][0]
    if "gains" not in first:
        return ["These runs have no paired intervals, so a small difference at a site may be chance."]
    title = formats.TITLES[main_figure(summaries[shared][0])].replace("Test ", "test ")
    count = first["clients"]
    wins = sum(entry["low"] > 0 for entry in first["gains"])
    worse = better_alone(first)
    lines = [f"By {title}, {shared} clearly beats training alone at {wins} of {count} sites."]
    if worse:
        lines.append(f"Better alone: {some_of(worse)}. Such a site may prefer the shared model tuned on its own rows.")
    if unclear := len(first["gains"]) - wins - len(worse):
        lines.append(f"At {counted(unclear, 'site')}, the difference may be chance.")
    if untested := count - len(first["gains"]):
        lines.append(f"At {counted(untested, 'site')}, the test rows are too few to tell.")
    return lines


def _gain_cells(key: str, gains: Sequence[Metrics], names: Sequence[str]) -> list[str]:
    cells = {}
    for entry in gains:
        gain, low, high = (formats.figure(key, entry[part]) for part in ("gain", "low", "high"))
        cells[entry["name"]] = f"{gain} ({low} to {high})"
    return [cells.get(name, "") for name in names]


def table(runs: Runs) -> Table:
    """Several runs' main figure, or one run's figures, for the sites with the most test rows."""
    summaries, alone = _summaries(runs)
    like = summaries[alone] if alone and summaries[alone][0].get("shared_test_rows") else None
    sources = [like] if like else reversed(summaries.values())
    entries = {entry["name"]: entry for by_seed in sources for entry in means(by_seed)}
    largest = set(sorted(entries, key=lambda name: -entries[name]["rows"])[:MOST_ROWS])
    shown = [entry for name, entry in entries.items() if name in largest]
    key = main_figure(next(iter(summaries.values()))[0])
    columns = {}
    if len(runs) > 1:
        for name, by_seed in summaries.items():
            scores = _scores(by_seed, key, like or by_seed)
            columns[name] = [
                formats.figure(key, scores[entry["name"]]) if entry["name"] in scores else "" for entry in shown
            ]
        last = key
    else:
        keys = ["auc", "accuracy"] if key == "auc" else [key]
        for figure in keys:
            columns[formats.TITLES[figure]] = [with_interval(figure, entry) for entry in shown]
        last = keys[-1]
    if last not in ("auc", "concordance"):
        columns["A constant"] = [formats.constant(last, entry) for entry in shown]
    if any(formats.last_time(last, entry) for entry in shown):
        columns["The same as last time"] = [formats.last_time(last, entry) for entry in shown]
    if alone and (gains := summaries[alone][0].get("gains")):
        columns["Gain over alone (95%)"] = _gain_cells(key, gains, [entry["name"] for entry in shown])
    rows = [
        [entry["name"], f"{entry['rows']:,}", *cells] for entry, *cells in zip(shown, *columns.values(), strict=True)
    ]
    return [f"{formats.TITLES[key]} at" if len(runs) > 1 else "Site", "Test rows", *columns], rows


def with_interval(key: str, figures: Metrics) -> str:
    if figures.get(key) is None:
        return ""
    value = formats.figure(key, figures[key])
    ends = formats.interval(key, figures)
    return f"{value} ({ends})" if ends else value
