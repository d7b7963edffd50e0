"""Share one kernel's tasks between threads, with no Python and no lock between one task and the next."""

from collections.abc import Callable
from concurrent.futures import Executor, wait
from typing import Any

import numpy as np
from numba import types

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import inner
from frugalfed.kernels.simd import INDEX, Matrix, written

# The places of a board's counters.
CLAIMED, FINISHED = 0, 1
# Waking a thread takes as long as a short round, so one stays awake for this many looks: under a millisecond.
_PATIENCE = 1_000_000
# A board; and the board, the counter and the value that a thread waits for when no task is left.
Share = tuple[Array, Array, int, int]


@written(types.int64)
def count_up(builder: Any, board: Matrix, place: Any) -> Any:
    """Add one to a counter, and return what it was."""
    return builder.atomic_rmw("add", builder.gep(board.data, [place]), INDEX(1), "acq_rel")


@written(types.int64)
def _count(builder: Any, board: Matrix, place: Any) -> Any:
    return builder.load_atomic(builder.gep(board.data, [place]), "acquire", 8)


@inner
def stay_awake(share: Share) -> None:
    _, board, place, value = share
    for _ in range(_PATIENCE):
        if _count(board, place) >= value:
            break


class Crew:
    """The calling thread and some `helpers` from a pool.

    A kernel takes a `Share` first. It claims tasks until none is left, counts each as finished, and then stays awake:
    the caller until all are finished, and a helper until the next kernel's first claim, when the GIL is free.
    """

    def __init__(self, pool: Executor | None = None, helpers: int = 0) -> None:
        self._pool, self._helpers, self._next = pool, helpers, np.zeros(2, np.int64)

    def run(self, function: Callable[..., None], tasks: int, *arguments: Any) -> None:
        if self._pool is None or tasks == 1:
            board = np.zeros(2, np.int64)
            function((board, board, FINISHED, tasks), *arguments)
            return
        board, self._next = self._next, np.zeros(2, np.int64)
        helpers = [
            self._pool.submit(function, (board, self._next, CLAIMED, 1), *arguments)
            for _ in range(min(self._helpers, tasks - 1))
        ]
        function((board, board, FINISHED, tasks), *arguments)
        while board[FINISHED] < tasks:
            for helper in wait(helpers, 1e-4).done:
                helper.result()


ALONE = Crew()
