"""Panels of curves with bands."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from frugalfed.reports.curves import Band

# The Okabe-Ito colours, which stay apart for colour-blind readers; then dashes.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_DASHES = ("-", "--", ":", "-.")
STYLE: Any = {"font.size": 9, "svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}


@dataclass(frozen=True)
class Panel:
    """One plot of a figure: its curves by name, and how its axes look."""

    curves: dict[str, Band]
    x_label: str
    y_label: str
    title: str = ""
    log_x: bool = False
    log_y: bool = False
    percent: bool = False


def printable(name: str) -> str:
    return "".join(filter(str.isprintable, name))


def draw(panels: Sequence[Panel], kind: str, columns: int = 3) -> bytes:
    """One image, as `png` or `svg`."""
    return image(figure_of(panels, columns), kind)


def image(figure: Any, kind: str) -> bytes:
    import matplotlib as mpl

    saved = io.BytesIO()
    metadata = {"Date": None, "Creator": None} if kind == "svg" else {"Software": None}
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        # In SVG the browser draws the text, and has the glyphs that Matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(saved, format=kind, dpi=100, metadata=metadata)
    return saved.getvalue()


def figure_of(panels: Sequence[Panel], columns: int = 3) -> Any:
    """A Matplotlib figure of the panels. A name keeps its colour in every panel."""
    import matplotlib as mpl
    from matplotlib import ticker
    from matplotlib.figure import Figure

    columns = min(columns, len(panels))
    rows = -(-len(panels) // columns)
    names = list(dict.fromkeys(name for panel in panels for name in panel.curves))
    with mpl.rc_context(STYLE):
        legend_columns = max(1, min(len(names), max(columns, 2) * 45 // (8 + max(map(len, names)))))
        height = 2.9 * rows + 0.22 * -(-len(names) // legend_columns)
        figure = Figure(figsize=(3.9 * max(columns, 1.6), height), layout="constrained")
        lines = {}
        for number, panel in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, number)
            for name, curve in panel.curves.items():
                dash, colour = divmod(names.index(name), len(COLOURS))
                look = {
                    "color": COLOURS[colour],
                    "linestyle": _DASHES[dash % 4],
                    "marker": "o" if len(curve.x) < 9 else "",
                }
                (lines[name],) = axes.plot(curve.x, curve.mean, linewidth=1.4, markersize=3, **look)  # type: ignore[arg-type]
                axes.fill_between(curve.x, curve.low, curve.high, color=COLOURS[colour], alpha=0.15, linewidth=0)
            axes.set(xlabel=panel.x_label, ylabel=panel.y_label, title=panel.title)
            axes.set(xscale="log" if panel.log_x else "linear", yscale="log" if panel.log_y else "linear")
            axes.grid(alpha=0.25)
            if panel.percent:
                axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
            if not panel.log_x:
                axes.xaxis.set_major_locator(ticker.MaxNLocator(5))
                if axes.get_xlim()[1] >= 1e4:
                    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        if len(names) > 1:
            legend = figure.legend(
                lines.values(), ["name"] * len(lines), loc="outside upper center", ncols=legend_columns, frameon=False
            )
            for text, name in zip(legend.get_texts(), lines, strict=True):
                # Set afterwards, so that a name is never read as mathematics or hidden for a leading underscore.
                text.set(text=printable(name)[:80], parse_math=False)
    # A notebook then shows it without pyplot.
    figure._repr_png_ = partial(image, figure, "png")  # type: ignore[attr-defined]
    return figure
