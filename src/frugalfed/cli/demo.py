from typing import Annotated

import typer

from frugalfed.cli.output import say
from frugalfed.cli.train import train


def demo(
    json: Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")] = False,
    out: Annotated[str | None, typer.Option(help="A new folder to keep the run in.", metavar="DIR")] = None,
) -> None:
    """Learn to read digits with no gradients, offline, in a few seconds."""
    say("Ten clients learn to read digits from loss values alone: frugalfed train digits --rounds 500")
    train(source="digits", rounds=500, json=json, out=out)
