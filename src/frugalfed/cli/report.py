from pathlib import Path
from typing import Annotated

import typer


def report(
    runs: Annotated[list[Path], typer.Argument(help="Run folders, or a comparison's folder.", metavar="RUN...")],
    out: Annotated[
        Path | None, typer.Option(help="Where to write it (report.html in the first folder).", metavar="FILE")
    ] = None,
) -> None:
    """Write one self-contained HTML page on a run or a comparison."""
    from frugalfed.api.report import report as write_report

    print(write_report(runs, out))
