"""The loop of the selectors that only keep samples. Its definitions are `Fresh.priorities` and `FIFO.priorities`."""

from frugalfed.core.types import Array
from frugalfed.kernels.arrivals import Offered, Scoring, admit, number_arrivals, score
from frugalfed.kernels.batches import fetch
from frugalfed.kernels.compiling import kernel
from frugalfed.kernels.dense import Layout, room_for
from frugalfed.kernels.layouts import CLAIMED, END, FINISHED
from frugalfed.kernels.sharing import Share, count_up, stay_awake
from frugalfed.kernels.vectors import aligned

_ROWS_AT_ONCE = 16


@kernel
def keeping_loop(share: Share, offered: Offered, models: Array, layout: Layout, rule: Scoring) -> None:
    """Offer each client its arrivals, scored by its row of `models`. With no models, the newest are kept."""
    features, _, stores, handles, numbers, priorities, _, _, _, _ = offered
    sizes = layout[0]
    batches = aligned(_ROWS_AT_ONCE * sizes[0]).reshape(_ROWS_AT_ONCE, sizes[0])
    room = aligned(room_for(sizes, _ROWS_AT_ONCE, sizes.size - 1))
    while True:
        client = count_up(share[0], CLAIMED)
        if client >= len(stores):
            break
        begin = number_arrivals(offered, client)
        end = stores[client, END]
        if models.size:
            for first in range(begin, end, _ROWS_AT_ONCE):
                batch = batches[: end - first]
                fetch(features, handles[first : first + len(batch)], batch)
                score(offered, client, first, batch, models[client], layout, rule, room)
        else:
            for place in range(begin, end):
                priorities[place] = numbers[place]
        admit(offered, client, begin, end)
        count_up(share[0], FINISHED)
    stay_awake(share)
