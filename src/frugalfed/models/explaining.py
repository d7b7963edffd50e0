"""Explain a model: a linear model by its coefficients, and any model by permutation importance."""

from collections.abc import Callable

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.network import Network
from frugalfed.core.seeds import generator
from frugalfed.core.types import Array, Metrics
from frugalfed.data.schema import Category, Number, Schema
from frugalfed.models.dense import DenseNetwork
from frugalfed.tasks.base import Task

INTERCEPT = "(intercept)"
# A summary explains only a model within these limits.
MOST_COLUMNS = 200
_MOST_COEFFICIENTS = 2000
# About this many rows are shuffled to measure a column's importance.
ROWS = 1000


def is_linear(network: Network) -> bool:
    return isinstance(network, DenseNetwork) and len(network.sizes) == 2 and not network.reader


def column_blocks(schema: Schema) -> dict[str, slice]:
    """Each raw column's place among the inputs."""
    blocks = {column.name: block for column, block in schema.blocks()}
    if schema.text:
        blocks[" and ".join(schema.text)] = slice(schema.width, None)
    return blocks


def _terms(schema: Schema, weights: Array, intercept: float) -> list[Metrics]:
    """One output's terms. A `value` is for one unit of a number, and an `effect` for one standard deviation.

    For a category or a blank, the `effect` is that of its being there.
    """
    terms = []
    for column, block in schema.blocks():
        coefficients = weights[block].tolist()
        if isinstance(column, Number):
            slope = coefficients[0] / column.scale
            terms.append((column.name, slope, coefficients[0]))
            terms += [(f"{column.name} is missing", flag + slope * column.mean, flag) for flag in coefficients[1:]]
            intercept -= slope * column.mean
        else:
            terms += [
                (name, weight, weight) for name, weight in zip(_category_names(column), coefficients, strict=True)
            ]
    terms.append((INTERCEPT, intercept, 0.0))
    numbers = {column.name for column in schema.columns}
    return [
        {"name": name, "value": value, "effect": effect, "number": name in numbers} for name, value, effect in terms
    ]


def _category_names(column: Category) -> list[str]:
    hashed = [f"{column.name} in bucket {number}" for number in range(column.buckets)]
    return hashed or [f"{column.name}={category}" for category in column.categories]


def terms_by_output(network: Network, parameters: Array, task: Task) -> dict[str, list[Metrics]]:
    """A linear model's terms, by the name of what they predict."""
    if not (is_linear(network) and isinstance(network, DenseNetwork)):
        raise InputError("Only a linear model on columns has coefficients. Use `importance`.")
    ((weights, biases),) = network.layers(parameters.astype(np.float64))
    return {name: _terms(task.schema, *line) for name, line in task.linear_scores(weights, biases).items()}


def wants_coefficients(network: Network, schema: Schema) -> bool:
    """Whether a summary should list the coefficients."""
    return is_linear(network) and not schema.image and network.size <= _MOST_COEFFICIENTS


def wants_importance(network: Network, schema: Schema) -> bool:
    """Whether a summary should measure the columns' importance. A summary must stay cheap."""
    cheap = 1 < len(column_blocks(schema)) <= MOST_COLUMNS and not network.stores_scalar_log
    return cheap and schema.encoded and not schema.image and not is_linear(network)


def by_column(schema: Schema, rises: Array) -> dict[str, float]:
    """The rises in loss by their columns' names, with the largest first."""
    return dict(sorted(zip(column_blocks(schema), rises.tolist(), strict=True), key=lambda pair: -pair[1]))


def loss_rises(outputs_of: Callable[[Array], Array], task: Task, features: Array, labels: Array, passes: int) -> Array:
    """For each column, how much shuffling it among these rows raises the log loss, or the squared error."""
    rng = generator("importance")
    blocks = column_blocks(task.schema)
    labelled = np.flatnonzero(task.knows(labels))
    # A small table is repeated, so that at least `passes` rows go through the model.
    repeats = -(-passes // max(len(labelled), 1))
    rows = np.tile(rng.permutation(labelled)[:passes], repeats)
    if not len(rows):
        return np.zeros(len(blocks))
    inputs = np.array(features[rows])
    labels = labels[rows]
    shuffled = rng.permutation(len(rows))

    def loss() -> float:
        return float(task.losses(outputs_of(inputs), labels).mean())

    unshuffled_loss = loss()
    rises = []
    for block in blocks.values():
        kept = inputs[:, block].copy()
        inputs[:, block] = kept[shuffled]
        rises.append(loss() - unshuffled_loss)
        inputs[:, block] = kept
    return np.array(rises) * task.loss_unit
