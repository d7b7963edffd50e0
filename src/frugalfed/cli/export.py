from pathlib import Path
from typing import Annotated

import typer

from frugalfed.cli.output import say, working


def export(
    run: Annotated[str, typer.Argument(help="A run's folder.", metavar="RUN")],
    file: Annotated[str, typer.Argument(help="An ONNX file to write, or a folder for C.", metavar="FILE|DIR")],
    format: Annotated[str, typer.Option(help="onnx, or c for a microcontroller.", metavar="onnx|c")] = "onnx",
) -> None:
    """Write a run's model in a form that takes the raw columns and does not need frugalfed."""
    from frugalfed.api.load import load, load_model
    from frugalfed.core import checks

    checks.one_of("format", format, ("onnx", "c"))
    with working():
        model = load_model(run)
        if format == "c":
            from frugalfed.exports.c_project import write_c_project

            stream = (load(run).settings["problem"] or {}).get("stream") or {}
            write_c_project(model, Path(file), stream.get("slots"))
        else:
            from frugalfed.exports.onnx import write_onnx

            write_onnx(model, Path(file))
    say(f"Wrote {file}.")
