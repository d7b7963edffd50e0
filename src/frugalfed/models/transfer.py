"""An earlier model's parameters under a new schema, such that it gives the same outputs for the same raw rows."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from frugalfed.core.errors import SettingError
from frugalfed.core.network import Network
from frugalfed.core.notices import some_of, warn
from frugalfed.core.types import Array, State
from frugalfed.data.schema import Number, Schema
from frugalfed.io.names import plain_name
from frugalfed.models.dense import DenseNetwork
from frugalfed.models.trained import TrainedModel
from frugalfed.tasks.base import Task


def _inputs(schema: Schema) -> Iterator[tuple[str, str, object]]:
    """A key for each of the network's inputs: its column, its kind, and its unit or category."""
    for column in schema.columns:
        name = plain_name(column.name)
        if isinstance(column, Number):
            yield from [(name, "number", column.unit), (name, "blank", column.unit)][: column.width]
        else:
            yield from ((name, "category", category) for category in column.categories or range(column.buckets))


def _first_layer(weights: Array, biases: Array, old: Schema, new: Schema) -> tuple[Array, Array]:
    """The first layer for the new columns and their scaling. A new input has a weight of 0."""
    old_places = {key: place for place, key in enumerate(_inputs(old))}
    new_places = {key: place for place, key in enumerate(_inputs(new))}
    if lost := sorted({name for name, kind, _ in old_places.keys() - new_places.keys() if kind != "blank"}):
        warn(f"The earlier model used {some_of(lost)}, or categories of it, which this run lacks.")
    # A text's inputs come last in both.
    new_weights = np.hstack([np.zeros((len(weights), new.width)), weights[:, old.width :]])
    biases = biases.copy()
    for key in old_places.keys() & new_places.keys():
        new_weights[:, new_places[key]] = weights[:, old_places[key]]
    earlier = {plain_name(column.name): column for column in old.columns}
    for column in new.columns:
        name = plain_name(column.name)
        before = earlier.get(name)
        if isinstance(column, Number) and isinstance(before, Number) and before.unit == column.unit:
            place = new_places[name, "number", column.unit]
            shift = new_weights[:, place] * (column.mean - before.mean) / before.scale
            new_weights[:, place] *= column.scale / before.scale
            biases += shift
            new_weights[:, place + 1 : place + column.width] -= shift[:, None]
    return new_weights, biases


def transferred(earlier: TrainedModel, network: Network, schema: Schema) -> tuple[Array, State]:
    """The parameters and the buffers with which `network` starts from the earlier model."""
    old = earlier.schema
    before = earlier.network
    readers = [each.reader and each.reader.key for each in (before, network)]
    if network.stores_scalar_log or before.stores_scalar_log:
        raise SettingError("start_from", "cannot go with tune='all', whose state is one run's log. Resume that run.")
    if (
        not cast(Task, network.head).shares_outputs_with(earlier.task)
        or readers[0] != readers[1]
        or type(before) is not type(network)
    ):
        raise SettingError("start_from", "has another kind of model or of label than this run.")
    if not (isinstance(network, DenseNetwork) and isinstance(before, DenseNetwork) and network.bias and before.bias):
        if (before.size, old.classes, list(_inputs(old))) != (network.size, schema.classes, list(_inputs(schema))):
            raise SettingError(
                "start_from", "has another size, or other classes or columns, and this model cannot adapt."
            )
        if list(old.columns) != list(schema.columns):
            warn("The columns are scaled anew for this run, so it starts near the earlier model and not exactly at it.")
        return earlier.parameters.copy(), dict(before.buffers)
    hidden = before.sizes[1:-1].tolist()
    if hidden != network.sizes[1:-1].tolist():
        raise SettingError(
            "start_from", f"has the hidden layers {hidden}, and this model {network.sizes[1:-1].tolist()}."
        )
    layers = before.layers(earlier.parameters.astype(np.float64))
    layers[0] = _first_layer(*layers[0], old, schema)
    layers[-1] = cast(Task, network.head).last_layer_from(*layers[-1], old)
    return np.concatenate([part.ravel() for layer in layers for part in layer]).astype(np.float32), {}
