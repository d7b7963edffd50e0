"""The codes and tables that the kernels share with their callers. Importing this does not load Numba."""

from typing import NamedTuple

from frugalfed.core.types import Array

# A network's loss.
SOFTMAX = 0
SQUARED = 1
PARITY = 2
# What a stream of random numbers is for.
DIRECTION = 1
BATCH = 2
NOISE = 3
PRIORITY = 4
# The columns of a cohort, which has a row for each client: where the client's rows begin and end in `Rows.rows`, its
# key for minibatches, and its key for directions.
BEGIN, END, KEY, DIRECTION_KEY = range(4)
# The table of several clients' stores has BEGIN, END and KEY too. Then come the samples stored, the arrivals seen, and
# the turns taken.
HELD, SEEN, TURNS = range(3, 6)
# What a direction is made of. The first two are also False and True, for an argument named `signs`.
SPHERE = 0
SIGNS = 1
RANK_ONE = 2
# The columns of a model's blocks, which have a row for each matrix: its units, its inputs, and 1 if biases follow it.
UNITS, WIDTH, BIAS = range(3)
# The places of a crew's counters.
CLAIMED = 0
FINISHED = 1
# Threefry's constants.
ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
PARITY_WORD = 0x1BD11BDA


class Rows(NamedTuple):
    """The data that a client trains on. `rows` index the features and labels. `weights` average 1, or are empty."""

    features: Array
    labels: Array
    rows: Array
    weights: Array
