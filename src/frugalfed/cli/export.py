from typing import Annotated

import typer

from frugalfed.cli.output import say, working


def export(
    run: Annotated[str, typer.Argument(help="A run's folder.", metavar="RUN")],
    file: Annotated[str, typer.Argument(help="Where to write the model.", metavar="FILE.onnx")],
) -> None:
    """Write a run's model as ONNX, which takes the raw columns and does not need frugalfed."""
    from frugalfed.api.saved import load_model
    from frugalfed.storage import result

    with working():
        result.export(load_model(run), file)
    say(f"Wrote {file}.")
