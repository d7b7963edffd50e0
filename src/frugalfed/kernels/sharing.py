"""Share one kernel's tasks between threads, with no Python and no lock between one task and the next."""

from typing import Any

from numba import types

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import inner
from frugalfed.kernels.simd import INDEX, Matrix, written

# Waking a thread takes as long as a short round, so one stays awake for this many looks: under a millisecond.
_PATIENCE = 1_000_000
# A board is an array of counters. A share has the board that tasks are claimed on, and then what a thread waits for
# when no task is left: a board, the place of a counter on it, and the value that the counter must reach.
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
