"""The fused SGD local loop. Its definition is `methods.local.gradient_steps`."""

import math
from typing import NamedTuple

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.batches import Draws, Rows, gather, room_ahead
from frugalfed.kernels.compiling import inner, kernel
from frugalfed.kernels.dense import Layout, batch_loss, block, later_layers, layer
from frugalfed.kernels.matrices import add_outer, blas_product
from frugalfed.kernels.vectors import add_scaled, aligned, copy_into, dot

f32 = np.float32


class Descent(NamedTuple):
    """The arguments of `gradient_steps`. An empty `correction` is none."""

    step: float
    proximal: float
    correction: Array
    one_batch: bool


@inner
def _backward(
    x: Array, sizes: Array, bias: bool, beta: float, batch: Array, store: Array, spare: Array, gradient: Array
) -> None:
    """Backpropagate. Layer by layer, slopes take the place of the activations in `store`.

    The first layer's weights, which are most of a model, are left out of `gradient` and updated in place.
    """
    count, end = batch.shape[0], x.size
    for index in range(sizes.size - 2, -1, -1):
        units, width = sizes[index + 1], sizes[index]
        slopes = block(store, sizes, count, index)
        inputs = block(store, sizes, count, index - 1) if index else batch
        if bias:
            biases = gradient[end - units : end]
            biases.fill(0)
            for row in range(count):
                add_scaled(biases, 1.0, slopes[row])
            end -= units
        start = end - units * width
        if index:
            blas_product(slopes.T, inputs, gradient[start:end].reshape(units, width))
            blas_product(slopes, x[start:end].reshape(units, width), spare[: count * width].reshape(count, width))
            flat = inputs.reshape(inputs.size)
            if beta == 0:
                for i in range(flat.size):
                    flat[i] = spare[i] if flat[i] > 0 else f32(0)
            else:
                for i in range(flat.size):
                    flat[i] = -spare[i] * math.expm1(-beta * flat[i])
        end = start


@kernel
def descent_loop(start: Array, held: Rows, layout: Layout, draws: Draws, rule: Descent) -> tuple[Array, float]:
    """Returns the last iterate and the first step's loss."""
    features, labels, rows, weights = held
    sizes, bias, beta, head, l2 = layout
    key, round, batch_size, first, last = draws
    step, proximal, correction, one_batch = rule
    count = min(batch_size, rows.size)
    x = aligned(start.size)
    copy_into(x, start)
    size = sizes[0] * sizes[1]
    gradient = np.empty(x.size, f32)
    picks, ahead = np.empty(count, np.int64), room_ahead(features, count, rows.size)
    batch = aligned(count * sizes[0]).reshape(count, sizes[0])
    store = np.empty(count * sizes[1:].sum(), f32)
    spare = np.empty(store.size, f32)
    rate, decay, pull = f32(step), f32(l2), f32(proximal)

    first_loss, outputs = 0.0, block(store, sizes, count, sizes.size - 2)
    for number in range(first, last):
        if number == first or not (one_batch or count == rows.size):
            gather(key, round, number, features, rows, picks, batch, ahead)
        split = layer(x, 0, bias, batch, block(store, sizes, count, 0))
        later_layers(x, split, sizes, bias, beta, store, count)
        loss = batch_loss(outputs, labels, rows, weights, picks, head, True)
        if number == first:
            first_loss = loss + (l2 / 2 * dot(x, x) if l2 != 0 else 0.0)
        _backward(x, sizes, bias, beta, batch, store, spare, gradient)
        if l2 != 0 or proximal != 0:
            for i in range(x.size):
                x[i] -= rate * (decay * x[i] + pull * (x[i] - start[i]))
        if correction.size:
            add_scaled(x, step, correction)
        add_scaled(x[size:], -step, gradient[size:])
        for i in range(count * sizes[1]):
            store[i] *= -rate
        add_outer(x[:size].reshape(sizes[1], sizes[0]), block(store, sizes, count, 0), batch, ahead)
    return x, first_loss
