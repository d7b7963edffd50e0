"""The fused SGD local loop. Its definition is `methods.local.gradient_steps`."""

import math

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import kernel
from frugalfed.kernels.dense import batch_loss, block, gather, later_layers, layer
from frugalfed.kernels.vectors import add_scaled, dot

f32 = np.float32


@kernel
def _backward(
    x: Array, sizes: Array, bias: bool, beta: float, batch: Array, store: Array, spare: Array, gradient: Array
) -> None:
    """Backpropagate. Layer by layer, slopes take the place of the activations in `store`."""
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
        np.dot(slopes.T, inputs, gradient[start:end].reshape(units, width))
        if index:
            np.dot(slopes, x[start:end].reshape(units, width), spare[: count * width].reshape(count, width))
            flat = inputs.reshape(inputs.size)
            if beta == 0:
                for i in range(flat.size):
                    flat[i] = spare[i] if flat[i] > 0 else f32(0)
            else:
                for i in range(flat.size):
                    flat[i] = -spare[i] * math.expm1(-beta * flat[i])
        end = start


@kernel
def descent_loop(
    start: Array,
    features: Array,
    labels: Array,
    rows: Array,
    weights: Array,
    sizes: Array,
    bias: bool,
    beta: float,
    head: int,
    l2: float,
    key: int,
    round: int,
    batch_size: int,
    first: int,
    last: int,
    step: float,
    proximal: float,
    correction: Array,
    one_batch: bool,
) -> tuple[Array, float]:
    """Returns the last iterate and the first step's loss. An empty `correction` is none."""
    count = min(batch_size, rows.size)
    x = start.copy()
    gradient = np.empty(x.size, f32)
    picks = np.empty(count, np.int64)
    batch = np.empty((count, sizes[0]), f32)
    store = np.empty(count * sizes[1:].sum(), f32)
    spare = np.empty(store.size, f32)
    rate, decay, pull = f32(step), f32(l2), f32(proximal)

    first_loss = 0.0
    for number in range(first, last):
        if number == first or not (one_batch or count == rows.size):
            gather(key, round, number, features, rows, picks, batch)
        split = layer(x, 0, bias, batch, block(store, sizes, count, 0))
        outputs = later_layers(x, split, sizes, bias, beta, store, count)
        loss = batch_loss(outputs, labels, rows, weights, picks, head, True)
        if number == first:
            first_loss = loss + (l2 / 2 * dot(x, x) if l2 != 0 else 0.0)
        _backward(x, sizes, bias, beta, batch, store, spare, gradient)
        if correction.size:
            add_scaled(gradient, -1.0, correction)
        if proximal != 0:
            for i in range(x.size):
                gradient[i] += pull * (x[i] - start[i])
        for i in range(x.size):
            x[i] -= rate * (gradient[i] + decay * x[i])
    return x, first_loss
