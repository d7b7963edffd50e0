"""The threads that share a kernel's tasks."""

from collections.abc import Callable
from concurrent.futures import Executor, Future, wait
from functools import partial
from typing import Any

import numpy as np

from frugalfed.core.types import Array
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
        # The helpers' parts of the kernel that was last started.
        self._started: list[Future[None]] = []

    @property
    def has_helpers(self) -> bool:
        return self._helpers > 0

    def run(self, function: Callable[..., None], tasks: int, *arguments: Any) -> None:
        busy = sum([not helper.done() for helper in self._started])
        wanted = min(self._helpers - busy, tasks - 1)
        if self._pool is None or wanted < 1:
            board = np.zeros(2, np.int64)
            function((board, board, FINISHED, tasks), *arguments)
            return
        board = self._new_board()
        share = (board, self._next, CLAIMED, 1)
        helpers = [self._pool.submit(function, share, *arguments) for _ in range(wanted)]
        _join(board, helpers, function, tasks, arguments)

    def start(self, function: Callable[..., None], tasks: int, *arguments: Any) -> Callable[[], None]:
        """Have the helpers begin a kernel while the caller does other work. Returns the call that finishes it."""
        assert self._pool is not None
        # Helpers that stay awake for the next kernel are needed now.
        self._new_board()[CLAIMED] = 1
        board = np.zeros(2, np.int64)
        # Nobody knows when another kernel follows, so these helpers do not stay awake.
        share = (board, board, CLAIMED, 0)
        self._started = [self._pool.submit(function, share, *arguments) for _ in range(min(self._helpers, tasks))]
        return partial(_join, board, self._started, function, tasks, arguments)

    def _new_board(self) -> Array:
        """The board that the helpers are watching."""
        board = self._next
        self._next = np.zeros(2, np.int64)
        return board


def _join(
    board: Array, helpers: list[Future[None]], function: Callable[..., None], tasks: int, arguments: tuple[Any, ...]
) -> None:
    """Take tasks until none is left, and wait for those that the helpers took."""
    if board[FINISHED] < tasks:
        function((board, board, FINISHED, tasks), *arguments)
    while board[FINISHED] < tasks:
        for helper in wait(helpers, 1e-4).done:
            helper.result()


ALONE = Crew()
