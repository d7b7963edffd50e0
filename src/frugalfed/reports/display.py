"""A result in a terminal and in a notebook."""

import html
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.notices import counted, harmless
from frugalfed.core.types import Metrics
from frugalfed.reports import formats
from frugalfed.reports.curves import History, band
from frugalfed.reports.plots import Panel, figure_of
from frugalfed.storage.result import Outcome

_NOT_SHOWN = ("exchanges", "train_seconds", "brier_score")


def answer(result: Any) -> str:
    if result.parameters:
        return " ".join(f"{harmless(name)}={value:.6g}" for name, value in result.parameters.items())
    return " ".join(f"{value:.6g}" for value in result.x[:20]) + " ..." * (result.x.size > 20)


def _heading(summary: Metrics) -> str:
    method = summary["method"] + (f" with {summary['selector']}" if "selector" in summary else "")
    ended = f"{summary['status']} after {counted(summary['rounds'], 'round')}"
    took = f", in {summary['seconds']:.1f} s" if "seconds" in summary else ""
    return f"{method}, {counted(summary.get('clients', 0), 'client')}: {ended}{took}"


def _rows(result: Outcome) -> Iterator[tuple[str, str, str]]:
    summary = result.summary
    for key, title in (formats.SCORES | formats.COSTS).items():
        value = summary.get(key)
        if value is not None and not math.isnan(value) and (value or key in formats.SCORES) and key not in _NOT_SHOWN:
            ends, constant = formats.interval(key, summary), formats.constant(key, summary)
            aside = f"95%: {ends}" + f"; a constant: {constant}" * bool(constant) if ends else ""
            yield title, formats.figure(key, value), aside
    if "positive" in summary:
        yield "Positive class", harmless(summary["positive"]), ""
    if "epsilon" in summary:
        yield (
            "Privacy",
            f"epsilon {summary['epsilon']:.3g}, delta {summary['delta']:g}, by {summary['privacy_unit']}",
            "",
        )
    if "features" not in summary and hasattr(result, "x"):
        yield "x", answer(result), ""
        yield from ((f"Cost at {harmless(name)}", f"{cost:.6g}", "") for name, cost in list(result.costs.items())[:20])


def as_text(result: Outcome) -> str:
    lines = (f"  {title:21} {value:8} {aside}".rstrip() for title, value, aside in _rows(result))
    return "\n".join([_heading(result.summary), *lines])


def as_html(result: Outcome) -> str:
    rows = ("".join(f'<td style="text-align:left">{html.escape(cell)}</td>' for cell in row) for row in _rows(result))
    warnings = "".join(f"<p>Warning: {html.escape(own)}</p>" for own in result.summary["warnings"])
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f"<p><b>{html.escape(_heading(result.summary))}</b></p><table>{body}</table>{warnings}"


def panel(histories: Mapping[str, Sequence[History]], metric: str, axis: str) -> Panel | None:
    found = {name: curve for name, own in histories.items() if (curve := band(own, metric, axis)) and curve.x[-1] > 0}
    if not found:
        return None
    low, high = min(curve.low.min() for curve in found.values()), max(curve.high.max() for curve in found.values())
    shares, title = metric in formats.SHARES, formats.TITLES.get(metric, metric)
    return Panel(found, formats.TITLES[axis], title, log_y=not shares and 0 < 30 * low < high, percent=shares)


def curves(histories: Mapping[str, Sequence[History]], metric: str | None) -> Any:
    panels = [panel(histories, own, "round") for own in ([metric] if metric else ["accuracy", "rmse", "loss"])]
    if not any(panels):
        known = {key for own in histories.values() for history in own for record in history[:2] for key in record}
        raise SettingError(
            "metric", f"has no curve for {metric or 'the loss'!r}. {checks.suggestion(metric, sorted(known))}"
        )
    return figure_of([own for own in panels if own])
