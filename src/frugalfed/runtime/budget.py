"""What a run has spent, and when it must stop."""

import _thread
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from frugalfed.core import checks
from frugalfed.core.clock import working_time
from frugalfed.core.errors import Stop
from frugalfed.core.messages import Exchange, Reply, StackedReplies
from frugalfed.core.notices import log

# Seconds that a call may go on after the run should have stopped.
_GRACE = 1.0
COUNTS = ("exchanges", "bytes_up", "bytes_down", "function_calls", "failed_calls", "gradient_calls")


class Budget:
    """Limits on calls and seconds. With `gradients`, a gradient call counts as a call too."""

    def __init__(self, max_calls: int | None, max_seconds: float | None, *, gradients: bool) -> None:
        if max_calls is not None:
            checks.whole("max_calls", max_calls)
        if max_seconds is not None:
            checks.positive("max_seconds", max_seconds)
        self.max_calls, self.max_seconds, self._gradients = max_calls, max_seconds, gradients
        self.counts = dict.fromkeys(COUNTS, 0)
        self.interrupted = False
        self.started = working_time()
        self._share = 1.0
        # Set while the main thread waits for objectives, and once it has waited too long.
        self._calling: object = None
        self._overdue = False

    @property
    def calls(self) -> int:
        return self.counts["function_calls"] + self._gradients * self.counts["gradient_calls"]

    def charge(self, exchange: Exchange) -> Sequence[Reply | None]:
        """Count one exchange, and hand its replies on."""
        counts = self.counts
        counts["exchanges"] += 1
        counts["bytes_down"] += exchange.bytes_down
        counts["bytes_up"] += exchange.bytes_up
        replies = exchange.replies
        spent = (
            [(replies.usage, len(replies))]
            if isinstance(replies, StackedReplies)
            else [(own.usage, 1) for own in replies if own]
        )
        for usage, times in spent:
            counts["function_calls"] += times * usage.function_calls
            counts["failed_calls"] += times * usage.failed_calls
            counts["gradient_calls"] += times * usage.gradient_calls
        return exchange.replies

    def allowance(self, clients: int) -> int:
        """An equal share of the calls that are left, so that no timing decides who gets the last one."""
        return -1 if self.max_calls is None else max(int(self.max_calls * self._share) - self.calls, 0) // clients

    def check_interrupt(self) -> None:
        if self.interrupted:
            raise Stop("interrupted")

    def check(self) -> None:
        self.check_interrupt()
        if self.max_seconds is not None and working_time() - self.started >= self.max_seconds * self._share:
            raise Stop("max_seconds")

    def check_for(self, kind: str) -> None:
        """Before an exchange. Projections call no objective, and a spent budget must not cost the answer its sets."""
        self.check_interrupt() if kind == "project" else self.check()

    def allow_finishing(self) -> None:
        """A method's last work gets a quarter more time, or a little after an interrupt."""
        spent = working_time() - self.started
        if self.interrupted:
            self.max_seconds, self.interrupted = spent + _GRACE, False
        elif self.max_seconds:
            self.max_seconds = max(self.max_seconds, spent + max(self.max_seconds / 4, _GRACE))

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Work that may be broken off at any point, since its round would be dropped."""
        self._calling = object()
        try:
            yield
        finally:
            self._calling = None

    def _ended(self) -> str | None:
        late = self.max_seconds is not None and working_time() - self.started >= self.max_seconds
        return "interrupted" if self.interrupted else "max_seconds" if late else None

    def _watch(self, done: threading.Event, number: int) -> None:
        """Signal the main thread if it is still in one exchange a while after the run should have stopped."""
        seen = None
        while not done.wait(_GRACE):
            if (calling := self._ended() and self._calling) and calling is seen:
                self._overdue = True
                # Only a real signal wakes a thread that sleeps or waits for a process.
                getattr(signal, "pthread_kill", lambda _, number: _thread.interrupt_main(number))(
                    threading.main_thread().ident, number
                )
            seen = calling

    def check_room(self, calls: int) -> None:
        self.check()
        if self.max_calls is not None and self.calls + max(calls, 1) > self.max_calls:
            raise Stop("max_calls")

    @contextmanager
    def only(self, share: float) -> Iterator[None]:
        """Work that ends quietly once this share of the budget is spent."""
        self._share = share
        try:
            yield
        except Stop as stop:
            if stop.reason == "interrupted":
                raise
        finally:
            self._share = 1.0

    @contextmanager
    def catching_interrupts(self) -> Iterator[None]:
        """A signal that would raise KeyboardInterrupt stops the run at a safe point. A second one stops it at once."""
        ours = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        numbers = [number for number in ours if signal.getsignal(number) is signal.default_int_handler]

        def note(number: int, frame: Any) -> None:
            if self._overdue:
                self._overdue = False
                if self._calling and (reason := self._ended()):
                    log.warning("Gave up waiting for an objective, and dropped its round.")
                    raise Stop(reason)
            elif self.interrupted:
                raise KeyboardInterrupt
            else:
                self.interrupted = True

        for number in numbers:
            signal.signal(number, note)
        watcher = threading.Thread(target=self._watch, args=(done := threading.Event(), *numbers[:1]), daemon=True)
        if numbers:
            watcher.start()
        try:
            yield
        finally:
            done.set()
            if numbers:
                watcher.join()
            for number in numbers:
                signal.signal(number, signal.default_int_handler)
