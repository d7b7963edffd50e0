"""Evaluation as sums. Whoever holds rows adds them up; sums from several holders merge; figures come from the total.

What is particular to a kind of label is in its task, under `tasks`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from frugalfed.core.types import Array, Metrics, Payload, State
from frugalfed.data.dataset import Dataset
from frugalfed.data.partitions import group_rows
from frugalfed.models import explaining
from frugalfed.models.trained import TrainedModel
from frugalfed.tasks.base import by_group
from frugalfed.tasks.context import Context
from frugalfed.tasks.ranking import MOST_CLASSES

# What a site tells of its test rows under differential privacy. These are listed, and not added up.
PRIVATE_SCORES = "private"
# Each of these is a pair: a weighted sum, and its weight.
AVERAGED = ("loss", "test_loss", "held_out_loss", "l2")
COUNTED = ("arrivals", "unlabelled_rows", "malformed_rows", "unknown_labels")
# These merge by their maximum.
LARGEST = ("constraint_violation", "max_stored_samples")
# These may be below zero.
SIGNED = (PRIVATE_SCORES, "errors", "importance", "loss", "test_loss")
# Each of these begins with its rows, or its pairs of rows, and a sum of errors. They rest on all the test rows.
ERRORS = ("errors", "changes", "deviances", "pairs")
# A device makes these again for its `min_count`, since the exact ones may rest on fewer rows.
REMADE = ("groups", "grouping", "pairs")
# Only the clients with the most test rows get every figure.
MOST_JUDGED = 60


class Question(NamedTuple):
    """What one evaluation asks.

    Attributes:
        state: A method's state, which holds the model.
        buffers: The model's running statistics.
        round: How many rounds are done.
        final: Whether this is the run's last evaluation, which has more figures.
        judging: Whether the privacy policy allows those figures now.
        averaged: Whether the model is an average of several, which no client can work out for itself.
    """

    state: State
    buffers: State
    round: int
    final: bool
    judging: bool
    averaged: bool = False


def sum_shapes(model: TrainedModel | None) -> dict[str, tuple[int, ...]]:
    """The shape of each entry that a client's sums may hold."""
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(AVERAGED, (2,)) | dict.fromkeys(COUNTED + LARGEST, ())
    if model:
        shapes |= model.task.sum_shapes() | {
            PRIVATE_SCORES: (2,),
            "importance": (1 + len(explaining.column_blocks(model.schema)),),
            "stored": (model.schema.label_count,),
        }
    return shapes


def marks_of(model: TrainedModel, features: Array, labels: Array) -> tuple[Array, Array]:
    """Each row's group and mark, as the model's task gives them."""
    groups = np.zeros(len(labels), np.int64)
    marks = np.zeros(len(labels))
    for part, outputs in model.outputs_in_parts(features):
        groups[part], marks[part] = model.task.marked(outputs, labels[part])
    return groups, marks


def sums_by_client(model: TrainedModel, outputs: Array, labels: Array, context: Context, clients: int) -> Payload:
    """The `final_sums` of all the rows, and of each of the largest clients.

    The context has each row's site, as a place among so many `clients`, or -1 for a row that has none.
    """
    owners = context.sites
    assert owners is not None
    client_rows = group_rows(owners + 1, clients + 1)[1:]
    largest = sorted(range(clients), key=lambda client: -len(client_rows[client]))[:MOST_JUDGED]
    of_clients = {}
    for client in largest:
        rows = client_rows[client]
        if len(rows):
            of_clients[client] = model.task.final_sums(outputs[rows], labels[rows], None, context.of_rows(rows))
    by_client = by_group(owners, model.task.marked(outputs, labels)[1], clients)
    return model.task.final_sums(outputs, labels, None, context) | {"by_client": by_client, "of_clients": of_clients}


def score_sums(model: TrainedModel, data: Dataset, clients: int, *, final: bool) -> Payload:
    """The sums over the test rows, which belong to so many `clients`."""
    features = data.test_features
    labels = data.test_labels
    if (final and len(model.classes) <= MOST_CLASSES) or model.task.compares_rows:
        return sums_by_client(model, model.encoded_outputs(features), labels, Context.of_tests(data), clients)
    groups, marks = marks_of(model, features, labels)
    sums = model.task.marked_sums(groups, marks) | {"by_client": by_group(data.test_clients, marks, clients)}
    if model.task.has_own_loss:
        sums |= model.task.loss_sums(model.encoded_outputs(features), labels)
    return sums


