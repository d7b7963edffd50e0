"""The fused zeroth-order local loop. Its definition is `methods.local.zeroth_order_steps`."""

import math
from typing import NamedTuple

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.batches import Draws, gather, lines_ahead
from frugalfed.kernels.compiling import kernel
from frugalfed.kernels.dense import Layout, batch_loss, block, later_layers, layer, room_for
from frugalfed.kernels.layouts import BEGIN, CLAIMED, DIRECTION_KEY, END, FINISHED, KEY, Rows
from frugalfed.kernels.random import fill_direction, padded
from frugalfed.kernels.sharing import Share, count_up, stay_awake
from frugalfed.kernels.vectors import add_scaled, aligned, copy_row, dot

f32 = np.float32


class Differencing(NamedTuple):
    """The rule of a zeroth-order step: its size, the fields of `Estimator`, and the round that keys the directions."""

    step: float
    radius: float
    directions: int
    signs: bool
    central: bool
    round: int


@kernel
def zeroth_order_loop(
    share: Share,
    starts: Array,
    held: Rows,
    cohort: Array,
    layout: Layout,
    draws: Draws,
    rule: Differencing,
    out: tuple[Array, ...],
) -> None:
    """Fills `out` with the fields of a `Walk`, a row for each client. The models are left out if they have no room."""
    features, labels, every_row, every_weight = held
    sizes, bias, beta, head, l2 = layout
    round, batch_size, first, last = draws
    step, radius, directions, signs, central, direction_round = rule
    models, losses, informative, differences = out
    n = starts.shape[1]
    # The first layer's parameters end at `split`. The rest are the tail.
    split = (sizes[0] + bias) * sizes[1]
    x = aligned(n)
    v = aligned(padded(n))
    update = aligned(n if directions > 1 else 0)
    tail = aligned(n - split)

    while True:
        client = count_up(share[0], CLAIMED)
        if client >= len(cohort):
            break
        rows = every_row[cohort[client, BEGIN] : cohort[client, END]]
        weights = every_weight[cohort[client, BEGIN] : cohort[client, END]]
        count = min(batch_size, rows.size)
        picks = np.empty(count, np.int64)
        ahead = np.empty(lines_ahead(features, count, rows.size), np.int64)
        batch = aligned(count * sizes[0]).reshape(count, sizes[0])
        base = aligned(count * sizes[1]).reshape(count, sizes[1])
        change = aligned(base.size).reshape(count, sizes[1])
        store = aligned(room_for(sizes, count, sizes.size - 1))
        outputs = block(store, sizes, count, sizes.size - 2)
        x_tail = x[split:]
        v_tail = v[split:]
        v_all = v[:n]
        nothing_ahead = ahead[:0]
        copy_row(x, 0, starts, client % len(starts))
        for number in range(first, last):
            gather(cohort[client, KEY], round, number, features, rows, picks, batch, ahead)
            # The first layer is linear in its parameters, so every point of this step shares `base`.
            layer(x, 0, bias, batch, base)
            low = 0.0
            for j in range(directions):
                fill_direction(
                    cohort[client, DIRECTION_KEY],
                    direction_round,
                    number * directions + j,
                    signs,
                    v,
                    nothing_ahead if j else ahead,
                )
                scale = radius / math.sqrt(n if signs else dot(v_all, v))
                layer(v, 0, bias, batch, change)
                high = 0.0
                for side in range(2 if central or j == 0 else 1):
                    if side == 0:
                        shift = scale
                    elif central:
                        shift = -scale
                    else:
                        shift = 0.0
                    add_scaled(store, base, shift, change)
                    add_scaled(tail, x_tail, shift, v_tail)
                    later_layers(tail, 0, sizes, bias, beta, store, count)
                    loss = batch_loss(outputs, labels, rows, weights, picks, head, False)
                    if side == 0:
                        high = loss
                    else:
                        low = loss
                difference = (high - low) / 2 if central else high - low
                informative[client] += high != low
                if l2 != 0:
                    difference += l2 * (scale * dot(x, v) + (0.0 if central else radius * radius / 2))
                if number == first and j == 0:
                    losses[client] = ((high + low + l2 * radius * radius) / 2 if central else low) + l2 / 2 * dot(x, x)
                differences[client, number - first, j] = difference
                # A step's moves add up in `update`. The first one reads x, and the last one writes it.
                amount = -step * n / (radius * radius) * difference * scale / directions
                add_scaled(x if j == directions - 1 else update, update if j else x, amount, v)
        if models.size:
            copy_row(models, client, x, 0)
        count_up(share[0], FINISHED)
    stay_awake(share)
