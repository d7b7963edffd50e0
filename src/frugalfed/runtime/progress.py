"""Progress: a live bar on a terminal, and elsewhere a notice now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from frugalfed.core.notices import log
from frugalfed.core.types import Metrics

Show = Callable[[int, Callable[[], float], Metrics], None]
_FORMS = {
    "loss": ".4g",
    "accuracy": ".1%",
    "rmse": ".4g",
    "function_calls": ",",
    "failed_calls": ",",
    "arrivals": ",",
    "texts_read": ",",
}
_NOTICE_EVERY = 10.0


def _line(round: int, figures: Metrics) -> str:
    shown = [(name, form) for name, form in _FORMS.items() if figures.get(name)]
    return "  ".join(
        [f"round {round:,}", *(f"{name.replace('_', ' ')} {figures[name]:{form}}" for name, form in shown)]
    )


def _every(seconds: float, show: Show) -> Show:
    last = time.monotonic()

    def now_and_then(round: int, share: Callable[[], float], figures: Metrics) -> None:
        nonlocal last
        if time.monotonic() - last >= seconds:
            last = time.monotonic()
            show(round, share, figures)

    return now_and_then


def notices() -> Show:
    return _every(_NOTICE_EVERY, lambda round, _, figures: log.info("%s", _line(round, figures)))


@contextmanager
def live_progress(enabled: bool, tuning: bool) -> Iterator[Show | None]:
    """Yields a function of the round, a way to get the share done, and the latest figures."""
    if not (enabled and sys.stderr and sys.stderr.isatty()):
        yield notices() if enabled else None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (TextColumn("{task.description}"), BarColumn(12), TimeRemainingColumn(), TextColumn("left"))
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("trying step sizes" if tuning else "starting", total=1.0)
        yield _every(
            0.1,
            lambda round, share, figures: progress.update(task, completed=share(), description=_line(round, figures)),
        )
