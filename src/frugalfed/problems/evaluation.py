"""Evaluation as sums. Whoever holds rows adds them up; sums from several holders merge; figures come from the total.

A new figure needs its sum in `final_sums` or in a problem's `sums`, its shape in `sum_shapes`, and a formula.
"""

from collections.abc import Iterator

import numpy as np

from frugalfed.core.types import Array, Metrics, Payload
from frugalfed.data.partitions import group_rows
from frugalfed.models.explaining import column_blocks
from frugalfed.models.trained import TrainedModel
from frugalfed.problems import ranking
from frugalfed.problems.judging import judged
from frugalfed.problems.small_groups import withheld

# Each of these is a pair: a weighted sum, and its weight.
AVERAGED = ("loss", "held_out_loss", "l2")
COUNTED = ("arrivals", "unlabelled_rows", "malformed_rows", "unknown_labels")
# These merge by their maximum.
LARGEST = ("constraint_violation", "max_stored_samples")
# These may be below zero.
SIGNED = ("private", "errors", "importance")
# Only the clients with the most test rows get every figure.
MOST_JUDGED = 60
# The most groups of scores that one process keeps for one answer to one question.
_GROUPS_KEPT = 20_000
# The most groups of scores in all of a device's message.
_GROUPS_SENT = 2400


def _groups(model: TrainedModel) -> list[str]:
    return ["(unseen)", *model.classes] if model.classes else ["all"]


def sum_shapes(model: TrainedModel | None) -> dict[str, tuple[int, ...]]:
    """The shape of each entry that a client's sums may hold."""
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(AVERAGED, (2,)) | dict.fromkeys(COUNTED + LARGEST, ())
    if model:
        shapes |= {
            "overall": (2,),
            "private": (2,),
            "ranking": (2,),
            "brier": (3,),
            "errors": (7,),
            "importance": (1 + len(column_blocks(model)),),
            "by_class": (2, len(_groups(model))),
            "stored": (len(model.schema.classes) if model.schema.classes else 1,),
        }
    return shapes


def marked(model: TrainedModel, outputs: Array, labels: Array) -> tuple[Array, Array]:
    """Each row's group by class, and its mark: 1 if it is right and 0 if not, or for regression its squared error."""
    answers = model.network.head.answers(outputs)
    targets = model.network.head.targets(labels)
    if not model.classes:
        return np.zeros(len(labels), np.int64), ((answers.astype(np.float64) - targets) * model.schema.label.scale) ** 2
    # A test label that training never saw is stored as -1, and is always wrong.
    targets = np.where(labels < 0, -1, targets)
    return targets + 1, answers == targets


def _by_group(groups: Array, marks: Array, size: int) -> Array:
    """A row of counts and a row of summed marks."""
    in_a_group = groups >= 0
    return np.array(
        [np.bincount(groups[in_a_group], weights, size) for weights in (None, marks[in_a_group])], np.float64
    )


def scored(model: TrainedModel, groups: Array, marks: Array) -> Payload:
    by_class = _by_group(groups, marks, len(_groups(model)))
    return {"by_class": by_class, "overall": by_class.sum(axis=1)}


def marks_of(model: TrainedModel, features: Array, labels: Array) -> tuple[Array, Array]:
    groups = np.zeros(len(labels), np.int64)
    marks = np.zeros(len(labels))
    for part, outputs in model.outputs_in_parts(features):
        groups[part], marks[part] = marked(model, outputs, labels[part])
    return groups, marks


def final_sums(model: TrainedModel, outputs: Array, labels: Array, min_count: int | None = None) -> Payload:
    """The sums that `judged` needs. With a `min_count` they are fit to leave a device."""
    groups, marks = marked(model, outputs, labels)
    sums = scored(model, groups, marks)
    classes = len(model.classes)
    if len(labels) < (min_count or 1) or not np.isfinite(outputs).all():
        return sums
    if not classes:
        labels = labels.astype(np.float64)
        errors = abs(outputs[:, 0] - labels)
        parts = (np.ones(len(labels)), errors, errors**2, errors**4, labels, abs(labels), labels**2)
        return sums | {"errors": np.sum(parts, axis=1)}
    if classes > ranking.MOST_CLASSES:
        return sums
    disclosed = (groups > 0) & ~withheld(sums["by_class"][0], min_count or 1)[groups]
    probabilities = model.network.head.probabilities(outputs[disclosed].astype(np.float64))
    targets = groups[disclosed] - 1
    brier = (probabilities**2).sum(axis=1) - 2 * probabilities[np.arange(len(targets)), targets] + 1
    brier = np.maximum(brier, 0) / (2 if classes == 2 else 1)
    sums["brier"] = np.array([len(brier), brier.sum(), brier @ brier])
    sums["groups"] = ranking.score_groups(probabilities, targets, 1, _GROUPS_KEPT)
    if min_count:
        exact = judged(sums, model)
        if "auc" in exact:
            sums["ranking"] = np.array([exact["auc"], exact["average_precision"]])
        most = _GROUPS_SENT // (2 * ranking.question_count(classes))
        sums["groups"] = ranking.score_groups(probabilities, targets, min_count, most).astype(np.float32)
    return sums


