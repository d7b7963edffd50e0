"""Explain a model: a linear model by its coefficients, and any model by permutation importance."""

from typing import TYPE_CHECKING

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.seeds import generator
from frugalfed.core.types import Array, Metrics
from frugalfed.data.schema import Category, Number
from frugalfed.models.dense import DenseNetwork

if TYPE_CHECKING:
    from frugalfed.models.trained import TrainedModel

INTERCEPT = "(intercept)"
# A summary explains only a model within these limits.
MOST_COLUMNS = 200
_MOST_COEFFICIENTS = 2000
# About this many rows are shuffled to measure a column's importance.
ROWS = 1000


def is_linear(model: "TrainedModel") -> bool:
    network = model.network
    return isinstance(network, DenseNetwork) and len(network.sizes) == 2 and not network.reader


def column_blocks(model: "TrainedModel") -> dict[str, slice]:
    """Each raw column's place among the inputs."""
    schema = model.schema
    blocks = {column.name: block for column, block in schema.blocks()}
    if schema.text:
        blocks[" and ".join(schema.text)] = slice(schema.width, None)
    return blocks


def _terms(model: "TrainedModel", weights: Array, intercept: float) -> list[Metrics]:
    """One output's terms. A `value` is for one unit of a number, and an `effect` for one standard deviation.

    For a category or a blank, the `effect` is that of its being there.
    """
    terms = []
    for column, block in zip(model.schema.columns, column_blocks(model).values(), strict=True):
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
    numbers = {column.name for column in model.schema.columns}
    return [
        {"name": name, "value": value, "effect": effect, "number": name in numbers} for name, value, effect in terms
    ]


def _category_names(column: Category) -> list[str]:
    hashed = [f"{column.name} in bucket {number}" for number in range(column.buckets)]
    return hashed or [f"{column.name}={category}" for category in column.categories]


def terms_by_output(model: "TrainedModel") -> dict[str, list[Metrics]]:
    """A linear model's terms, by the name of what they predict.

    That is the label for regression, the second class's log-odds for two classes, and each class's score for more.
    """
    network = model.network
    if not (is_linear(model) and isinstance(network, DenseNetwork)):
        raise InputError("Only a linear model on columns has coefficients. Use `importance`.")
    ((weights, biases),) = network.layers(model.parameters.astype(np.float64))
    label = model.schema.label
    if not model.classes:
        return {label.name: _terms(model, weights[0] * label.scale, float(biases[0]) * label.scale + label.mean)}
    if len(model.classes) == 2:
        return {model.classes[1]: _terms(model, weights[1] - weights[0], float(biases[1] - biases[0]))}
    return {name: _terms(model, weights[place], float(biases[place])) for place, name in enumerate(model.classes)}


def summary_of_terms(model: "TrainedModel") -> Metrics:
    shown = is_linear(model) and not model.schema.image and model.parameters.size <= _MOST_COEFFICIENTS
    return {"coefficients": terms_by_output(model)} if shown else {}


def wants_importance(model: "TrainedModel") -> bool:
    """Whether a summary should measure the columns' importance. A summary must stay cheap."""
    cheap = 1 < len(column_blocks(model)) <= MOST_COLUMNS and not model.network.logged
    return cheap and model.schema.encoded and not model.schema.image and not is_linear(model)


def loss_rises(model: "TrainedModel", features: Array, labels: Array, passes: int) -> Array:
    """For each column, how much shuffling it among these rows raises the log loss, or the squared error."""
    rng = generator("importance")
    head = model.network.head
    labelled = np.flatnonzero(labels >= 0) if model.classes else np.arange(len(labels))
    # A small table is repeated, so that at least `passes` rows go through the model.
    repeats = -(-passes // max(len(labelled), 1))
    rows = np.tile(rng.permutation(labelled)[:passes], repeats)
    if not len(rows):
        return np.zeros(len(column_blocks(model)))
    inputs = np.array(features[rows])
    labels = labels[rows]
    shuffled = rng.permutation(len(rows))

    def loss() -> float:
        return float(head.losses(model.encoded_outputs(inputs), labels).mean())

    unshuffled_loss = loss()
    rises = []
    for block in column_blocks(model).values():
        kept = inputs[:, block].copy()
        inputs[:, block] = kept[shuffled]
        rises.append(loss() - unshuffled_loss)
        inputs[:, block] = kept
    return np.array(rises) * (1 if model.classes else 2 * model.schema.label.scale**2)
