"""Why a model says what it does: a linear one's coefficients, and any one's permutation importance."""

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
# A summary explains a model of at most so many columns or coefficients, by shuffling about so many rows.
MOST_COLUMNS, _MOST_COEFFICIENTS, ROWS = 200, 2000, 1000


def is_linear(model: "TrainedModel") -> bool:
    network = model.network
    return isinstance(network, DenseNetwork) and len(network.sizes) == 2 and not network.reader


def column_blocks(model: "TrainedModel") -> dict[str, slice]:
    """Each raw column's place among the inputs."""
    schema = model.schema
    blocks = {column.name: block for column, block in schema.blocks()}
    return blocks | ({" and ".join(schema.text): slice(schema.width, None)} if schema.text else {})


def _terms(model: "TrainedModel", weights: Array, intercept: float) -> list[Metrics]:
    """An `effect` is for one standard deviation of a number, and for a category or a blank being there."""
    terms = []
    for column, block in zip(model.schema.columns, column_blocks(model).values(), strict=True):
        own = weights[block].tolist()
        if isinstance(column, Number):
            slope = own[0] / column.scale
            terms.append((column.name, slope, own[0]))
            terms += [(f"{column.name} is missing", flag + slope * column.mean, flag) for flag in own[1:]]
            intercept -= slope * column.mean
        else:
            terms += [(name, weight, weight) for name, weight in zip(_category_names(column), own, strict=True)]
    numbers, terms = {own.name for own in model.schema.columns}, [*terms, (INTERCEPT, intercept, 0.0)]
    return [
        {"name": name, "value": value, "effect": effect, "number": name in numbers} for name, value, effect in terms
    ]


def _category_names(column: Category) -> list[str]:
    hashed = [f"{column.name} in bucket {number}" for number in range(column.buckets)]
    return hashed or [f"{column.name}={category}" for category in column.categories]


def terms_by_output(model: "TrainedModel") -> dict[str, list[Metrics]]:
    """Under the label's name for a number; under the second class for two, as log-odds; or else under each class."""
    if not (is_linear(model) and isinstance(network := model.network, DenseNetwork)):
        raise InputError("Only a linear model on columns has coefficients. Use `importance`.")
    ((weights, biases),), label = network.layers(model.parameters.astype(np.float64)), model.schema.label
    if not model.classes:
        return {label.name: _terms(model, weights[0] * label.scale, float(biases[0]) * label.scale + label.mean)}
    if len(model.classes) == 2:
        return {model.classes[1]: _terms(model, weights[1] - weights[0], float(biases[1] - biases[0]))}
    return {name: _terms(model, weights[place], float(biases[place])) for place, name in enumerate(model.classes)}


def summary_of_terms(model: "TrainedModel") -> Metrics:
    shown = is_linear(model) and not model.schema.image and model.parameters.size <= _MOST_COEFFICIENTS
    return {"coefficients": terms_by_output(model)} if shown else {}


def wants_importance(model: "TrainedModel") -> bool:
    """For a summary, which must stay cheap."""
    cheap = 1 < len(column_blocks(model)) <= MOST_COLUMNS and not model.network.logged
    return cheap and model.schema.encoded and not model.schema.image and not is_linear(model)


def loss_rises(model: "TrainedModel", features: Array, labels: Array, passes: int) -> Array:
    """For each column, how much shuffling it among these rows raises the log loss, or the squared error."""
    rng, head = generator("importance"), model.network.head
    known = np.flatnonzero(labels >= 0) if model.classes else np.arange(len(labels))
    rows = np.tile(rng.permutation(known)[:passes], -(-passes // max(len(known), 1)))
    if not len(rows):
        return np.zeros(len(column_blocks(model)))
    inputs, labels, others = np.array(features[rows]), labels[rows], rng.permutation(len(rows))

    def loss() -> float:
        return float(head.losses(model.encoded_outputs(inputs), labels).mean())

    plain, rises = loss(), []
    for block in column_blocks(model).values():
        kept = inputs[:, block].copy()
        inputs[:, block] = kept[others]
        rises.append(loss() - plain)
        inputs[:, block] = kept
    return np.array(rises) * (1 if model.classes else 2 * model.schema.label.scale**2)
