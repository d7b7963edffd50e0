from pathlib import Path
from typing import Annotated

import typer

from frugalfed.cli.output import say, working


def reproduce(
    name: Annotated[str | None, typer.Argument(help="The experiment.", metavar="NAME")] = None,
    show_list: Annotated[bool, typer.Option("--list", metavar="", help="List the experiments.")] = False,
    quick: Annotated[
        bool, typer.Option("--quick", metavar="", help="A few seconds on embedded data, to see that it runs.")
    ] = False,
    method: Annotated[str | None, typer.Option(help="A method to join it.", metavar="NAME|file.py:name")] = None,
    selector: Annotated[str | None, typer.Option(help="A selector to join it.", metavar="NAME|file.py:name")] = None,
    seeds: Annotated[int | None, typer.Option(help="Seeds for each figure (3).", metavar="N")] = None,
    data_dir: Annotated[Path | None, typer.Option(help="The folder with the data's files.", metavar="DIR")] = None,
    out: Annotated[Path, typer.Option(help="Where to write NAME.md and NAME.png.", metavar="DIR")] = Path("results"),
    threads: Annotated[int | None, typer.Option(help="Threads to use (all cores).", metavar="N")] = None,
) -> None:
    """Run one of the papers' experiments, and write its table and figure."""
    from frugalfed.experiments import catalogue

    if show_list or name is None:
        print(catalogue.listing())
        return
    with working():
        text = catalogue.reproduce(
            name, out, quick=quick, method=method, selector=selector, seeds=seeds, data_dir=data_dir, threads=threads
        )
    print(text)
    say(f"Wrote {out / name}.md and {out / name}.png.")
