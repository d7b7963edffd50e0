"""A result in a terminal and in a notebook."""

import html
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.notices import counted, harmless
from frugalfed.core.types import Metrics
from frugalfed.reports import estimates, formats
from frugalfed.reports.curves import History, band
from frugalfed.reports.plots import Panel, figure_of, printable
from frugalfed.storage.evaluations import shown_value
from frugalfed.storage.outcome import Outcome

_NOT_SHOWN = ("exchanges", "train_seconds", "brier_score")


def answer(result: Any) -> str:
    if result.parameters:
        return " ".join(
            f"{harmless(name)}={harmless(shown_value(value, 6))}" for name, value in result.parameters.items()
        )
    shown = " ".join(f"{value:.6g}" for value in result.x[:20])
    return f"{shown} ..." if result.x.size > 20 else shown


def _heading(summary: Metrics) -> str:
    method = summary["method"] + (f" with {summary['selector']}" if "selector" in summary else "")
    ended = f"{summary['status']} after {counted(summary['rounds'], 'round')}"
    took = f", in {summary['seconds']:.1f} s" if "seconds" in summary else ""
    return f"{method}, {counted(summary.get('clients', 0), 'client')}: {ended}{took}"


def _aside(key: str, summary: Metrics) -> str:
    """A figure's interval, and what the simplest answers score."""
    parts = {
        "95%": formats.interval(key, summary),
        "a constant": formats.constant(key, summary),
        "the same as last time": formats.last_time(key, summary),
    }
    return "; ".join(f"{name}: {text}" for name, text in parts.items() if text) if parts["95%"] else ""


def _rows(result: Outcome) -> Iterator[tuple[str, str, str]]:
    summary = result.summary
    for key, title in (formats.SCORES | formats.COSTS).items():
        value = None if formats.repeats_another(key, summary) else summary.get(key)
        if value is not None and not math.isnan(value) and (value or key in formats.SCORES) and key not in _NOT_SHOWN:
            yield title, formats.figure(key, value), _aside(key, summary)
    if "positive" in summary:
        yield "Positive class", harmless(summary["positive"]), ""
    if "epsilon" in summary:
        privacy = f"epsilon {summary['epsilon']:.3g}, delta {summary['delta']:g}, by {summary['privacy_unit']}"
        yield "Privacy", privacy, ""
    if "features" in summary and result.parameters:
        yield "Parameters", answer(result), ""
    if "features" not in summary and hasattr(result, "x"):
        yield "x", answer(result), ""
        yield from ((f"Cost at {harmless(name)}", f"{cost:.6g}", "") for name, cost in list(result.costs.items())[:20])


def as_text(result: Outcome) -> str:
    lines = (f"  {title:21} {value:8} {aside}".rstrip() for title, value, aside in _rows(result))
    text = "\n".join([_heading(result.summary), *lines])
    if "estimates" not in result.summary:
        return text
    return f"{text}\n\n{_estimates(result.summary)}"


def _estimates(summary: Metrics) -> str:
    header, rows = estimates.table(summary)
    table = formats.markdown_table(header, [[printable(name), *cells] for name, *cells in rows])
    return f"{printable(estimates.heading(summary))}\n{table}"


def as_html(result: Outcome) -> str:
    rows = ("".join(f'<td style="text-align:left">{html.escape(cell)}</td>' for cell in row) for row in _rows(result))
    warnings = "".join(f"<p>Warning: {html.escape(warning)}</p>" for warning in result.summary["warnings"])
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    fit = f"<pre>{html.escape(_estimates(result.summary))}</pre>" if "estimates" in result.summary else ""
    return f"<p><b>{html.escape(_heading(result.summary))}</b></p><table>{body}</table>{fit}{warnings}"


def panel(histories: Mapping[str, Sequence[History]], metric: str, axis: str) -> Panel | None:
    bands = {}
    for name, by_seed in histories.items():
        curve = band(by_seed, metric, axis)
        if curve and curve.x[-1] > 0:
            bands[name] = curve
    if not bands:
        return None
    low = min(curve.low.min() for curve in bands.values())
    high = max(curve.high.max() for curve in bands.values())
    is_share = metric in formats.SHARES
    title = formats.TITLES.get(metric, metric)
    return Panel(bands, formats.TITLES[axis], title, log_y=not is_share and 0 < 30 * low < high, percent=is_share)


def curves(histories: Mapping[str, Sequence[History]], metric: str | None) -> Any:
    metrics = [metric] if metric else [*formats.MAIN, "loss"]
    panels = [panel(histories, name, "round") for name in metrics]
    if not any(panels):
        records = [record for by_seed in histories.values() for history in by_seed for record in history[:2]]
        recorded = {key for record in records for key in record}
        raise SettingError(
            "metric", f"has no curve for {metric or 'the loss'!r}. {checks.suggestion(metric, sorted(recorded))}"
        )
    return figure_of(list(filter(None, panels)))
