"""The weighted mean of stacked replies."""

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import kernel
from frugalfed.kernels.crew import ALONE, Crew
from frugalfed.kernels.layouts import CLAIMED, FINISHED
from frugalfed.kernels.sharing import Share, count_up, stay_awake

_COLUMNS, _WORTH_SHARING = 1024, 100_000


@kernel
def _mean(share: Share, rows: Array, shares: Array, out: Array) -> None:
    total = np.empty(_COLUMNS)
    while True:
        start = _COLUMNS * count_up(share[0], CLAIMED)
        if start >= out.size:
            break
        base, found = rows[0, start : start + _COLUMNS], out[start:]
        for i in range(base.size):
            total[i] = 0
        for row in range(1, shares.size):
            values, weight = rows[row, start:], shares[row]
            for i in range(base.size):
                total[i] += weight * (np.float64(values[i]) - np.float64(base[i]))
        for i in range(base.size):
            found[i] = total[i] + base[i]
        count_up(share[0], FINISHED)
    stay_awake(share)


def weighted_mean(rows: Array, shares: Array, crew: Crew = ALONE) -> Array:
    """Of float32 rows: the first, plus the others' deviations from it, summed in float64 in their order."""
    out = np.empty(rows.shape[1], rows.dtype)
    (crew if rows.size > _WORTH_SHARING else ALONE).run(_mean, -(-out.size // _COLUMNS), rows, shares, out)
    return out
