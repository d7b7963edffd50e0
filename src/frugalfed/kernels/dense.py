"""The pieces of a dense network that the fused loops share.

A layer is its weights, one row a unit, and then its biases if the network has any.
`beta` is the softplus sharpness, or 0 for ReLU.
"""

import math
from typing import NamedTuple

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import inner, spliced
from frugalfed.kernels.layouts import PARITY, SOFTMAX
from frugalfed.kernels.matrices import add_product, product
from frugalfed.kernels.vectors import add_scaled, copy_row, exponentiate, rectify

f32 = np.float32


class Layout(NamedTuple):
    """The shape and loss of a `DenseNetwork`. `head` is one of the loss codes in `layouts`."""

    sizes: Array
    bias: bool
    beta: float
    head: int
    l2: float


@inner
def layer(parameters: Array, start: int, bias: bool, inputs: Array, out: Array) -> int:
    """Apply the layer stored from `start` on, and return where the next one starts."""
    units = out.shape[1]
    width = inputs.shape[1]
    end = start + units * width
    product(inputs, parameters[start:end].reshape(units, width), out)
    if not bias:
        return end
    biases = parameters[end : end + units]
    for row in range(out.shape[0]):
        add_scaled(out[row], out[row], 1.0, biases)
    return end + units


@inner
def activate(values: Array, beta: float) -> None:
    if beta == 0:
        rectify(values)
    else:
        flat = values.reshape(values.size)
        for i in range(flat.size):
            flat[i] = max(flat[i], 0.0) + math.log1p(math.exp(-beta * abs(flat[i]))) / beta


@inner
def room_for(sizes: Array, count: int, layers: int) -> int:
    """The number of outputs of the first `layers` layers, for `count` rows."""
    total = 0
    for index in range(layers):
        total += count * sizes[index + 1]
    return total


@inner
def size_of(layout: Layout) -> int:
    """The number of parameters."""
    sizes, bias, _, _, _ = layout
    total = 0
    for index in range(sizes.size - 1):
        total += (sizes[index] + bias) * sizes[index + 1]
    return total


@spliced
def block(store: Array, sizes: Array, count: int, index: int) -> Array:
    """Layer `index`'s outputs, within one array that has room for every layer's."""
    start = room_for(sizes, count, index)
    return store[start : start + count * sizes[index + 1]].reshape(count, sizes[index + 1])


@inner
def later_layers(
    parameters: Array, start: int, sizes: Array, bias: bool, beta: float, store: Array, count: int
) -> None:
    """Go on from the first layer's outputs in `store`, up to the network's."""
    current = block(store, sizes, count, 0)
    for index in range(1, sizes.size - 1):
        activate(current, beta)
        following = block(store, sizes, count, index)
        start = layer(parameters, start, bias, current, following)
        current = following


@inner
def forward(w: Array, layout: Layout, batch: Array, store: Array) -> None:
    """Fill `store` with every layer's outputs."""
    sizes, bias, beta, _, _ = layout
    split = layer(w, 0, bias, batch, block(store, sizes, len(batch), 0))
    later_layers(w, split, sizes, bias, beta, store, len(batch))


@inner
def through_activation(changes: Array, activations: Array, beta: float) -> None:
    """Multiply by the activation's slope, which is worked out from its outputs."""
    flat = changes.reshape(changes.size)
    outputs = activations.reshape(activations.size)
    if beta == 0:
        for i in range(flat.size):
            flat[i] = flat[i] if outputs[i] > 0 else f32(0)
    else:
        for i in range(flat.size):
            flat[i] *= -math.expm1(-beta * outputs[i])


@inner
def carry_back(slopes: Array, weights: Array, beta: float, inputs: Array, spare: Array, no_ahead: Array) -> None:
    """Write into `spare` the slopes before the activation that gave `inputs`.

    `no_ahead` is an empty array of addresses. The caller passes it, since an `inner` function cannot make one.
    """
    for i in range(inputs.size):
        spare[i] = 0
    earlier = spare[: inputs.size].reshape(inputs.shape)
    add_product(earlier, slopes, False, weights, no_ahead)
    through_activation(earlier, inputs, beta)


@inner
def add_gradients(
    w: Array, layout: Layout, batch: Array, store: Array, spare: Array, first: int, total: Array, ahead: Array
) -> None:
    """Backpropagate the slopes in the last block of `store`, and add the layers' gradients from `first` on to `total`.

    The addresses `ahead` are fetched meanwhile.
    """
    sizes, bias, beta, _, _ = layout
    count = len(batch)
    end = w.size
    for index in range(sizes.size - 2, first - 1, -1):
        units = sizes[index + 1]
        width = sizes[index]
        slopes = block(store, sizes, count, index)
        inputs = block(store, sizes, count, index - 1) if index else batch
        start = end - units * (width + bias)
        split = start + units * width
        biases = total[split:end]
        lines = ahead.size if index == first else 0
        add_product(total[start:split].reshape(units, width), slopes, True, inputs, ahead[:lines])
        for row in range(count):
            add_scaled(biases, biases, 1.0, slopes[row])
        if index > first:
            carry_back(slopes, w[start:split].reshape(units, width), beta, inputs, spare, ahead[:0])
            copy_row(inputs, 0, spare[: inputs.size], 0)
        end = start


@inner
def batch_loss(
    outputs: Array, labels: Array, rows: Array, weights: Array, picks: Array, head: int, slopes: bool
) -> float:
    """The mean weighted loss. With `slopes`, its derivative replaces the outputs."""
    count, classes = outputs.shape
    total = 0.0
    for i in range(count):
        label = labels[rows[picks[i]]]
        weight = weights[picks[i]] / count if weights.size else 1.0 / count
        if head == SOFTMAX:
            chosen = np.float64(outputs[i, int(label)])
            top, mass = exponentiate(outputs, i)
            total += weight * (math.log(np.float64(mass)) - (chosen - top))
            if slopes:
                for c in range(classes):
                    outputs[i, c] = weight * (outputs[i, c] / mass - (c == int(label)))
        else:
            target = 2.0 * (int(label) % 2) - 1.0 if head == PARITY else np.float64(label)
            error = outputs[i, 0] - target
            total += weight * 0.5 * error * error
            outputs[i, 0] = weight * error
    return total
