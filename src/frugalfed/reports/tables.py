"""The report's tables, as text. Where a table has room for one run, it is the first."""

from collections.abc import Iterator, Sequence

import numpy as np

from frugalfed.core.types import Metrics
from frugalfed.models.explaining import INTERCEPT
from frugalfed.reports import formats
from frugalfed.reports.sites import MOST_ROWS, Runs, Table
from frugalfed.storage.evaluations import as_table, shown_value

_MOST_TERMS = 15
_MOST_EVALUATIONS = 5000


def _values(runs: Runs, key: str) -> list[list[float]]:
    return [[run.summary[key] for run in by_seed if run.summary.get(key) is not None] for by_seed in runs.values()]


def _firsts(runs: Runs) -> list[Metrics]:
    return [by_seed[0].summary for by_seed in runs.values()]


def scores(runs: Runs) -> Table:
    first = _firsts(runs)[0]
    single = len(runs) == 1
    rows = []
    for key in [*formats.JUDGED, *(key for key in formats.SCORES if key not in formats.JUDGED)]:
        values = _values(runs, key)
        if any(values) and not formats.repeats_another(key, first):
            cells = [formats.with_spread(key, by_seed) if by_seed else "" for by_seed in values]
            if single:
                cells.append(formats.interval(key, first))
            rows.append([formats.TITLES[key], *cells, formats.constant(key, first), formats.last_time(key, first)])
    if not first.get("constant"):
        return ["", *runs], [row[: 1 + len(runs)] for row in rows]
    names = ["The model", "95% interval"] if single else list(runs)
    header = ["", *names, "A constant"]
    if "last_time" in first:
        header.append("The same as last time")
    return header, [row[: len(header)] for row in rows]


def costs(runs: Runs) -> Table:
    values = {key: _values(runs, key) for key in ("rounds", *formats.COSTS)}
    shown = {key: row for key, row in values.items() if any(map(any, row))}
    return ["", *runs], [
        [formats.TITLES[key], *(formats.with_spread(key, by_seed) if by_seed else "" for by_seed in row)]
        for key, row in shown.items()
    ]


def _side_by_side(runs: Runs, columns: Sequence[Metrics], key: str = "") -> Table:
    def cell(value: float | None) -> str:
        if value is None:
            return ""
        return formats.figure(key, value) if key else shown_value(value)

    names = list(dict.fromkeys(name for column in columns for name in column))[:MOST_ROWS]
    rows = [[name, *(cell(column.get(name)) for column in columns)] for name in names]
    return ["", *runs], rows


def answers(runs: Runs) -> dict[str, Table]:
    """Tables of a black box's answer, and of its cost at each site."""
    points = [
        {name: shown_value(value) for name, value in summary.get("answer", {}).items()}
        or {f"x{place}": value for place, value in enumerate(summary.get("x", []))}
        for summary in _firsts(runs)
    ]
    return {
        "The answer": _side_by_side(runs, points),
        "Cost at each site": _side_by_side(runs, [summary.get("costs", {}) for summary in _firsts(runs)]),
    }


def reasons(summary: Metrics) -> Iterator[tuple[str, Table]]:
    if importance := summary.get("importance"):
        rows = [[name, f"{rise:.3g}"] for name, rise in list(importance.items())[:_MOST_TERMS] if rise is not None]
        yield "How much shuffling a column raises the test loss", (["Column", "Rise"], rows)
    coefficients = {} if "estimates" in summary else summary.get("coefficients", {})
    for name, terms in list(coefficients.items())[:10]:
        largest = sorted((term for term in terms if term["name"] != INTERCEPT), key=lambda term: -abs(term["effect"]))
        rows = [
            [term["name"], f"{term['value']:+.3g}" if term["number"] else "", f"{term['effect']:+.3g}"]
            for term in largest[:_MOST_TERMS]
        ]
        rows.append([INTERCEPT, f"{terms[-1]['value']:+.3g}", ""])
        if "positive" in summary:
            output = "the log-odds of"
        elif "accuracy" in summary:
            output = "the score of"
        elif "concordance" in summary:
            output = "the log hazard of"
        elif "deviance" in summary:
            output = "the logarithm of the expected"
        elif "rmse" in summary:
            output = "the predicted"
        else:
            output = "the model of"
        header = ["Term", "For one unit", "For one standard deviation, a category against the first, or a blank"]
        yield f"The largest terms in {output} {name}", (header, rows)


def _shares(entries: Sequence[Metrics]) -> Table:
    def cell(key: str, value: float | None) -> str:
        if value is None:
            return ""
        return f"{value:,}" if key in ("rows", "threshold") else f"{value:.1%}"

    header = [key.capitalize() for key in entries[0]] if entries else []
    return header, [[cell(key, value) for key, value in entry.items()] for entry in entries]


def _by_name(runs: Runs, key: str, figure: str) -> Table:
    """The means over the seeds of a summary's `key`, which is a dictionary or a list of named entries."""
    columns = []
    for by_seed in runs.values():
        seeds = []
        for run in by_seed:
            values = run.summary.get(key) or {}
            if not isinstance(values, dict):
                values = {entry["name"]: entry[figure] for entry in values}
            seeds.append(values)
        columns.append({name: float(np.mean([seed[name] for seed in seeds if name in seed])) for name in seeds[0]})
    return _side_by_side(runs, columns, figure)


def details(runs: Runs) -> dict[str, Table]:
    first = _firsts(runs)[0]
    tables = {
        f"Answering {first.get('positive')} from each probability upward": _shares(first.get("thresholds", [])),
        "Calibration: predicted probabilities against what came true": _shares(first.get("calibration", [])),
        "Accuracy by class": _by_name(runs, "by_class", "accuracy"),
        "What the buffers hold": _by_name(runs, "stored_by_class", "stored"),
        "Costs": costs(runs),
    }
    for name, summary in zip(runs, _firsts(runs), strict=True):
        if "epsilon" in summary:
            rows = [
                [
                    release["what"],
                    f"{release['noise_multiplier']:.3g}",
                    f"{release['sampling_rate']:.3g}",
                    release["count"],
                ]
                for release in summary["releases"]
            ]
            budget = f"ε = {summary['epsilon']:.3g}, δ = {summary['delta']:g}"
            title = f"Privacy of {name}: {budget}, by {summary['privacy_unit']}"
            tables[title] = ["Release", "Noise multiplier", "Sampling rate", "Count"], rows
    return tables


def evaluations(runs: Runs) -> Iterator[tuple[str, Table]]:
    for name, (run, *_) in runs.items():
        if run.evaluations:
            header, *rows = as_table(run.evaluations[: _MOST_EVALUATIONS // len(runs)])
            shown = [list(map(shown_value, row)) for row in rows]
            title = f"Evaluations of {name}: {len(rows)} of {len(run.evaluations)} points"
            yield title, (list(map(str, header)), shown)
