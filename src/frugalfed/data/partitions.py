"""Divide pooled rows among clients."""

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.seeds import generator
from frugalfed.core.types import Array

DEFAULT_CLIENTS = 10


def partition_rows(labels: Array, clients: int, partition: str, seed: int, *, classes: bool = True) -> list[Array]:
    """Row numbers for each client. Every row is placed exactly once."""
    checks.whole("clients", clients)
    if clients > len(labels):
        raise SettingError(
            "clients", f"is {clients:,}, but there are only {len(labels):,} rows. Use at most that many clients."
        )
    kind, _, argument = str(partition).partition(":")
    if kind not in ("iid", "dirichlet", "labels") or (kind == "iid" and argument):
        choices = ["iid", "dirichlet:ALPHA", "labels:K"]
        raise SettingError("partition", f"cannot be {partition!r}. {checks.suggestion(partition, choices)}")
    rng = generator(seed, "partition")
    if kind == "iid":
        owner = rng.permutation(len(labels)) % clients
    elif not classes:
        raise SettingError("partition", f"{partition!r} needs classes, and this is regression. Use iid.")
    elif kind == "dirichlet":
        owner = _dirichlet(labels, clients, _alpha(argument), rng)
    else:
        owner = _few_labels(labels, clients, argument, rng)
    return group_rows(owner, clients)


def group_rows(owner: Array, clients: int) -> list[Array]:
    """Row numbers for each client. `owner` has each row's client."""
    order = np.argsort(owner, kind="stable").astype(np.int64)
    return np.split(order, np.cumsum(np.bincount(owner, minlength=clients))[:-1])


def _alpha(text: str) -> float:
    try:
        alpha = float(text)
    except ValueError:
        alpha = 0.0
    if not 0 < alpha < np.inf:
        raise SettingError("partition", f"needs an ALPHA above 0, as in dirichlet:0.5, not {text!r}.")
    return alpha


def _dirichlet(labels: Array, clients: int, alpha: float, rng: np.random.Generator) -> Array:
    owner = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        owner[rows] = rng.choice(clients, len(rows), p=rng.dirichlet(np.full(clients, alpha)))
    # Drawing again until nobody is empty may never end, so each empty client takes one spare row.
    shuffled = rng.permutation(len(labels))
    present, first = np.unique(owner[shuffled], return_index=True)
    empty = np.setdiff1d(np.arange(clients), present)
    owner[np.delete(shuffled, first)[: len(empty)]] = empty
    return owner


def _few_labels(labels: Array, clients: int, argument: str, rng: np.random.Generator) -> Array:
    kinds = np.unique(labels)
    least = -(-len(kinds) // clients)
    if not argument.isdecimal() or not least <= int(argument) <= len(kinds):
        raise SettingError(
            "partition",
            f"needs a K from {least} to {len(kinds)} for {clients} clients to hold {len(kinds)} labels, "
            f"as in labels:{least}, not {argument!r}.",
        )
    holds = np.zeros((clients, len(kinds)), bool)
    holders = np.zeros(len(kinds))
    for client in range(clients):
        # The labels with the fewest holders so far, with ties broken at random.
        holds[client, np.argsort(holders + rng.random(len(kinds)))[: int(argument)]] = True
        holders += holds[client]
    owner = np.empty(len(labels), np.int64)
    for position, label in enumerate(kinds):
        rows = rng.permutation(np.flatnonzero(labels == label))
        owner[rows] = np.resize(rng.permutation(np.flatnonzero(holds[:, position])), len(rows))
    return owner
