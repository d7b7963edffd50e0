"""The loop that keeps arrivals by their values, and sums their gradients. Its definition is `ODE.priorities`."""

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.arrivals import Offered, admit, number_arrivals
from frugalfed.kernels.batches import fetch, note_ahead
from frugalfed.kernels.compiling import kernel
from frugalfed.kernels.dense import Layout, size_of
from frugalfed.kernels.layouts import CLAIMED, END, FINISHED
from frugalfed.kernels.sharing import Share, count_up, stay_awake
from frugalfed.kernels.values import values_and_sum
from frugalfed.kernels.vectors import CACHE_LINE, add_scaled, aligned, dot


@kernel
def valuing_loop(
    share: Share, offered: Offered, models: Array, estimates: Array, sums: Array, layout: Layout, chunk: int
) -> None:
    """Offer each client its arrivals, and add their gradients to its row of `sums` if that has room."""
    features, labels, stores, handles, numbers, priorities, _, _, _, _ = offered
    sizes, _, _, _, l2 = layout
    n = size_of(layout)
    while True:
        client = count_up(share[0], CLAIMED)
        if client >= len(stores):
            break
        begin = number_arrivals(offered, client)
        end = stores[client, END]
        most = min(chunk, end - begin)
        batches = aligned(most * sizes[0]).reshape(most, sizes[0])
        batch_labels = aligned(most)
        ahead = np.empty(most * (features.strides[0] // CACHE_LINE + 1), np.int64)
        model = models[client][:n]
        total = sums[client][:n]
        for_l2 = l2 * dot(model, estimates[client]) if l2 != 0 else 0.0
        first = begin
        while first < end:
            # Chunks are cut by arrival number, as a device cuts them.
            count = min(chunk - numbers[first] % chunk, end - first)
            last = first + count
            fetch(features, handles[first:last], batches)
            for i in range(count):
                batch_labels[i] = labels[handles[first + i]]
            lines = note_ahead(features, handles[last : min(last + chunk, end)], ahead)
            values = values_and_sum(
                model, estimates[client], batches[:count], batch_labels[:count], layout, 0, total, ahead[:lines]
            )
            for i in range(count):
                priorities[first + i] = values[i] + for_l2
            first = last
        if l2 != 0:
            add_scaled(total, total, l2 * (end - begin), model)
        admit(offered, client, begin, end)
        count_up(share[0], FINISHED)
    stay_awake(share)
