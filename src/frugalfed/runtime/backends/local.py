"""Clients on this machine's threads."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from frugalfed.core import checks
from frugalfed.core.clock import working_time
from frugalfed.core.limits import usable_cores
from frugalfed.core.messages import Reply, Request
from frugalfed.core.threads import DaemonPool
from frugalfed.kernels.crew import ALONE, Crew
from frugalfed.runtime.backends.base import SimulatedBackend
from frugalfed.runtime.short_cut import Cohorts
from frugalfed.runtime.stages.store import StoreStage


@dataclass
class _Pace:
    """Times one kind of request on one thread and on several, in seconds a client, and says which to use."""

    seconds: list[float] = field(default_factory=lambda: [0.0, 0.0])
    exchanges: int = 0
    was_threaded: bool = True

    def use_threads(self, surely_above: float) -> bool:
        self.exchanges += 1
        # Threads go first: a slow simulator must not be run one client at a time just to find out.
        if self.exchanges <= 6 or self.seconds[1] > surely_above:
            return True
        faster = self.seconds[1] < self.seconds[0]
        # The other way is tried several times running, since a thread that has slept is slow to wake.
        return not faster if self.exchanges % 256 in range(32, 38) else faster

    def note(self, threaded: bool, seconds: float) -> None:
        # The first exchange after a switch pays for waking a thread, or gains from work that one did ahead.
        has_switched = threaded != self.was_threaded
        self.was_threaded = threaded
        if has_switched:
            return
        # Slow readings are often a busy machine, so they count for less than fast ones.
        known = self.seconds[threaded]
        self.seconds[threaded] = seconds if known == 0 or seconds < known else 0.8 * known + 0.2 * seconds


class LocalBackend(SimulatedBackend):
    """Clients on this machine's cores.

    Handing tiny or pure-Python work to threads only slows it, so each kind of request is timed both
    ways and gets the faster. The results are the same either way.
    """

    def __init__(self, threads: int | None = None) -> None:
        if threads is not None:
            checks.whole("threads", threads, most=1024)
        self.threads = threads or usable_cores()
        self._paces: defaultdict[str, _Pace] = defaultdict(_Pace)

    @contextmanager
    def connected(self) -> Iterator[None]:
        self._cohorts = Cohorts.of(self.parts, self.clients, self.stores)
        self._store_stage = StoreStage(self.parts, self.stores)
        with DaemonPool(max(self.threads - 1, 1)) as self._pool:
            self.crew = Crew(self._pool, self.threads - 1)
            try:
                yield
            finally:
                self.crew = ALONE

    def _serve(self, indices: Sequence[int], requests: Sequence[Request]) -> Sequence[Reply | None]:
        cohorts = self._cohorts if self._cohorts and self._cohorts.can_serve(requests) else None
        if self.threads == 1 or len(indices) == 1:
            return self._serve_with(False, cohorts, indices, requests)
        pace = self._paces[requests[0].kind]
        # A cohort's threads share its clients without the GIL, so they can only lose on the shortest rounds.
        threaded = pace.use_threads(1e-3 / len(indices) if cohorts else 0.02)
        started = working_time()
        replies = self._serve_with(threaded, cohorts, indices, requests)
        pace.note(threaded, (working_time() - started) / len(indices))
        return replies

    def _serve_with(
        self, threaded: bool, cohorts: Cohorts | None, indices: Sequence[int], requests: Sequence[Request]
    ) -> Sequence[Reply | None]:
        crew = self.crew if threaded else ALONE
        if cohorts and (stacked := cohorts.serve(indices, requests, crew)):
            cohorts.add_means(stacked, crew)
            return stacked
        self._store_stage.catch_up_together(indices, requests[0], crew)
        if threaded:
            return self._serve_on_threads(indices, requests)
        return list(map(self.clients.serve, indices, requests))

    def _serve_on_threads(self, indices: Sequence[int], requests: Sequence[Request]) -> list[Reply | None]:
        replies: list[Reply | None] = [None] * len(indices)
        places = itertools.count()
        abandoned = threading.Event()

        def work() -> None:
            while (place := next(places)) < len(indices) and not abandoned.is_set():
                replies[place] = self.clients.serve(indices[place], requests[place])

        helpers = [self._pool.submit(work) for _ in range(min(self.threads, len(indices)) - 1)]
        try:
            work()
        except BaseException:
            abandoned.set()
            raise
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return replies
