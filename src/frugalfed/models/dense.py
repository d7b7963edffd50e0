"""A dense network in plain NumPy: the definition that the fused loops are tested against. ODE's values are compiled."""

from itertools import pairwise
from typing import Any

import numpy as np

from frugalfed.core.network import Head, Network
from frugalfed.core.seeds import generator
from frugalfed.core.types import Array

Layers = list[tuple[Array, Array]]
_NOTHING_AHEAD = np.empty(0, np.int64)


class DenseNetwork(Network):
    """A network of fully connected layers, whose parameters are one flat vector.

    `sizes` has the layers' widths, from the inputs to the outputs. `beta` is the softplus sharpness, or 0 for ReLU.
    """

    def __init__(self, sizes: list[int], head: Head, *, bias: bool = True, beta: float = 0, l2: float = 0) -> None:
        self.sizes = np.array(sizes, np.int64)
        self.head = head
        self.bias = bias
        self.beta = float(beta)
        self.l2 = float(l2)
        self.buffers = {}
        self._shapes = [(units, width) for width, units in pairwise(sizes)]
        self.blocks = np.array([(units, width, bias) for units, width in self._shapes], np.int64)
        self.size = sum(units * (width + bias) for units, width in self._shapes)
        self.last_layer = slice(self.size - sizes[-1] * (sizes[-2] + bias), self.size)

    def layers(self, w: Array) -> Layers:
        """Views of each layer's weights and biases."""
        views = []
        start = 0
        for units, width in self._shapes:
            end = start + units * width
            biases_end = end + units if self.bias else end
            views.append((w[start:end].reshape(units, width), w[end:biases_end]))
            start = biases_end
        return views

    def initial(self, seed: int) -> Array:
        w = np.zeros(self.size, np.float32)
        if len(self._shapes) > 1:
            rng = generator(seed, "initial model")
            for weights, _ in self.layers(w):
                weights[:] = rng.uniform(-1, 1, weights.shape) / np.sqrt(weights.shape[1])
        if not self.bias:
            # Without biases a unit pushes only one way, and seldom changes sides; so each side gets half of them.
            units = self._shapes[-1][1]
            w[:-units] /= 2
            w[-units:] = (-1.0) ** np.arange(units) / np.sqrt(2 * units)
        return w

    def _affine(self, layer: tuple[Array, Array], inputs: Array) -> Array:
        out = inputs @ layer[0].T
        if self.bias:
            out += layer[1]
        return out

    def _forward(self, layers: Layers, features: Array) -> tuple[list[Array], Array]:
        """Each layer's inputs, and the outputs."""
        inputs = [features]
        for layer in layers[:-1]:
            z = self._affine(layer, inputs[-1])
            inputs.append(np.logaddexp(0, self.beta * z) / self.beta if self.beta else np.maximum(z, 0))
        return inputs, self._affine(layers[-1], inputs[-1])

    def _activation_slope(self, activations: Array) -> Array:
        return -np.expm1(-self.beta * activations) if self.beta else activations > 0

    def _backward(self, layers: Layers, inputs: list[Array], slopes: Array) -> list[Array]:
        """The loss's derivative in each layer's outputs, a row a sample."""
        by_layer = [slopes]
        for (weights, _), activations in zip(layers[:0:-1], inputs[:0:-1], strict=True):
            by_layer.insert(0, (by_layer[0] @ weights) * self._activation_slope(activations))
        return by_layer

    def _summed(self, w: Array, inputs: list[Array], slopes: list[Array]) -> Array:
        """The sum of the rows' gradients."""
        total = np.empty_like(w)
        for (weights, biases), layer_inputs, slope in zip(self.layers(total), inputs, slopes, strict=True):
            np.matmul(slope.T, layer_inputs, out=weights)
            if self.bias:
                slope.sum(axis=0, out=biases)
        return total

    def outputs(self, w: Array, features: Array) -> Array:
        return self._forward(self.layers(w), features)[1]

    def row_outputs(self, w: Array, features: Array) -> Array:
        return self.outputs(w, features[:, None])[:, 0]

    def loss(self, w: Array, features: Array, labels: Array, weights: Array, noise: int, track: bool) -> float:
        return self.mean_loss(w, self.outputs(w, features), labels, weights)

    def gradient(self, w: Array, features: Array, labels: Array, weights: Array, noise: int) -> tuple[float, Array]:
        layers = self.layers(w)
        inputs, outputs = self._forward(layers, features)
        slopes = self.head.slopes(outputs, labels) * (weights / len(labels))[:, None].astype(w.dtype)
        gradient = self._summed(w, inputs, self._backward(layers, inputs, slopes))
        return self.mean_loss(w, outputs, labels, weights), gradient + self.l2 * w if self.l2 else gradient

    @property
    def layout(self) -> tuple[Array, bool, float, int, float]:
        """The fields of the kernels' `Layout`. Numba is slow to recognise a named tuple."""
        code = self.head.code
        assert code is not None
        return self.sizes, self.bias, self.beta, code, self.l2

    @property
    def has_kernels(self) -> bool:
        """Whether the kernels know its loss. A subclass may do more than they do."""
        return type(self) is DenseNetwork and self.head.code is not None

    def _plain_values(
        self, w: Array, direction: Array, features: Array, labels: Array, first_layer: int, total: Array
    ) -> Array:
        """The values from `first_layer` on. If `total` has room, it gets those layers' summed gradients."""
        layers = self.layers(w)
        inputs, outputs = self._forward(layers, features)
        slopes = self._backward(layers, inputs, self.head.slopes(outputs, labels).astype(w.dtype))
        if total.size:
            part = self.last_layer if first_layer else slice(None)
            total[part] = self._summed(w, inputs, slopes)[part]
        moves = list(map(self._affine, self.layers(direction), inputs))
        return np.sum([(slopes[layer] * moves[layer]).sum(axis=1) for layer in range(first_layer, len(layers))], axis=0)

    def _values(
        self, w: Array, direction: Array, features: Array, labels: Array, last_layer: bool, total: Array
    ) -> Array:
        from frugalfed.kernels.values import values_and_sum

        arrays = [np.ascontiguousarray(array, np.float32) for array in (w, direction, features, labels)]
        shapes = [(self.size,), (self.size,), (len(labels), self.sizes[0]), (len(labels),)]
        if [array.shape for array in arrays] != shapes:
            raise ValueError(
                f"the model has {self.size} parameters and {self.sizes[0]} inputs, and these arrays do not fit"
            )
        first_layer = len(self._shapes) - 1 if last_layer else 0
        if self.has_kernels:
            kernel: Any = values_and_sum
            values = kernel(*arrays, self.layout, first_layer, total, _NOTHING_AHEAD)
        else:
            values = self._plain_values(w, direction, features, labels, first_layer, total)
        if self.l2:
            part = self.last_layer if last_layer else slice(None)
            values += self.l2 * (w[part] @ direction[part])
        return values

    def values(self, w: Array, direction: Array, features: Array, labels: Array, *, last_layer: bool = False) -> Array:
        return self._values(w, direction, features, labels, last_layer, np.empty(0, np.float32))

    def values_and_sum(
        self, w: Array, direction: Array, features: Array, labels: Array, *, last_layer: bool = False
    ) -> tuple[Array, Array]:
        total = np.zeros(self.size, np.float32)
        values = self._values(w, direction, features, labels, last_layer, total)
        if self.l2:
            part = self.last_layer if last_layer else slice(None)
            total[part] += len(labels) * self.l2 * w[part]
        return values, total

    def gradient_norms(self, w: Array, features: Array, labels: Array) -> Array:
        layers = self.layers(w)
        inputs, outputs = self._forward(layers, features)
        slopes = self._backward(layers, inputs, self.head.slopes(outputs, labels))
        # A sample's gradient in one layer is an outer product, so its norm is a product of norms.
        squares = sum(
            (slope**2).sum(axis=1) * ((layer_inputs**2).sum(axis=1) + self.bias)
            for slope, layer_inputs in zip(slopes, inputs, strict=True)
        )
        if self.l2:
            squares = squares + 2 * self.l2 * self.values(w, w, features, labels) - self.l2**2 * (w @ w)
        return np.sqrt(np.maximum(squares, 0))
