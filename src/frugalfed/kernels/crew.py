"""The threads that share a kernel's tasks."""

from collections.abc import Callable
from concurrent.futures import Executor, wait
from typing import Any

import numpy as np

from frugalfed.kernels.layouts import CLAIMED, FINISHED


class Crew:
    """The threads that run a kernel together: the calling thread, and some `helpers` from a pool.

    A kernel's first argument is a `Share`. Each thread claims tasks until none is left, and counts each as finished.
    Then it stays awake. The caller waits until all tasks are finished. A helper waits for the next kernel's first
    claim, because the GIL is free by then.
    """

    def __init__(self, pool: Executor | None = None, helpers: int = 0) -> None:
        self._pool = pool
        self._helpers = helpers
        self._next = np.zeros(2, np.int64)

    def run(self, function: Callable[..., None], tasks: int, *arguments: Any) -> None:
        if self._pool is None or tasks == 1:
            board = np.zeros(2, np.int64)
            function((board, board, FINISHED, tasks), *arguments)
            return
        board = self._next
        self._next = np.zeros(2, np.int64)
        helpers = [
            self._pool.submit(function, (board, self._next, CLAIMED, 1), *arguments)
            for _ in range(min(self._helpers, tasks - 1))
        ]
        function((board, board, FINISHED, tasks), *arguments)
        while board[FINISHED] < tasks:
            for helper in wait(helpers, 1e-4).done:
                helper.result()


ALONE = Crew()
