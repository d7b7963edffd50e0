"""What a run has spent, and when it must stop."""

from collections.abc import Iterator
from contextlib import contextmanager

from frugalfed.core.clock import working_time
from frugalfed.core.errors import Stop
from frugalfed.core.messages import Exchange, StackedReplies, Usage
from frugalfed.runtime.plan import Plan

# Seconds that a call may go on after the run should have stopped.
GRACE = 1.0
COUNTS = ("exchanges", "bytes_up", "bytes_down", "function_calls", "failed_calls", "gradient_calls")


class Budget:
    """Counts calls and bytes, and holds a run to its plan's limits. With `gradients`, a gradient counts as a call."""

    def __init__(self, plan: Plan, *, gradients: bool) -> None:
        self._max_calls = plan.max_calls
        self._max_seconds = plan.max_seconds
        self._gradients = gradients
        # The share of the limits that the present work may use.
        self._share = 1.0
        self.counts = dict.fromkeys(COUNTS, 0)
        self.started = working_time()
        self.interrupted = False
        # Set for the last work of a run, which an operator's order to finish must not break off.
        self.concluding = False
        # While the main thread waits for objectives, an object that stands for that wait.
        self.waiting: object = None

    @property
    def calls(self) -> int:
        return self.counts["function_calls"] + (self.counts["gradient_calls"] if self._gradients else 0)

    @property
    def unspent_share(self) -> float:
        return 0.0 if self._max_calls is None else 1 - self.calls / self._max_calls

    def charge(self, exchange: Exchange) -> None:
        self.counts["exchanges"] += 1
        self.counts["bytes_down"] += exchange.bytes_down
        self.counts["bytes_up"] += exchange.bytes_up
        if isinstance(exchange.replies, StackedReplies):
            self._count_calls(exchange.replies.usage, len(exchange.replies))
        else:
            for reply in filter(None, exchange.replies):
                self._count_calls(reply.usage, 1)

    def _count_calls(self, usage: Usage, clients: int) -> None:
        self.counts["function_calls"] += clients * usage.function_calls
        self.counts["failed_calls"] += clients * usage.failed_calls
        self.counts["gradient_calls"] += clients * usage.gradient_calls

    def allowance(self, clients: int) -> int:
        """An equal share of the calls that are left, so that no timing decides who gets the last. -1 is no limit."""
        if self._max_calls is None:
            return -1
        return max(int(self._max_calls * self._share) - self.calls, 0) // clients

    def check_interrupt(self) -> None:
        if self.interrupted:
            raise Stop("interrupted")

    def check(self) -> None:
        """Raise Stop after an interrupt, or once the time is up."""
        self.check_interrupt()
        if self._max_seconds is not None and working_time() - self.started >= self._max_seconds * self._share:
            raise Stop("max_seconds")

    def check_for(self, kind: str) -> None:
        """Check before an exchange. Projections call no objective, and must go on so that the answer keeps its sets."""
        if kind == "project":
            self.check_interrupt()
        else:
            self.check()

    def check_room(self, calls: int) -> None:
        """Check before a round that is likely to make so many calls."""
        self.check()
        if self._max_calls is not None and self.calls + max(calls, 1) > self._max_calls:
            raise Stop("max_calls")

    def reason_to_stop(self) -> str | None:
        """Why the run should have stopped by now, if it should."""
        if self.interrupted:
            return "interrupted"
        if self._max_seconds is not None and working_time() - self.started >= self._max_seconds:
            return "max_seconds"
        return None

    def allow_finishing(self) -> None:
        """A method's last work gets a quarter more time, or a little after an interrupt."""
        spent = working_time() - self.started
        if self.interrupted:
            self._max_seconds = spent + GRACE
            self.interrupted = False
        elif self._max_seconds:
            self._max_seconds = max(self._max_seconds, spent + max(self._max_seconds / 4, GRACE))

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Work that may be broken off at any point, since its round would be dropped."""
        self.waiting = object()
        try:
            yield
        finally:
            self.waiting = None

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
