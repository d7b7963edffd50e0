import sys
from typing import Any

import typer

from frugalfed.cli.options import catalogue
from frugalfed.cli.options.flags import with_options
from frugalfed.cli.options.settings import merged, single
from frugalfed.cli.output import FAILED, print_json, say, working

_ENDINGS = {
    "running": "There is no more work for now.",
    "outdated": "The run has ended, and this device lacks its last model.",
}


@with_options(catalogue.JOINING, "A file of rows, file.py:name for a black box, or - for rows on standard input.")
def join(**flags: Any) -> None:
    """Be one device of a fleet, until its run ends."""
    settings = single(merged(flags))
    from frugalfed.cli.options import fleet

    if settings.get("preview"):
        fleet.join_with(settings, sys.stdout)
        return
    out = sys.stdout
    with working():
        result = fleet.join_with(settings, out)
    summary = result.summary if result else {"status": "running" if settings.get("once") else "finished"}
    if settings.get("json"):
        print_json(summary)
    if summary["status"] == "interrupted":
        raise KeyboardInterrupt
    ending = _ENDINGS.get(summary["status"], f"The run has {summary['status']}.")
    say(ending + (f" Saved in {settings['out']}." if result and "out" in settings else ""))
    if result and result.model is None and not settings.get("json"):
        from frugalfed.reports.display import answer

        print(f"x: {answer(result)}")
    if summary["status"] not in ("finished", "running"):
        raise typer.Exit(FAILED)
