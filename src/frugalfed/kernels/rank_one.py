"""The fused zeroth-order local loop on rank-one directions. Its definition is `methods.local.zeroth_order_steps`.

A layer that is moved by ε a bᵀ gives Wx + ε a (b·x), and b·x is called its reach here. So all of a step's points share
the first layer's product. Point j is x moved along direction j. After those comes x itself, or for central differences
x moved the other way along each.
"""

import math

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.batches import Draws, gather, lines_ahead
from frugalfed.kernels.compiling import inner, kernel, spliced
from frugalfed.kernels.dense import Layout, activate, layer, room_for
from frugalfed.kernels.factors import add_factors, draw_factors, factors_of, sign_count
from frugalfed.kernels.layouts import BEGIN, CLAIMED, DIRECTION_KEY, END, FINISHED, KEY, PARITY, SOFTMAX, Rows
from frugalfed.kernels.matrices import product
from frugalfed.kernels.points import cross_entropies, move_outputs, moved_layer
from frugalfed.kernels.random import padded
from frugalfed.kernels.sharing import Share, count_up, stay_awake
from frugalfed.kernels.simd import LANES
from frugalfed.kernels.vectors import aligned, clear, copy_row, dot
from frugalfed.kernels.zeroth_order import Differencing

# Clients that share their directions draw them once, if a round's take no more floats than this.
_MOST_KEPT = 2**18


@spliced
def _matrix(room: Array, start: int, rows: int, columns: int) -> Array:
    return room[start * columns : (start + rows) * columns].reshape(rows, columns)


@inner
def _by_point(factors: Array, blocks: Array, directions: int, central: bool, scale: float, table: Array) -> None:
    """Copy a step's signs into a row each of `table`, with a column for each point. A unit's are multiplied by ±ε."""
    row = 0
    for index in range(len(blocks)):
        for part in range(3):
            length = blocks[index, part]
            # The first layer's reach comes from one product for the whole batch.
            for i in range(0 if index == 0 and part == 1 else length):
                for j in range(directions):
                    sign = factors[directions * row + j * length + i]
                    table[row + i, j] = sign if part else scale * sign
                    if central:
                        table[row + i, directions + j] = sign if part else -scale * sign
            row += length


@inner
def _add_losses(outputs: Array, label: float, weight: float, head: int, losses: Array, totals: Array) -> None:
    """Add one row's weighted loss at each point to `totals`. `losses` is room to work in."""
    if head == SOFTMAX:
        cross_entropies(losses, outputs, int(label))
        for point in range(totals.size):
            totals[point] += weight * losses[point]
    else:
        target = 2.0 * (int(label) % 2) - 1.0 if head == PARITY else np.float64(label)
        for point in range(totals.size):
            error = outputs[0, point] - target
            totals[point] += weight * 0.5 * error * error


@inner
def _first_reach(along: Array, table: Array, layout: Layout, central: bool, reach: Array) -> None:
    """Write the first layer's reach at each point. `along` has a row's product with each direction's input signs."""
    sizes, bias, _, _, _ = layout
    for point in range(reach.size):
        reach[point] = table[sizes[1] + sizes[0], point] if bias else 0
    for j in range(along.size):
        reach[j] += along[j]
        if central:
            reach[along.size + j] += along[j]


@inner
def _pass_row(x: Array, layout: Layout, table: Array, base: Array, reach: Array, room: Array, zeros: Array) -> None:
    """Fill `room` with one row's outputs of each layer, from the first layer's `base` outputs and `reach`."""
    sizes, bias, beta, _, _ = layout
    points = reach.size
    outputs = _matrix(room, 0, sizes[1], points)
    move_outputs(outputs, base, table, reach)
    start = (sizes[0] + bias) * sizes[1]
    row = sizes[1] + sizes[0] + bias
    done = sizes[1]
    for index in range(1, sizes.size - 1):
        units = sizes[index + 1]
        width = sizes[index]
        end = start + units * width
        inputs = outputs
        outputs = _matrix(room, done, units, points)
        activate(inputs, beta)
        signs = table[row : row + units + width + bias]
        moved_layer(outputs, _matrix(x[start:], 0, units, width), x[end:] if bias else zeros, signs, inputs)
        start = end + units * bias
        row += units + width + bias
        done += units


@inner
def _overlap(x: Array, blocks: Array, factors: Array, directions: int, j: int) -> float:
    """The product of x with direction j, which the L2 term needs."""
    total = 0.0
    start = 0
    for index in range(len(blocks)):
        by_unit, by_input, by_bias = factors_of(factors, blocks, directions, index)
        for unit in range(by_unit.shape[1]):
            total += by_unit[j, unit] * dot(by_input[j], x[start:])
            start += by_input.shape[1]
        if by_bias.size:
            total += by_bias[j] * dot(by_unit[j], x[start:])
            start += by_unit.shape[1]
    return total


