"""The pieces of a dense network that both fused loops share.

A layer is its weights, one row a unit, and then its biases if the network has any.
`beta` is the softplus sharpness, or 0 for ReLU.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from frugalfed.core.types import Array
from frugalfed.kernels.compiling import kernel
from frugalfed.kernels.matrices import product
from frugalfed.kernels.random import fill_batch
from frugalfed.kernels.vectors import copy_into

f32 = np.float32

SOFTMAX, SQUARED, PARITY = 0, 1, 2


def _prefetch_typer(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        # For reading, into the second-level cache, as data.
        builder.call(function, [builder.inttoptr(arguments[0], pointer), word(0), word(2), word(1)])

    return types.void(types.int64), generate


_prefetch = intrinsic(_prefetch_typer)


@kernel
def gather(key: int, round: int, number: int, features: Array, rows: Array, picks: Array, batch: Array) -> None:
    """Copy this step's rows into `batch`, and have the next step's fetched from memory meanwhile."""
    fill_batch(key, round, number, rows.size, picks)
    for i in range(picks.size):
        copy_into(batch[i], features[rows[picks[i]]])
    fill_batch(key, round, number + 1, rows.size, picks)
    length = features.strides[0]
    for pick in picks:
        start = np.int64(features.ctypes.data) + rows[pick] * length
        for address in range(start, start + length, 64):
            _prefetch(address)
    fill_batch(key, round, number, rows.size, picks)


@kernel
def layer(parameters: Array, start: int, bias: bool, inputs: Array, out: Array) -> int:
    """Apply the layer stored from `start` on, and return where the next one starts."""
    units, width = out.shape[1], inputs.shape[1]
    end = start + units * width
    product(inputs, parameters[start:end].reshape(units, width), out)
    if not bias:
        return end
    biases = parameters[end : end + units]
    for row in range(out.shape[0]):
        for unit in range(units):
            out[row, unit] += biases[unit]
    return end + units


@kernel
def activate(values: Array, beta: float) -> None:
    flat = values.reshape(values.size)
    if beta == 0:
        for i in range(flat.size):
            flat[i] = f32(0) if flat[i] < 0 else flat[i]
    else:
        for i in range(flat.size):
            flat[i] = max(flat[i], 0.0) + math.log1p(math.exp(-beta * abs(flat[i]))) / beta


@kernel
def block(store: Array, sizes: Array, count: int, index: int) -> Array:
    """Layer `index`'s outputs, within one array that has room for every layer's."""
    start = 0
    for earlier in range(index):
        start += count * sizes[earlier + 1]
    return store[start : start + count * sizes[index + 1]].reshape(count, sizes[index + 1])


@kernel
def later_layers(
    parameters: Array, start: int, sizes: Array, bias: bool, beta: float, store: Array, count: int
) -> Array:
    """Go on from the first layer's outputs in `store`, and return the network's."""
    current = block(store, sizes, count, 0)
    for index in range(1, sizes.size - 1):
        activate(current, beta)
        following = block(store, sizes, count, index)
        start = layer(parameters, start, bias, current, following)
        current = following
    return current


@kernel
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
            top = np.float64(outputs[i, 0])
            for c in range(1, classes):
                top = max(top, np.float64(outputs[i, c]))
            chosen = outputs[i, int(label)] - top
            mass = 0.0
            for c in range(classes):
                share = math.exp(outputs[i, c] - top)
                mass += share
                outputs[i, c] = share
            total += weight * (math.log(mass) - chosen)
            if slopes:
                for c in range(classes):
                    outputs[i, c] = weight * (outputs[i, c] / mass - (c == int(label)))
        else:
            target = 2.0 * (int(label) % 2) - 1.0 if head == PARITY else np.float64(label)
            error = outputs[i, 0] - target
            total += weight * 0.5 * error * error
            outputs[i, 0] = weight * error
    return total
