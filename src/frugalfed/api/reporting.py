"""`ff.report`: one page on results, or on the folders that hold them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from frugalfed.api.comparison import Comparison, read_comparison
from frugalfed.core.errors import InputError, SettingError
from frugalfed.io.names import natural_order
from frugalfed.reports.page import grouped, render
from frugalfed.storage.folder import COMPARISON, RUN, RunFolder
from frugalfed.storage.result import Outcome


def _named(runs: Any) -> Iterator[tuple[str, Outcome]]:
    if isinstance(runs, Outcome):
        yield runs.summary["method"], runs
    elif isinstance(runs, Comparison):
        yield from ((name, run) for name, own in runs.results.items() for run in own)
    elif isinstance(runs, list | tuple) and runs:
        yield from (pair for own in runs for pair in _named(own))
    elif not isinstance(runs, str | os.PathLike):
        raise SettingError("runs", f"must be a result, a comparison, a folder or a list of them, not {runs!r:.80}.")
    elif ((path := Path(runs)) / COMPARISON).exists():
        yield from _named(read_comparison(path, lambda folder: RunFolder(folder).record()))
    else:
        inner = [] if (path / RUN).exists() else sorted(path.glob(f"*/{RUN}"), key=lambda run: natural_order(str(run)))
        yield from ((own.resolve().name, RunFolder(own).record()) for own in [run.parent for run in inner] or [path])


def report(runs: Any, out: str | os.PathLike[str] | None = None) -> Path:
    """Write one HTML page that loads nothing from elsewhere, and return its path.

    Args:
        runs: A result, a comparison, the folder of either, or a list of these. A run may still be going on.
        out: The page. Left out, it is report.html in the first folder, or else here.

    Example:
        ff.report(result, "report.html")
    """
    page, first = render(grouped(_named(runs))), runs[0] if isinstance(runs, list | tuple) else runs
    target = Path(out or (first if isinstance(first, str | os.PathLike) else "."))
    target = target / "report.html" if target.is_dir() else target
    if target.exists() and target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{target} exists and is not a page, so it is not overwritten. Name an .html file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(page, encoding="utf-8")
    return target
