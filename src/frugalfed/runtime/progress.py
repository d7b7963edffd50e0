"""Live progress on a terminal, and nothing anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from frugalfed.core.types import Metrics

Show = Callable[[int, float, Metrics], None]


@contextmanager
def live_progress(enabled: bool) -> Iterator[Show | None]:
    """Yields a function of the round, the share done and the latest figures."""
    if not (enabled and sys.stderr and sys.stderr.isatty()):
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (TextColumn("{task.description}"), BarColumn(20), TimeRemainingColumn(), TextColumn("left"))
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task, shown = progress.add_task("starting", total=1.0), 0.0

        def show(round: int, share: float, figures: Metrics) -> None:
            nonlocal shown
            if time.monotonic() - shown < 0.1:
                return
            shown = time.monotonic()
            forms = {"loss": ".4g", "accuracy": ".1%", "rmse": ".4g"}
            parts = [f"{name} {figures[name]:{form}}" for name, form in forms.items() if name in figures]
            progress.update(task, completed=share, description="  ".join([f"round {round:,}", *parts]))

        yield show
