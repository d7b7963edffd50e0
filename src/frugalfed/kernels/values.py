"""ODE's values of a chunk of samples, and the sum of their gradients. The tests hold it to autograd."""

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import kernel
from frugalfed.kernels.dense import (
    Layout,
    add_gradients,
    batch_loss,
    block,
    forward,
    layer,
    room_for,
    through_activation,
)
from frugalfed.kernels.matrices import product
from frugalfed.kernels.vectors import add_scaled, aligned, dot


@kernel
def values_and_sum(
    w: Array, direction: Array, batch: Array, labels: Array, layout: Layout, first: int, total: Array, ahead: Array
) -> Array:
    """⟨∇l, direction⟩ for each row, over the layers from `first` on. Gradients are added to `total`, if not empty.

    The addresses `ahead` are fetched meanwhile.
    """
    sizes, bias, beta, head, _ = layout
    count = len(batch)
    layers = sizes.size - 1
    room = room_for(sizes, count, layers)
    store = aligned(room)
    tangents = aligned(room)
    spare = aligned(room)
    picks = np.arange(count)
    forward(w, layout, batch, store)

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

    if total.size:
        add_gradients(w, layout, batch, store, spare, first, total, ahead)
    return values
