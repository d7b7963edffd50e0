"""Decide, one arrival at a time, which samples keep a slot. `plain` runs this as Python, and `compiled` compiles it."""

import math

import numpy as np

from frugalfed.core.types import Array


def survivors(queues: Array, priorities: Array, stored: int, slots: int, quota: Array, crowding: float) -> Array:
    """Positions of the samples kept, oldest first. The first `stored` are in the store already.

    With an empty `quota` there is one queue. A free slot is lent to any label until its owner needs it.
    Each sample over a label's quota costs all of that label's samples `crowding` in priority.
    """
    kept = np.empty(min(slots, queues.size) + 1, np.int64)
    excess = -quota.astype(np.float64)
    count = 0
    for sample in range(queues.size):
        if sample >= stored and math.isnan(priorities[sample]):
            continue
        kept[count] = sample
        count += 1
        if quota.size:
            excess[queues[sample]] += 1
        if count <= slots:
            continue
        loser = 0
        for place in range(1, count):
            rival = kept[place]
            weakest = kept[loser]
            over = excess[queues[rival]] - excess[queues[weakest]] if quota.size else 0.0
            if priorities[rival] < priorities[weakest] + (crowding * over if over else 0.0):
                loser = place
        if quota.size:
            excess[queues[kept[loser]]] -= 1
        count -= 1
        for place in range(loser, count):
            kept[place] = kept[place + 1]
    return kept[:count]
