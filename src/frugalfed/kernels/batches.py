"""Fetch a minibatch. Waiting for rows from memory would be half of a small step, so they are asked for a step ahead."""

from typing import NamedTuple

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import inner
from frugalfed.kernels.random import fill_batch
from frugalfed.kernels.vectors import CACHE_LINE, copy_row


class Draws(NamedTuple):
    """The minibatches that local steps use: those of this round, from step `first` up to `last`."""

    round: int
    batch_size: int
    first: int
    last: int


@inner
def lines_ahead(features: Array, count: int, held: int) -> int:
    """The cache lines of a batch; none if every batch is all the rows."""
    return 0 if count == held else count * (features.strides[0] // CACHE_LINE + 1)


@inner
def fetch(features: Array, rows: Array, batch: Array) -> None:
    for i in range(rows.size):
        copy_row(batch, i, features, rows[i])


@inner
def note_ahead(features: Array, rows: Array, ahead: Array) -> int:
    """Write the addresses of these rows into `ahead`, to be fetched early, and return how many they are."""
    lines = features.strides[0] // CACHE_LINE + 1
    for i in range(rows.size):
        start = np.int64(features.ctypes.data) + rows[i] * features.strides[0]
        for line in range(lines):
            ahead[i * lines + line] = start + CACHE_LINE * line
    return rows.size * lines


@inner
def gather(
    key: int, round: int, number: int, features: Array, rows: Array, picks: Array, batch: Array, ahead: Array
) -> None:
    """Copy this step's rows into `batch`, and note in `ahead` where the next step's are."""
    if ahead.size:
        fill_batch(key, round, number + 1, rows.size, picks)
        lines = ahead.size // picks.size
        for i in range(picks.size):
            start = np.int64(features.ctypes.data) + rows[picks[i]] * features.strides[0]
            for line in range(lines):
                ahead[i * lines + line] = start + CACHE_LINE * line
    fill_batch(key, round, number, rows.size, picks)
    for i in range(picks.size):
        copy_row(batch, i, features, rows[picks[i]])
