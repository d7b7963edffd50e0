"""The fused zeroth-order local loop. Its definition is `methods.local.zeroth_order_steps`."""

import math
from typing import NamedTuple

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.batches import Draws, Rows, gather, room_ahead
from frugalfed.kernels.compiling import inner, kernel
from frugalfed.kernels.dense import Layout, batch_loss, block, later_layers, layer
from frugalfed.kernels.random import fill_direction, padded
from frugalfed.kernels.vectors import add_scaled, aligned, copy_into, dot

f32 = np.float32


class Differencing(NamedTuple):
    """The step, the fields of `Estimator`, and the key and round that name the stream of directions."""

    step: float
    radius: float
    directions: int
    signs: bool
    central: bool
    key: int
    round: int


@inner
def _shifted(out: Array, base: Array, scale: float, change: Array) -> None:
    factor = f32(scale)
    for i in range(base.size):
        out[i] = base[i] + factor * change[i]


@kernel
def zeroth_order_loop(
    start: Array, held: Rows, layout: Layout, draws: Draws, rule: Differencing
) -> tuple[Array, float, int, Array]:
    """Returns the fields of a `Walk`."""
    features, labels, rows, weights = held
    sizes, bias, beta, head, l2 = layout
    key, round, batch_size, first, last = draws
    step, radius, directions, signs, central, direction_key, direction_round = rule
    n, count = start.size, min(batch_size, rows.size)
    x = aligned(n)
    copy_into(x, start)
    v = aligned(padded(n))
    update = np.zeros(n if directions > 1 else 0, f32)
    picks, ahead = np.empty(count, np.int64), room_ahead(features, count, rows.size)
    batch = aligned(count * sizes[0]).reshape(count, sizes[0])
    base, change = np.empty((count, sizes[1]), f32), np.empty((count, sizes[1]), f32)
    flat_base, flat_change = base.reshape(base.size), change.reshape(change.size)
    store = np.empty(count * sizes[1:].sum(), f32)
    outputs = block(store, sizes, count, sizes.size - 2)
    split = (sizes[0] + bias) * sizes[1]
    tail, x_tail, v_tail, v_all = np.empty(n - split, f32), x[split:], v[split:n], v[:n]

    first_loss, informative, differences = 0.0, 0, np.empty((last - first, directions))
    for number in range(first, last):
        gather(key, round, number, features, rows, picks, batch, ahead)
        # The first layer is linear in its parameters, so every point of this step shares `base`.
        layer(x, 0, bias, batch, base)
        low = 0.0
        for j in range(directions):
            fill_direction(
                direction_key, direction_round, number * directions + j, signs, v, ahead[: ahead.size * (j == 0)]
            )
            scale = radius / math.sqrt(dot(v_all, v_all))
            layer(v, 0, bias, batch, change)
            high = 0.0
            for side in range(2 if central or j == 0 else 1):
                shift = scale if side == 0 else (-scale if central else 0.0)
                _shifted(store, flat_base, shift, flat_change)
                _shifted(tail, x_tail, shift, v_tail)
                later_layers(tail, 0, sizes, bias, beta, store, count)
                loss = batch_loss(outputs, labels, rows, weights, picks, head, False)
                high, low = (loss, low) if side == 0 else (high, loss)
            informative += high != low
            difference = (high - low) / 2 if central else high - low
            if l2 != 0:
                difference += l2 * (scale * dot(x, v_all) + (0.0 if central else radius * radius / 2))
            if number == first and j == 0:
                first_loss = (high + low + l2 * radius * radius) / 2 if central else low
                first_loss += l2 / 2 * dot(x, x)
            differences[number - first, j] = difference
            amount = -step * n / (radius * radius) * difference * scale / directions
            add_scaled(update if directions > 1 else x, amount, v_all)
        if directions > 1:
            add_scaled(x, 1.0, update)
            update.fill(0)
    return x, first_loss, informative, differences
