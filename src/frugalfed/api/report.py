"""`ff.report`: one page on results, or on the folders that hold them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from frugalfed.api.comparison import Comparison, read_comparison
from frugalfed.api.result import Record
from frugalfed.core.errors import InputError, SettingError
from frugalfed.io.names import natural_order
from frugalfed.privacy.account import NOT_COVERED
from frugalfed.reports.page import grouped, render
from frugalfed.storage.folder import COMPARISON, RUN, SUMMARY, RunFolder
from frugalfed.storage.outcome import Outcome


def _record_in(path: Path) -> Record:
    """A folder's figures. Those of a run that is going on, or that was killed, are its last evaluation's."""
    folder = RunFolder(path)
    description = folder.description()
    history = folder.history()
    summary: dict[str, Any] = folder.summary() if (path / SUMMARY).exists() or not history else {"rounds": -1}
    if history and history[-1]["round"] > summary["rounds"]:
        about = {"status": "unfinished", "method": description["method"]["type"], "warnings": []}
        summary = history[-1] | about | {"rounds": history[-1]["round"]}
    if "device" in description and description["privacy"] and "epsilon" not in summary:
        # Release 0.2 kept a site's exact figures in its summary.
        summary["warnings"] = [*summary["warnings"], NOT_COVERED]
    return Record(description, summary, history, folder.arrays().get("log") if "costs" in summary else None)


def _run_folders(path: Path) -> list[Path]:
    """The folder itself, or the runs' folders that are in it."""
    inner = [] if (path / RUN).exists() else sorted(path.glob(f"*/{RUN}"), key=lambda run: natural_order(str(run)))
    return [run.parent for run in inner] or [path]


def _named(runs: Any) -> Iterator[tuple[str, Outcome]]:
    if isinstance(runs, Outcome):
        yield runs.summary["method"], runs
    elif isinstance(runs, Comparison):
        yield from ((name, run) for name, results in runs.results.items() for run in results)
    elif isinstance(runs, list | tuple) and runs:
        for item in runs:
            yield from _named(item)
    elif not isinstance(runs, str | os.PathLike):
        raise SettingError("runs", f"must be a result, a comparison, a folder or a list of them, not {runs!r:.80}.")
    elif Path(runs, COMPARISON).exists():
        yield from _named(read_comparison(Path(runs), _record_in))
    else:
        yield from ((folder.resolve().name, _record_in(folder)) for folder in _run_folders(Path(runs)))


def report(runs: Any, out: str | os.PathLike[str] | None = None) -> Path:
    """Write one HTML page that loads nothing from elsewhere, and return its path.

    Args:
        runs: A result, a comparison, the folder of either, or a list of these. A run may still be going on.
        out: The page. Left out, it is report.html in the first folder, or else here.

    Example:
        ff.report(result, "report.html")
    """
    page = render(grouped(_named(runs)))
    first = runs[0] if isinstance(runs, list | tuple) else runs
    target = Path(out or (first if isinstance(first, str | os.PathLike) else "."))
    target = target / "report.html" if target.is_dir() else target
    if target.exists() and target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{target} exists and is not a page, so it is not overwritten. Name an .html file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(page, encoding="utf-8")
    return target