def loss_sums(model: TrainedModel, features: Array, labels: Array, rows: Array, weights: Array) -> Array:
    """A weighted sum of the losses, and its weight. Rows that give NaN are left out, as their clients' replies are."""
    total = np.zeros(2)
    for part, outputs in model.outputs_in_parts(features, rows):
        losses = model.network.head.losses(outputs, labels[rows[part]])
        usable = ~np.isnan(losses)
        total += losses[usable] @ weights[part][usable], weights[part][usable].sum()
    return total if total[1] or not len(rows) else np.array([np.inf, 1.0])


def site_loss_sums(model: TrainedModel, data: Dataset, weights: list[float]) -> Array:
    """As `loss_sums`, for a task that must see all of a site's rows at once. `weights` has each site's."""
    total = np.zeros(2)
    for rows, weight in zip(data.rows, weights, strict=True):
        if len(rows):
            outputs = np.concatenate([outputs for _, outputs in model.outputs_in_parts(data.features, rows)])
            total += weight * model.task.losses(outputs, data.labels[rows]).mean(), weight
    return total


def merged_sums(
    by_client: Mapping[int, Payload], clients: int, add: Callable[[str, list[Any]], Any], *, final: bool
) -> Payload:
    """The total of some clients' sums, as if one of them had held all the rows. `add` adds up one entry."""
    by_client = dict(sorted(by_client.items()))
    total: Payload = {}
    # A site's own AUC is about that site alone.
    for name in set().union(*by_client.values()) - {"ranking"}:
        values = [sums[name] for sums in by_client.values() if name in sums]
        if name in LARGEST:
            total[name] = max(values)
        elif name == "groups":
            total[name] = np.concatenate(values)
        elif name == PRIVATE_SCORES:
            total[name] = np.array(values)
        else:
            total[name] = add(name, values)
    total["of_clients"] = dict(list(by_client.items())[:MOST_JUDGED]) if final else {}
    total["by_client"] = np.zeros((2, clients))
    for client, sums in by_client.items():
        total["by_client"][:, client] = sums.get("overall", 0)
    return total


def _importance(sums: Payload, model: TrainedModel) -> Metrics:
    if "importance" not in sums or not sums["importance"][0]:
        return {}
    return {"importance": explaining.by_column(model.schema, sums["importance"][1:] / sums["importance"][0])}


def figures(sums: Payload, model: TrainedModel | None, clients: list[str], *, final: bool) -> Metrics:
    """The figures that come from merged sums. The `final` ones include lists by class and by client."""
    metrics: Metrics = {
        name: float(sums[name][0] / sums[name][1]) for name in AVERAGED if name in sums and sums[name][1]
    }
    metrics |= {name: sums[name] for name in COUNTED + LARGEST if name in sums}
    if model is None:
        return metrics
    task = model.task
    if "next_arrivals" in sums:
        metrics[f"arrival_{task.metric}"] = task.figure_of_mean(float(sums["next_arrivals"]))
    if final and "stored" in sums:
        metrics["stored_by_class"] = dict(zip(model.schema.classes or ["all"], sums["stored"].tolist(), strict=True))
    if "overall" not in sums:
        return metrics
    test_rows = int(sums["overall"][0])
    if test_rows:
        metrics |= task.scores(sums)
    if not final:
        return metrics
    details = _details(sums, model, clients) if test_rows else {}
    # The scores come first for the order of the keys, and last so that their values win.
    return metrics | {"test_rows": test_rows} | details | metrics


def _details(sums: Payload, model: TrainedModel, clients: list[str]) -> Metrics:
    task = model.task
    client_sums = {clients[client]: part for client, part in sums.get("of_clients", {}).items()}
    by_client = [
        entry | task.judged(client_sums[entry["name"]]) | entry if entry["name"] in client_sums else entry
        for entry in task.listed(sums["by_client"], clients)
    ]
    for entry in by_client:
        total, rows = client_sums.get(entry["name"], {}).get("test_loss", (0, 0))
        if rows:
            entry["test_loss"] = float(total / rows)
    return {"by_client": by_client} | task.judged(sums) | task.tables(sums) | _importance(sums, model)
