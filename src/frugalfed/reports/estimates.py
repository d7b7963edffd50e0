"""A study's estimates as a table and as a forest plot."""

import math
from typing import Any, NamedTuple

from frugalfed.core.notices import counted
from frugalfed.core.types import Metrics
from frugalfed.models.explaining import INTERCEPT
from frugalfed.reports import plots
from frugalfed.reports.sites import Table

_MOST_PLOTTED = 60
# e to anything larger would overflow.
_LARGEST_POWER = 700


class _Row(NamedTuple):
    """One line of the table. Its numbers are ratios where the model has those."""

    name: str
    value: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    is_reference: bool = False


def _rows(summary: Metrics) -> list[_Row]:
    """The terms, with each reference level above the rest of its column. A ratio has no use for the intercept."""
    fit = summary["fit"]
    references = dict(fit["references"])

    def shown(value: float | None) -> float | None:
        return math.exp(min(value, _LARGEST_POWER)) if fit["ratio"] and value is not None else value

    rows = []
    for entry in summary["estimates"]:
        name = entry["term"]
        for column in [
            column for column in references if name.startswith(f"{column}=") or name == f"{column} is missing"
        ]:
            rows.append(_Row(f"{column}={references.pop(column)}", shown(0.0), is_reference=True))
        if not (fit["ratio"] and name == INTERCEPT):
            rows.append(_Row(name, shown(entry["estimate"]), shown(entry["low"]), shown(entry["high"]), entry["p"]))
    return rows


def title(summary: Metrics) -> str:
    return (summary["fit"]["ratio"] or "difference").capitalize()


def heading(summary: Metrics) -> str:
    """What the estimates are, and what they rest on."""
    fit = summary["fit"]
    label = fit["label"] if fit["of"] is None else f"{fit['label']} = {fit['of']}"
    events = "" if fit["events"] is None else f" with {counted(fit['events'], 'event')}"
    robust = "" if fit["groups"] is None else f", and robust errors from {counted(fit['groups'], 'group')}"
    held_out = " The test rows are left out; a test share of 0 would use them." if summary.get("test_rows") else ""
    return f"{title(summary)}s for {label}, from {counted(fit['rows'], 'row')}{events}{robust}.{held_out}"


def _number(value: float, *, is_ratio: bool) -> str:
    """Three digits, and for a ratio near 1 enough of them to show its distance from 1."""
    distance = abs(value - 1) if is_ratio else 1
    if 0 < distance < 0.1:
        return f"{value:.{min(1 - math.floor(math.log10(distance)), 12)}f}"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:#.3g}"


def _cells(row: _Row, *, is_ratio: bool) -> list[str]:
    if row.is_reference:
        return [row.name, "reference", "", ""]
    if row.value is None:
        return [row.name, "no estimate", "", ""]
    value = _number(row.value, is_ratio=is_ratio)
    if row.low is None or row.high is None or row.p is None:
        return [row.name, value, "no interval", ""]
    interval = " to ".join(_number(end, is_ratio=is_ratio) for end in (row.low, row.high))
    return [row.name, value, interval, "<0.001" if row.p < 0.001 else f"{row.p:.3f}"]


def table(summary: Metrics) -> Table:
    is_ratio = bool(summary["fit"]["ratio"])
    return ["Term", title(summary), "95% interval", "p"], [_cells(row, is_ratio=is_ratio) for row in _rows(summary)]


def _draw(axes: Any, rows: list[_Row], *, is_ratio: bool) -> None:
    from matplotlib import ticker

    axes.axvline(1 if is_ratio else 0, color="#999999", linewidth=1)
    for place, row in enumerate(rows):
        if row.is_reference:
            axes.plot(row.value, place, "o", color="#566273", markerfacecolor="white", markersize=5)
        elif row.low is not None:
            axes.plot([row.low, row.high], [place, place], color=plots.COLOURS[0], linewidth=1.6)
            axes.plot(row.value, place, "s", color=plots.COLOURS[0], markersize=5)
    axes.set_yticks(range(len(rows)), [plots.printable(row.name)[:40] for row in rows], parse_math=False)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(alpha=0.2)
    if is_ratio:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        steps = (1,) if high > 1000 * low else (1, 2, 5)
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=steps) if high > 5 * low else ticker.MaxNLocator(6))
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_locator(ticker.NullLocator())


def forest_plot(summary: Metrics) -> bytes | None:
    """An SVG image. The term of a blank number is told against a value of 0, and would dwarf the others."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    fit = summary["fit"]
    of_numbers = {f"{entry['term']} is missing" for entry in summary["estimates"]}
    rows = [row for row in _rows(summary) if row.name != INTERCEPT and row.name not in of_numbers][:_MOST_PLOTTED]
    if all(row.low is None for row in rows):
        return None
    with mpl.rc_context(plots.STYLE):
        figure = Figure(figsize=(6.2, 0.75 + 0.25 * len(rows)), layout="constrained")
        axes = figure.add_subplot()
        _draw(axes, rows, is_ratio=bool(fit["ratio"]))
        axes.set_xlabel(f"{title(summary)}, with its 95% interval")
    return plots.image(figure, "svg")
