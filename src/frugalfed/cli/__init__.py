"""The command line. Each command imports its work only when it runs, so that help is instant."""

import atexit
import gc
import io
import signal
import sys
import threading
from typing import Annotated

import typer

import frugalfed
from frugalfed.cli import bridge, compare, demo, export, fleet, join, predict, report, reproduce, resume, serve, train
from frugalfed.cli.options.flags import Group, Leaf
from frugalfed.cli.output import speaking

app = typer.Typer(
    cls=Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown"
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
    bridge.bridge,
):
    app.command(cls=Leaf)(speaking(command))

fleet_app = typer.Typer(cls=Group, no_args_is_help=True, help="Set up a fleet with TLS, and operate a running one.")
for command in fleet.COMMANDS:
    fleet_app.command(cls=Leaf)(speaking(command))
app.add_typer(fleet_app, name="fleet")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"frugalfed {frugalfed.__version__}")
        raise typer.Exit


@app.callback()
def _frugalfed(
    version: Annotated[
        bool, typer.Option("--version", metavar="", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Federated learning for clients that lack gradients, storage or bandwidth."""


def _repeat_a_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that is raised in a callback from C, and Numba's compiler makes many such calls."""
    if issubclass(lost.exc_type, KeyboardInterrupt):
        from frugalfed.runtime.interrupts import signal_main_thread

        threading.Timer(0.05, signal_main_thread, [signal.SIGTERM]).start()
    else:
        sys.__unraisablehook__(lost)


def main() -> None:
    # At exit Python would look through all the libraries' objects for garbage, which slows a short command.
    atexit.register(gc.freeze)
    # A service manager stops a process with SIGTERM, and that deserves a checkpoint as much as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = _repeat_a_lost_interrupt
    # Windows would otherwise write a pipe or a file in a code page that lacks most letters.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    if hasattr(signal, "SIGBREAK"):
        signal.signal(signal.SIGBREAK, signal.default_int_handler)
    app(prog_name="frugalfed")
