"""The codes and tables that the kernels share with their callers. Importing this does not load Numba."""

from typing import NamedTuple

from frugalfed.core.types import Array

# A network's loss.
SOFTMAX, SQUARED, PARITY = 0, 1, 2
# What a stream of random numbers is for.
DIRECTION, BATCH, NOISE, PRIORITY = 1, 2, 3, 4
# A cohort has a row for each client: where its own begin and end in `Rows.rows`, and its keys for rows and directions.
BEGIN, END, KEY, DIRECTION_KEY = range(4)
# The places of a crew's counters.
CLAIMED, FINISHED = 0, 1
# Threefry's.
ROTATIONS, PARITY_WORD = (13, 15, 26, 6, 17, 29, 16, 24), 0x1BD11BDA


class Rows(NamedTuple):
    """One client's `rows` among the features and labels. Their `weights` have a mean of 1, or there are none."""

    features: Array
    labels: Array
    rows: Array
    weights: Array
