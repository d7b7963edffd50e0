"""The weighted mean of stacked replies."""

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import kernel
from frugalfed.kernels.crew import ALONE, Crew
from frugalfed.kernels.layouts import CLAIMED, FINISHED
from frugalfed.kernels.sharing import Share, count_up, stay_awake

_COLUMNS = 1024
_WORTH_SHARING = 100_000


@kernel
def _mean(share: Share, rows: Array, shares: Array, out: Array) -> None:
    total = np.empty(_COLUMNS)
    while True:
        start = _COLUMNS * count_up(share[0], CLAIMED)
        if start >= out.size:
            break
        base = rows[0, start : start + _COLUMNS]
        result = out[start:]
        for i in range(base.size):
            total[i] = 0
        for row in range(1, shares.size):
            values = rows[row, start:]
            weight = shares[row]
            for i in range(base.size):
                total[i] += weight * (np.float64(values[i]) - np.float64(base[i]))
        for i in range(base.size):
            result[i] = total[i] + base[i]
        count_up(share[0], FINISHED)
    stay_awake(share)


def weighted_mean(rows: Array, shares: Array, crew: Crew = ALONE) -> Array:
    """The weighted mean of float32 rows.

    It is the first row plus the others' weighted deviations from it, which are summed in order, in float64.
    """
    out = np.empty(rows.shape[1], rows.dtype)
    if rows.size <= _WORTH_SHARING:
        crew = ALONE
    tasks = -(-out.size // _COLUMNS)
    crew.run(_mean, tasks, rows, shares, out)
    return out
