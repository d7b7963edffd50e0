"""Explain a model: a linear model by its coefficients, and any model by permutation importance."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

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


class Term(NamedTuple):
    """One term of a linear score.

    Attributes:
        name: Such as "age", "ward=icu" or "ward is missing".
        column: The column that it comes from, or None for the intercept.
        value: What one unit of a number adds to the score, or a category adds against its column's reference level.
        effect: The same, but for one standard deviation of a number, and for a blank against the number's mean.
    """

    name: str
    column: str | None
    value: Any
    effect: Any


def missing_term(column: Number | Category) -> str:
    return f"{column.name} is missing"


def category_terms(column: Category) -> list[str]:
    hashed = [f"{column.name} in bucket {number}" for number in range(column.buckets)]
    return hashed or [f"{column.name}={category}" for category in column.categories]


def linear_terms(schema: Schema, weights: Array, intercept: Any, references: Mapping[str, int]) -> list[Term]:
    """A linear score's terms, in the user's units. Given a row of weights for each input, a term's value is a row too.

    `references` has the place of a column's reference level among its categories, where it is not the first.
    """
    terms = []
    for column, block in schema.blocks():
        own = weights[block]
        if isinstance(column, Number):
            slope = own[0] / column.scale
            terms.append(Term(column.name, column.name, slope, own[0]))
            terms += [Term(missing_term(column), column.name, flag + slope * column.mean, flag) for flag in own[1:]]
            intercept = intercept - slope * column.mean
            continue
        # A bucket has no name to refer to, so buckets are told against a blank.
        reference = 0 if column.buckets else own[references.get(column.name, 0)]
        for name, weight in zip(category_terms(column), own - reference, strict=True):
            terms.append(Term(name, column.name, weight, weight))
        if column.blanks and not column.buckets:
            terms.append(Term(missing_term(column), column.name, -reference, -reference))
        intercept = intercept + reference
    return [*terms, Term(INTERCEPT, None, intercept, 0.0)]


def terms_by_output(network: Network, parameters: Array, task: Task) -> dict[str, list[Metrics]]:
    """A linear model's terms, by the name of what they predict."""
    if not (is_linear(network) and isinstance(network, DenseNetwork)):
        raise InputError("Only a linear model on columns has coefficients. Use `importance`.")
    ((weights, biases),) = network.layers(parameters.astype(np.float64))
    return {
        name: [
            {
                "name": term.name,
                "value": float(term.value),
                "effect": float(term.effect),
                "number": term.name == term.column,
            }
            for term in linear_terms(task.schema, *line, {})
        ]
        for name, line in task.linear_scores(weights, biases).items()
    }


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
