"""A clock that stands still while code compiles."""

import threading
import time


class Pauses:
    """Adds up the time in which any thread is between `begin` and `end`."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._depth = 0
        self._since = 0.0
        self._lock = threading.Lock()

    def begin(self) -> None:
        with self._lock:
            self._depth += 1
            if self._depth == 1:
                self._since = time.perf_counter()

    def end(self) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                self.seconds += time.perf_counter() - self._since


compile_clock = Pauses()


def working_time() -> float:
    return time.perf_counter() - compile_clock.seconds
