"""What a run has spent, and when it must stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from frugalfed.core import checks
from frugalfed.core.errors import Stop
from frugalfed.core.messages import Exchange, Reply
from frugalfed.kernels.compiling import working_time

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

    @property
    def calls(self) -> int:
        return self.counts["function_calls"] + self._gradients * self.counts["gradient_calls"]

    def charge(self, exchange: Exchange) -> list[Reply | None]:
        """Count one exchange, and hand its replies on."""
        counts = self.counts
        counts["exchanges"] += 1
        counts["bytes_down"] += exchange.bytes_down
        counts["bytes_up"] += exchange.bytes_up
        for reply in filter(None, exchange.replies):
            counts["function_calls"] += reply.usage.function_calls
            counts["failed_calls"] += reply.usage.failed_calls
            counts["gradient_calls"] += reply.usage.gradient_calls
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
            if self.interrupted:
                raise KeyboardInterrupt
            self.interrupted = True

        for number in numbers:
            signal.signal(number, note)
        try:
            yield
        finally:
            for number in numbers:
                signal.signal(number, signal.default_int_handler)
