"""Threads that the process does not wait for as it ends, since a user's objective may never return."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np


class DaemonPool(Executor):
    """A thread pool that leaves its threads running at exit, where the standard library's would join them."""

    def __init__(self, threads: int) -> None:
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._threads = threads
        self._started = 0

    def _work(self) -> None:
        np.seterr(all="ignore")
        for future, function, arguments in iter(self._jobs.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*arguments))
                except BaseException as error:
                    future.set_exception(error)

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        if self._started < self._threads:
            self._started += 1
            threading.Thread(target=self._work, name="frugalfed", daemon=True).start()
        future = Future[Any]()
        self._jobs.put((future, function, arguments))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for _ in range(self._started):
            self._jobs.put(None)
