from typing import Annotated

import typer

from frugalfed.cli.options.catalogue import number_or_text
from frugalfed.cli.output import finish, working


def resume(
    run: Annotated[str, typer.Argument(help="A run's folder.", metavar="RUN")],
    rounds: Annotated[int | None, typer.Option(help="The new total of rounds.", metavar="TOTAL")] = None,
    max_calls: Annotated[int | None, typer.Option(help="The new total of calls.", metavar="TOTAL")] = None,
    max_seconds: Annotated[float | None, typer.Option(help="Stop after this many more seconds.", metavar="S")] = None,
    backend: Annotated[str, typer.Option(help="Where clients run: local or ray.", metavar="NAME")] = "local",
    threads: Annotated[int | None, typer.Option(help="Threads to use (all cores).", metavar="N")] = None,
    quorum: Annotated[str | None, typer.Option(help="For a server, a new quorum.", metavar="N|SHARE|all")] = None,
    json: Annotated[bool, typer.Option("--json", metavar="", help="Print the result as one JSON object.")] = False,
) -> None:
    """Go on from a run's last checkpoint."""
    from frugalfed.api.resume import resume as resume_run

    with working():
        result = resume_run(
            run,
            rounds,
            max_calls=max_calls,
            max_seconds=max_seconds,
            backend=backend,
            threads=threads,
            quorum=quorum and number_or_text(quorum),
        )
    finish(result, json, run)
