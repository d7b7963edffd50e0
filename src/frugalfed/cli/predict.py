import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from frugalfed.cli.options.catalogue import comma_list
from frugalfed.cli.output import working


def predict(
    run: Annotated[str, typer.Argument(help="A run's folder.", metavar="RUN")],
    file: Annotated[
        str,
        typer.Argument(
            help="Rows with the model's columns, in any order; or - to answer standard input as it comes.",
            metavar="FILE",
        ),
    ],
    carry: Annotated[str, typer.Option(help="Columns to copy into the output, such as an id.", metavar="COL,COL")] = "",
    encoding: Annotated[str | None, typer.Option(help="The file's encoding, such as cp1251.", metavar="NAME")] = None,
) -> None:
    """Print a prediction for each row, as CSV."""
    from frugalfed.api.load import load_model
    from frugalfed.cli import predictions

    out = sys.stdout
    columns = comma_list(carry)
    with working():
        if file == "-":
            predictions.answer_stream(partial(load_model, run), Path(run), out, columns, encoding)
        else:
            predictions.write_predictions(load_model(run), file, out, columns, encoding)
