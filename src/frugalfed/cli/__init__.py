"""The command line. Each command imports its work only when it runs, so that help is instant."""

import signal
from typing import Annotated

import typer

import frugalfed
from frugalfed.cli import compare, demo, export, join, predict, report, reproduce, resume, serve, train
from frugalfed.cli.output import speaking

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)
for command in (
    demo.demo,
    train.train,
    compare.compare,
    resume.resume,
    predict.predict,
    report.report,
    export.export,
    reproduce.reproduce,
    serve.serve,
    join.join,
):
    app.command()(speaking(command))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"frugalfed {frugalfed.__version__}")
        raise typer.Exit


@app.callback()
def _frugalfed(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Federated learning for clients that lack gradients, storage or bandwidth."""


def main() -> None:
    # A service manager stops a process with SIGTERM, and that deserves a checkpoint as much as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app(prog_name="frugalfed")
