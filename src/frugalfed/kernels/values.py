"""ODE's values of a chunk of samples, and the sum of their gradients. The tests hold it to autograd."""

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import kernel
from frugalfed.kernels.dense import (
    Layout,
    batch_loss,
    block,
    carry_back,
    later_layers,
    layer,
    room_for,
    through_activation,
)
from frugalfed.kernels.matrices import add_product, product
from frugalfed.kernels.vectors import add_scaled, aligned, copy_row, dot


@kernel
def values_and_sum(
    w: Array, direction: Array, batch: Array, labels: Array, layout: Layout, first: int, total: Array
) -> Array:
    """⟨∇l, direction⟩ for each row, over the layers from `first` on. Gradients are added to `total`, if not empty."""
    sizes, bias, beta, head, _ = layout
    count = len(batch)
    layers = sizes.size - 1
    room = room_for(sizes, count, layers)
    store = aligned(room)
    tangents = aligned(room)
    spare = aligned(room)
    picks = np.arange(count)
    split = layer(w, 0, bias, batch, block(store, sizes, count, 0))
    later_layers(w, split, sizes, bias, beta, store, count)

    # Forward mode: carry the outputs' rate of change along `direction` through the layers.
    end = 0
    inputs = batch
    before = batch
    for index in range(layers):
        units = sizes[index + 1]
        width = sizes[index]
        tangent = block(tangents, sizes, count, index)
        if index >= first:
            layer(direction, end, bias, inputs, tangent)
        if index > first:
            through_activation(before, inputs, beta)
            product(
                before, w[end : end + units * width].reshape(units, width), spare[: tangent.size].reshape(tangent.shape)
            )
            add_scaled(tangent, tangent, 1.0, spare)
        end += units * (width + bias)
        inputs = block(store, sizes, count, index)
        before = tangent

    slopes = inputs
    values = np.empty(count, np.float32)
    batch_loss(slopes, labels, picks, np.full(count, count, np.float32), picks, head, True)
    for row in range(count):
        values[row] = dot(slopes[row], before[row])

    # Backpropagate to sum the gradients. With an empty `total`, the loop is skipped.
    stop = first - 1 if total.size else layers
    for index in range(layers - 1, stop, -1):
        units = sizes[index + 1]
        width = sizes[index]
        inputs = block(store, sizes, count, index - 1) if index else batch
        start = end - units * (width + bias)
        biases = total[start + units * width : end]
        add_product(total[start : start + units * width].reshape(units, width), slopes, True, inputs, picks[:0])
        for row in range(count):
            add_scaled(biases, biases, 1.0, slopes[row])
        if index > first:
            carry_back(slopes, w[start : start + units * width].reshape(units, width), beta, inputs, spare, picks[:0])
            copy_row(inputs, 0, spare[: inputs.size], 0)
        slopes = inputs
        end = start
    return values
