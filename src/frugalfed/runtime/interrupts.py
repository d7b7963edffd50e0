"""Stop a run at a safe point on Ctrl-C, and break off an objective that will not return."""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from frugalfed.core.errors import Stop
from frugalfed.core.notices import log
from frugalfed.runtime.budget import GRACE, Budget


class _Interrupts:
    """A signal handler, and a watcher that signals the main thread when an objective keeps it too long."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        # Whether the next signal is the watcher's.
        self._overdue = False
        self.done = threading.Event()

    def handle(self, number: int, frame: Any) -> None:
        budget = self._budget
        if self._overdue:
            self._overdue = False
            reason = budget.reason_to_stop()
            if budget.waiting and reason:
                log.warning("Gave up waiting for an objective, and dropped its round.")
                raise Stop(reason)
        elif budget.interrupted:
            raise KeyboardInterrupt
        else:
            budget.interrupted = True

    def watch(self, number: signal.Signals) -> None:
        """Send the signal if the main thread is still in the same wait a while after the run should have stopped."""
        last_seen = None
        while not self.done.wait(GRACE):
            waiting = self._budget.waiting if self._budget.reason_to_stop() else None
            if waiting and waiting is last_seen:
                self._overdue = True
                signal_main_thread(number)
            last_seen = waiting


def signal_main_thread(number: signal.Signals) -> None:
    # Only a real signal wakes a thread that sleeps or waits for a process. Windows cannot send one.
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident or 0, number)
    else:
        _thread.interrupt_main(number)


@contextmanager
def catching_interrupts(budget: Budget) -> Iterator[None]:
    """A signal that would raise KeyboardInterrupt stops the run at a safe point. A second one stops it at once."""
    # Only Windows has SIGBREAK, which is Ctrl-Break.
    known = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]
    numbers = [number for number in known if signal.getsignal(number) is signal.default_int_handler]
    if not numbers or threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupts = _Interrupts(budget)
    for number in numbers:
        signal.signal(number, interrupts.handle)
    watcher = threading.Thread(target=interrupts.watch, args=(numbers[0],), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        interrupts.done.set()
        watcher.join()
        for number in numbers:
            signal.signal(number, signal.default_int_handler)
