"""Figures site by site, and whether federating was worth it."""

from collections.abc import Mapping, Sequence

import numpy as np

from frugalfed.core.notices import some_of
from frugalfed.core.types import Metrics
from frugalfed.reports import formats
from frugalfed.storage.result import Outcome

Table = tuple[list[str], list[list[str]]]
Runs = Mapping[str, Sequence[Outcome]]
MOST_ROWS = 60


def main_figure(summary: Metrics) -> str:
    """For two classes it is the AUC, since accuracy flatters a site where one of them is rare."""
    return "auc" if "positive" in summary and "auc" in summary else "rmse" if "rmse" in summary else "accuracy"


def means(summaries: Sequence[Metrics]) -> list[Metrics]:
    """Each site's figures as means over the seeds. The intervals are the first seed's."""
    entries: dict[str, list[Metrics]] = {}
    for entry in (entry for summary in summaries for entry in summary.get("by_client", ())):
        entries.setdefault(entry["name"], []).append(entry)
    return [
        own[0]
        | {
            key: float(np.mean([entry[key] for entry in own]))
            for key in formats.JUDGED
            if all(entry.get(key) is not None for entry in own)
        }
        for own in entries.values()
    ]


def _scores(summaries: Sequence[Metrics], key: str, like: Sequence[Metrics]) -> dict[str, float]:
    """By site. Where the runs to be matched tested each site's model on all the test rows, so is this."""
    if like[0].get("shared_test_rows") and not summaries[0].get("shared_test_rows"):
        overall = [own[key] for own in summaries if own.get(key) is not None]
        return {entry["name"]: float(np.mean(overall)) for entry in means(like) if overall}
    return {entry["name"]: entry[key] for entry in means(summaries) if entry.get(key) is not None}


def _gains(shared: Sequence[Metrics], alone: Sequence[Metrics]) -> dict[str, float]:
    key = main_figure(shared[0])
    together, apart = _scores(shared, key, alone), _scores(alone, key, alone)
    sign = 1 if formats.higher_is_better(key) else -1
    return {site: sign * (together[site] - apart[site]) for site in apart if site in together}


def better_alone(shared: Sequence[Metrics], alone: Sequence[Metrics]) -> list[str]:
    return [site for site, gain in _gains(shared, alone).items() if gain < 0]


def _summaries(runs: Runs) -> tuple[dict[str, list[Metrics]], str | None]:
    """By name; and the name of those in which each site was alone."""
    alone = next((name for name, own in runs.items() if own[0].settings.get("baseline") == "alone"), None)
    return {name: [run.summary for run in own] for name, own in runs.items()}, alone


def verdict(runs: Runs) -> list[str]:
    summaries, alone = _summaries(runs)
    shared = next(
        (
            name
            for name, own in runs.items()
            if "baseline" not in own[0].settings and own[0].summary.get("clients", 0) > 1
        ),
        None,
    )
    if alone is None or shared is None or not (gains := _gains(summaries[shared], summaries[alone])):
        return []
    title = formats.TITLES[main_figure(summaries[shared][0])].replace("Test ", "test ")
    wins = sum(gain > 0 for gain in gains.values())
    lines = [f"By {title}, {shared} beats training alone at {wins} of {len(gains)} sites."]
    if worse := better_alone(summaries[shared], summaries[alone]):
        lines.append(f"Better alone: {some_of(worse)}. Such a site may prefer the shared model tuned on its own rows.")
    return [*lines, "With few test rows, a small difference may be chance."]


def table(runs: Runs) -> Table:
    """Several runs' main figure, or one run's figures, for the sites with the most test rows."""
    summaries, alone = _summaries(runs)
    like = summaries[alone] if alone and summaries[alone][0].get("shared_test_rows") else None
    entries = {
        entry["name"]: entry for own in ([like] if like else reversed(summaries.values())) for entry in means(own)
    }
    largest = set(sorted(entries, key=lambda name: -entries[name]["rows"])[:MOST_ROWS])
    shown, key = (
        [own for name, own in entries.items() if name in largest],
        main_figure(next(iter(summaries.values()))[0]),
    )
    columns = {}
    for name, own in summaries.items() if len(runs) > 1 else ():
        scores = _scores(own, key, like or own)
        columns[name] = [
            formats.figure(key, scores[entry["name"]]) if entry["name"] in scores else "" for entry in shown
        ]
    for own_key in dict.fromkeys([key, "rmse" if key == "rmse" else "accuracy"]) if len(runs) == 1 else ():
        columns[formats.TITLES[own_key]] = [with_interval(own_key, entry) for entry in shown]
    last = key if len(runs) > 1 or key != "auc" else "accuracy"
    if last != "auc":
        columns["A constant"] = [formats.constant(last, entry) for entry in shown]
    rows = [
        [entry["name"], f"{entry['rows']:,}", *cells] for entry, *cells in zip(shown, *columns.values(), strict=True)
    ]
    return [f"{formats.TITLES[key]} at" if len(runs) > 1 else "Site", "Test rows", *columns], rows


def with_interval(key: str, figures: Metrics) -> str:
    if figures.get(key) is None:
        return ""
    return formats.figure(key, figures[key]) + (f" ({ends})" if (ends := formats.interval(key, figures)) else "")
