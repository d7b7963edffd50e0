"""The fused SGD local loop. Its definition is `methods.local.gradient_steps`."""

from typing import NamedTuple

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.batches import Draws, gather, lines_ahead
from frugalfed.kernels.compiling import inner, kernel
from frugalfed.kernels.dense import Layout, batch_loss, block, carry_back, later_layers, layer, room_for
from frugalfed.kernels.layouts import BEGIN, CLAIMED, END, FINISHED, KEY, Rows
from frugalfed.kernels.matrices import add_product
from frugalfed.kernels.sharing import Share, count_up, stay_awake
from frugalfed.kernels.vectors import add_scaled, aligned, copy_row, dot

f32 = np.float32


class Descent(NamedTuple):
    """The arguments of `gradient_steps`. An empty `correction` stands for None."""

    step: float
    proximal: float
    correction: Array
    one_batch: bool


@inner
def _step(
    x: Array, start: Array, layout: Layout, rule: Descent, batch: Array, store: Array, spare: Array, ahead: Array
) -> None:
    """Backpropagate, and move each layer once it has passed its slopes on. They replace the activations in `store`."""
    sizes, bias, beta, _, l2 = layout
    step, proximal, correction, _ = rule
    count = batch.shape[0]
    end = x.size
    rate = f32(step)
    decay = f32(l2)
    pull = f32(proximal)
    for index in range(sizes.size - 2, -1, -1):
        units = sizes[index + 1]
        width = sizes[index]
        parameters = x[end - units * (width + bias) : end]
        origin = start[end - units * (width + bias) : end]
        weights = parameters[: units * width].reshape(units, width)
        biases = parameters[units * width :]
        slopes = block(store, sizes, count, index)
        inputs = block(store, sizes, count, index - 1) if index else batch
        if index:
            carry_back(slopes, weights, beta, inputs, spare, ahead[:0])
        if l2 != 0 or proximal != 0:
            for i in range(parameters.size):
                parameters[i] -= rate * (decay * parameters[i] + pull * (parameters[i] - origin[i]))
        for row in range(count):
            for unit in range(units):
                slopes[row, unit] *= -rate
            add_scaled(biases, biases, 1.0, slopes[row])
        # The next batch is prefetched only once, during the first layer's product.
        lines = ahead.size if index == 0 else 0
        add_product(weights, slopes, True, inputs, ahead[:lines])
        if index:
            copy_row(inputs, 0, spare[: inputs.size], 0)
        end -= parameters.size
    if correction.size:
        add_scaled(x, x, step, correction)


@kernel
def descent_loop(
    share: Share,
    starts: Array,
    held: Rows,
    cohort: Array,
    layout: Layout,
    draws: Draws,
    rule: Descent,
    out: tuple[Array, Array],
) -> None:
    """Fills `out` with each client's last iterate and first loss. `starts` has one row, or one for each client."""
    features, labels, every_row, every_weight = held
    sizes, bias, beta, head, l2 = layout
    round, batch_size, first, last = draws
    models, losses = out
    one_batch = rule[3]
    x = aligned(starts.shape[1])
    while True:
        client = count_up(share[0], CLAIMED)
        if client >= len(cohort):
            break
        rows = every_row[cohort[client, BEGIN] : cohort[client, END]]
        weights = every_weight[cohort[client, BEGIN] : cohort[client, END]]
        start = starts[client % len(starts)]
        count = min(batch_size, rows.size)
        picks = np.empty(count, np.int64)
        ahead = np.empty(lines_ahead(features, count, rows.size), np.int64)
        batch = aligned(count * sizes[0]).reshape(count, sizes[0])
        store = aligned(room_for(sizes, count, sizes.size - 1))
        spare = aligned(store.size)
        outputs = block(store, sizes, count, sizes.size - 2)
        copy_row(x, 0, start, 0)
        for number in range(first, last):
            if number == first or not (one_batch or count == rows.size):
                gather(cohort[client, KEY], round, number, features, rows, picks, batch, ahead)
            split = layer(x, 0, bias, batch, block(store, sizes, count, 0))
            later_layers(x, split, sizes, bias, beta, store, count)
            loss = batch_loss(outputs, labels, rows, weights, picks, head, True)
            if number == first:
                losses[client] = loss + (l2 / 2 * dot(x, x) if l2 != 0 else 0.0)
            _step(x, start, layout, rule, batch, store, spare, ahead)
        copy_row(models, client, x, 0)
        count_up(share[0], FINISHED)
    stay_awake(share)
