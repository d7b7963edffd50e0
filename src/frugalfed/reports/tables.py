"""The report's tables, as text. Where a table has room for one run, it is the first."""

from collections.abc import Iterator, Sequence

import numpy as np

from frugalfed.core.types import Metrics
from frugalfed.models.explaining import INTERCEPT
from frugalfed.reports import formats
from frugalfed.reports.sites import MOST_ROWS, Runs, Table
from frugalfed.storage.evaluations import as_table

_MOST_TERMS, _MOST_EVALUATIONS = 15, 5000


def _values(runs: Runs, key: str) -> list[list[float]]:
    return [[run.summary[key] for run in own if run.summary.get(key) is not None] for own in runs.values()]


def _firsts(runs: Runs) -> list[Metrics]:
    return [own[0].summary for own in runs.values()]


def scores(runs: Runs) -> Table:
    first, alone, rows = _firsts(runs)[0], len(runs) == 1, []
    for key in [*formats.JUDGED, *(key for key in formats.SCORES if key not in formats.JUDGED)]:
        if any(values := _values(runs, key)):
            cells = [formats.with_spread(key, own) if own else "" for own in values]
            rows.append(
                [formats.TITLES[key], *cells, *[formats.interval(key, first)] * alone, formats.constant(key, first)]
            )
    header = ["", *(["The model", "95% interval"] if alone else runs), "A constant"]
    return (header, rows) if first.get("constant") else (["", *runs], [row[: 1 + len(runs)] for row in rows])


def costs(runs: Runs) -> Table:
    values = {key: _values(runs, key) for key in ("rounds", *formats.COSTS)}
    shown = {key: own for key, own in values.items() if any(map(any, own))}
    return ["", *runs], [
        [formats.TITLES[key], *(formats.with_spread(key, own) if own else "" for own in row)]
        for key, row in shown.items()
    ]


def _side_by_side(runs: Runs, columns: Sequence[Metrics], key: str = "") -> Table:
    names = list(dict.fromkeys(name for own in columns for name in own))[:MOST_ROWS]
    rows = [
        [
            name,
            *(
                (formats.figure(key, own[name]) if key else f"{own[name]:.8g}") if own.get(name) is not None else ""
                for own in columns
            ),
        ]
        for name in names
    ]
    return ["", *runs], rows


def answers(runs: Runs) -> dict[str, Table]:
    """Tables of a black box's answer, and of its cost at each site."""
    points = [
        own.get("answer") or {f"x{place}": value for place, value in enumerate(own.get("x", []))}
        for own in _firsts(runs)
    ]
    return {
        "The answer": _side_by_side(runs, points),
        "Cost at each site": _side_by_side(runs, [own.get("costs", {}) for own in _firsts(runs)]),
    }


def reasons(summary: Metrics) -> Iterator[tuple[str, Table]]:
    if importance := summary.get("importance"):
        rows = [[name, f"{rise:.3g}"] for name, rise in list(importance.items())[:_MOST_TERMS] if rise is not None]
        yield "How much shuffling a column raises the test loss", (["Column", "Rise"], rows)
    for name, terms in list(summary.get("coefficients", {}).items())[:10]:
        largest = sorted((own for own in terms if own["name"] != INTERCEPT), key=lambda own: -abs(own["effect"]))
        rows = [
            [own["name"], f"{own['value']:+.3g}" * own["number"], f"{own['effect']:+.3g}"]
            for own in largest[:_MOST_TERMS]
        ]
        of = (
            "the log-odds of" if "positive" in summary else "the score of" if "accuracy" in summary else "the predicted"
        )
        header = ["Term", "For one unit", "For one standard deviation, a category, or a blank against the mean"]
        yield f"The largest terms in {of} {name}", (header, [*rows, [INTERCEPT, f"{terms[-1]['value']:+.3g}", ""]])


def _shares(entries: Sequence[Metrics]) -> Table:
    def cell(key: str, value: float | None) -> str:
        return "" if value is None else f"{value:,}" if key in ("rows", "threshold") else f"{value:.1%}"

    return [key.capitalize() for key in next(iter(entries), ())], [
        [cell(*pair) for pair in own.items()] for own in entries
    ]


def details(runs: Runs) -> dict[str, Table]:
    first = _firsts(runs)[0]

    def by_name(key: str, figure: str) -> Table:
        columns = []
        for own in runs.values():
            found = [run.summary.get(key) or {} for run in own]
            found = [one if isinstance(one, dict) else {entry["name"]: entry[figure] for entry in one} for one in found]
            columns.append({name: float(np.mean([one[name] for one in found if name in one])) for name in found[0]})
        return _side_by_side(runs, columns, figure)

    tables = {
        f"Answering {first.get('positive')} from each probability upward": _shares(first.get("thresholds", [])),
        "Calibration: predicted probabilities against what came true": _shares(first.get("calibration", [])),
        "Accuracy by class": by_name("by_class", "accuracy"),
        "What the buffers hold": by_name("stored_by_class", "stored"),
        "Costs": costs(runs),
    }
    for name, own in zip(runs, _firsts(runs), strict=True):
        if "epsilon" in own:
            rows = [
                [one["what"], f"{one['noise_multiplier']:.3g}", f"{one['sampling_rate']:.3g}", one["count"]]
                for one in own["releases"]
            ]
            title = f"Privacy of {name}: ε = {own['epsilon']:.3g}, δ = {own['delta']:g}, by {own['privacy_unit']}"
            tables[title] = ["Release", "Noise multiplier", "Sampling rate", "Count"], rows
    return tables


def evaluations(runs: Runs) -> Iterator[tuple[str, Table]]:
    for name, (run, *_) in runs.items():
        if run.evaluations:
            header, *rows = as_table(run.evaluations[: _MOST_EVALUATIONS // len(runs)])
            shown = [["failed" if cell != cell else f"{cell:.8g}" for cell in row] for row in rows]
            yield (
                f"Evaluations of {name}: {len(rows)} of {len(run.evaluations)} points",
                (list(map(str, header)), shown),
            )