def sums_by_client(model: TrainedModel, outputs: Array, labels: Array, owners: Array, clients: int) -> Payload:
    """The `final_sums` of all the rows, and of each of the largest clients.

    `owners` has each row's client, as a place among so many `clients`, or -1 for a row that has none.
    """
    client_rows = group_rows(owners + 1, clients + 1)[1:]
    largest = sorted(range(clients), key=lambda client: -len(client_rows[client]))[:MOST_JUDGED]
    of_clients = {}
    for client in largest:
        rows = client_rows[client]
        if len(rows):
            of_clients[client] = final_sums(model, outputs[rows], labels[rows])
    by_client = _by_group(owners, marked(model, outputs, labels)[1], clients)
    return final_sums(model, outputs, labels) | {"by_client": by_client, "of_clients": of_clients}


def score_sums(
    model: TrainedModel, features: Array, labels: Array, owners: Array, clients: int, *, final: bool
) -> Payload:
    """The sums over test rows."""
    if final and len(model.classes) <= ranking.MOST_CLASSES:
        return sums_by_client(model, model.encoded_outputs(features), labels, owners, clients)
    groups, marks = marks_of(model, features, labels)
    return scored(model, groups, marks) | {"by_client": _by_group(owners, marks, clients)}


def loss_sums(model: TrainedModel, features: Array, labels: Array, rows: Array, weights: Array) -> Array:
    """A weighted sum of the losses, and its weight. Rows that give NaN are left out, as their clients' replies are."""
    total = np.zeros(2)
    for part, outputs in model.outputs_in_parts(features, rows):
        losses = model.network.head.losses(outputs, labels[rows[part]])
        usable = ~np.isnan(losses)
        total += losses[usable] @ weights[part][usable], weights[part][usable].sum()
    return total if total[1] or not len(rows) else np.array([np.inf, 1.0])


def _listed(metric: str, sums: Array, names: list[str]) -> Iterator[Metrics]:
    for group in np.flatnonzero(sums[0]):
        mean = float(sums[1, group] / sums[0, group])
        yield {"name": names[group], "rows": int(sums[0, group]), metric: mean**0.5 if metric == "rmse" else mean}


def _importance(sums: Payload, model: TrainedModel) -> Metrics:
    if "importance" not in sums or not sums["importance"][0]:
        return {}
    rises = zip(column_blocks(model), (sums["importance"][1:] / sums["importance"][0]).tolist(), strict=True)
    return {"importance": dict(sorted(rises, key=lambda pair: -pair[1]))}


def _class_figures(sums: Payload, model: TrainedModel) -> tuple[Metrics, Metrics]:
    """The figures that come from each class's accuracy, and the details behind them."""
    by_class = sums.get("by_class", np.zeros((2, 1)))
    details: Metrics = {"by_class": list(_listed("accuracy", by_class, _groups(model)))}
    recalls = [entry["accuracy"] for entry in details["by_class"]]
    if rows_without_class := int(sums["overall"][0] - by_class[0].sum()):
        details["rows_without_class"] = rows_without_class
        # A mean over only the classes that were disclosed would pass for one over all.
        counts = by_class[0, 1:]
        if not (counts.sum() and counts.all()):
            recalls = [np.nan]
    return {"balanced_accuracy": float(np.mean(recalls)), "worst_class_accuracy": min(recalls)}, details


def figures(sums: Payload, model: TrainedModel | None, clients: list[str], *, final: bool) -> Metrics:
    """The figures that come from merged sums. The `final` ones include lists by class and by client."""
    metrics: Metrics = {
        name: float(sums[name][0] / sums[name][1]) for name in AVERAGED if name in sums and sums[name][1]
    }
    metrics |= {name: sums[name] for name in COUNTED + LARGEST if name in sums}
    if model and final and "stored" in sums:
        metrics["stored_by_class"] = dict(zip(model.schema.classes or ["all"], sums["stored"].tolist(), strict=True))
    if model is None or "overall" not in sums:
        return metrics
    metric = "accuracy" if model.classes else "rmse"
    details: Metrics = {"test_rows": int(sums["overall"][0])}
    # This runs once, or not at all if there are no test rows.
    for overall in _listed(metric, sums["overall"][:, None], ["all"]):
        metrics[metric] = overall[metric]
        if model.classes:
            class_metrics, class_details = _class_figures(sums, model)
            metrics |= class_metrics
            details |= class_details
        details["by_client"] = list(_listed(metric, sums["by_client"], clients))
        if final:
            details |= judged(sums, model, tables=True) | _importance(sums, model) | metrics
            client_sums = {clients[client]: part for client, part in sums.get("of_clients", {}).items()}
            # An entry comes first for the order of its keys, and last so that its values win.
            details["by_client"] = [
                entry | judged(client_sums[entry["name"]], model) | entry if entry["name"] in client_sums else entry
                for entry in details["by_client"]
            ]
    return metrics | details if final else metrics
