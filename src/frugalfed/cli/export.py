from pathlib import Path
from typing import Annotated

import typer

from frugalfed.cli.output import say, working


def export(
    run: Annotated[str, typer.Argument(help="A run's folder.", metavar="RUN")],
    file: Annotated[str, typer.Argument(help="Where to write the model.", metavar="FILE.onnx")],
) -> None:
    """Write a run's model as ONNX, which takes the raw columns and does not need frugalfed."""
    from frugalfed.api.load import load_model
    from frugalfed.exports.onnx import write_onnx

    with working():
        write_onnx(load_model(run), Path(file))
    say(f"Wrote {file}.")