@kernel
def rank_one_loop(
    share: Share,
    starts: Array,
    held: Rows,
    cohort: Array,
    layout: Layout,
    draws: Draws,
    rule: Differencing,
    out: tuple[Array, ...],
    blocks: Array,
) -> None:
    """Fills `out` with the fields of a `Walk`, a row for each client. The models are left out if they have no room."""
    features, labels, every_row, every_weight = held
    sizes, bias, _, head, l2 = layout
    round, batch_size, first, last = draws
    step, radius, directions, _, central, direction_round = rule
    models, losses, informative, differences = out
    n = starts.shape[1]
    scale = radius / math.sqrt(n)
    points = -(-(2 * directions if central else directions + 1) // LANES) * LANES
    each = sign_count(blocks, len(blocks))

    # The directions of `kept` steps: as they are drawn, and in tables with a column for each point.
    are_shared = len(cohort) > 1 and cohort[0, DIRECTION_KEY] == cohort[-1, DIRECTION_KEY]
    kept = last - first if are_shared and (last - first) * points * each <= _MOST_KEPT else 1
    every_factor = aligned(kept * points * each)
    tables = aligned(every_factor.size)
    clear(tables)
    signs = aligned(padded(each))
    drawn_for = -1

    # Room for one row's pass at every point, and for a batch's losses.
    units = room_for(sizes, 1, sizes.size - 1)
    room = aligned(units * points)
    outputs = _matrix(room, units - sizes[-1], sizes[-1], points)
    zeros = aligned(units)
    clear(zeros)
    reach = aligned(points)
    row_losses = aligned(points)
    totals = np.empty(points)

    # The model, and room for its move.
    x = aligned(n)
    amounts = aligned(directions)
    spare = aligned(directions * units)

    while True:
        client = count_up(share[0], CLAIMED)
        if client >= len(cohort):
            break
        rows = every_row[cohort[client, BEGIN] : cohort[client, END]]
        weights = every_weight[cohort[client, BEGIN] : cohort[client, END]]
        count = min(batch_size, rows.size)
        picks = np.empty(count, np.int64)
        ahead = np.empty(lines_ahead(features, count, rows.size), np.int64)
        batch = _matrix(aligned(count * sizes[0]), 0, count, sizes[0])
        base = _matrix(aligned(count * sizes[1]), 0, count, sizes[1])
        along = _matrix(aligned(count * directions), 0, count, directions)
        key = cohort[client, DIRECTION_KEY]
        are_drawn = kept == last - first and drawn_for >= 0 and cohort[drawn_for, DIRECTION_KEY] == key
        drawn_for = client
        copy_row(x, 0, starts, client % len(starts))
        for number in range(first, last):
            if number == first or count < rows.size:
                gather(cohort[client, KEY], round, number, features, rows, picks, batch, ahead)
            place = (number - first) % kept * each
            factors = every_factor[place * points :]
            table = _matrix(tables, place, each, points)
            if not are_drawn:
                draw_factors(key, direction_round, number * directions, directions, blocks, signs, factors)
                _by_point(factors, blocks, directions, central, scale, table)

            layer(x, 0, bias, batch, base)
            product(batch, factors_of(factors, blocks, directions, 0)[1], along)
            for point in range(points):
                totals[point] = 0
            for row in range(count):
                _first_reach(along[row], table, layout, central, reach)
                _pass_row(x, layout, table, base[row], reach, room, zeros)
                weight = weights[picks[row]] / count if weights.size else 1.0 / count
                _add_losses(outputs, labels[rows[picks[row]]], weight, head, row_losses, totals)

            for j in range(directions):
                high = totals[j]
                low = totals[directions + j * central]
                difference = (high - low) / 2 if central else high - low
                informative[client] += high != low
                if l2 != 0:
                    overlap = scale * _overlap(x, blocks, factors, directions, j)
                    difference += l2 * (overlap + (0.0 if central else radius * radius / 2))
                if number == first and j == 0:
                    losses[client] = ((high + low + l2 * radius * radius) / 2 if central else low) + l2 / 2 * dot(x, x)
                differences[client, number - first, j] = difference
                amounts[j] = -step * difference / (scale * directions)
            if models.size or number < last - 1:
                add_factors(x, blocks, factors, amounts, spare, ahead)
        if models.size:
            copy_row(models, client, x, 0)
        count_up(share[0], FINISHED)
    stay_awake(share)
