"""A dense network's outputs for many rows. Its definition is `DenseNetwork.outputs`."""

from typing import Any

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.batches import fetch
from frugalfed.kernels.compiling import kernel
from frugalfed.kernels.crew import Crew
from frugalfed.kernels.dense import Layout, block, forward, room_for
from frugalfed.kernels.layouts import CLAIMED, FINISHED
from frugalfed.kernels.sharing import Share, count_up, stay_awake
from frugalfed.kernels.vectors import aligned, copy_range, copy_row

_ROWS_A_TASK = 48


@kernel
def _outputs_loop(share: Share, parameters: Array, layout: Layout, features: Array, rows: Array, out: Array) -> None:
    sizes = layout[0]
    w = aligned(parameters.size)
    copy_row(w, 0, parameters, 0)
    batches = aligned(_ROWS_A_TASK * sizes[0]).reshape(_ROWS_A_TASK, sizes[0])
    room = aligned(room_for(sizes, _ROWS_A_TASK, sizes.size - 1))
    while True:
        first = _ROWS_A_TASK * count_up(share[0], CLAIMED)
        if first >= rows.size:
            break
        taken = rows[first : first + _ROWS_A_TASK]
        fetch(features, taken, batches)
        forward(w, layout, batches[: taken.size], room)
        outputs = block(room, sizes, taken.size, sizes.size - 2)
        copy_range(out, first * sizes[-1], outputs, 0, outputs.size)
        count_up(share[0], FINISHED)
    stay_awake(share)


def outputs_of(parameters: Array, layout: tuple[Any, ...], features: Array, rows: Array, crew: Crew) -> Array:
    """The outputs for these rows of `features`. They do not depend on the number of threads."""
    sizes = layout[0]
    out = np.empty((len(rows), sizes[-1]), np.float32)
    crew.run(_outputs_loop, -(-len(rows) // _ROWS_A_TASK), parameters, layout, features, rows, out)
    return out
