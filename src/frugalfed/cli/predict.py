import io
import sys
from typing import Annotated

import typer

from frugalfed.cli.output import working


def predict(
    run: Annotated[str, typer.Argument(help="A run's folder.", metavar="RUN")],
    file: Annotated[str, typer.Argument(help="Rows with the model's columns, in any order.", metavar="FILE")],
    carry: Annotated[str, typer.Option(help="Columns to copy into the output, such as an id.", metavar="COL,COL")] = "",
    encoding: Annotated[str | None, typer.Option(help="The file's encoding, such as cp1251.", metavar="NAME")] = None,
) -> None:
    """Print a prediction for each row, as CSV."""
    from frugalfed.api.predicting import write_predictions
    from frugalfed.api.saved import load_model

    out = sys.stdout
    if isinstance(out, io.TextIOWrapper):
        out.reconfigure(encoding="utf-8")
    with working():
        write_predictions(
            load_model(run), file, out, [name.strip() for name in carry.split(",") if name.strip()], encoding
        )
