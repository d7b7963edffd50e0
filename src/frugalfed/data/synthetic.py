"""The synthetic(α, β) set of Li et al. (FedProx), at α = β = 1: each client has its own inputs and rule."""

import numpy as np

from frugalfed.core.errors import SettingError
from frugalfed.core.seeds import generator
from frugalfed.core.types import Array

FEATURES, CLASSES = 60, 10


def generate(clients: int, rows: int, seed: int) -> tuple[Array, Array, Array]:
    """Features, labels and each row's client. Clients' sizes are log-normal."""
    if clients > rows:
        raise SettingError("clients", f"is {clients:,}, but there are only {rows:,} rows. Use fewer clients.")
    rng = generator(seed, "synthetic")
    shares = rng.lognormal(0, 1, clients)
    sizes = 1 + rng.multinomial(rows - clients, shares / shares.sum())
    spread = np.arange(1, FEATURES + 1) ** -0.6
    features, labels = np.empty((rows, FEATURES), np.float32), np.empty(rows, np.int64)
    for end, size in zip(np.cumsum(sizes), sizes, strict=True):
        rule_mean, input_mean = rng.normal(size=2)
        rule = rng.normal(rule_mean, 1, (FEATURES + 1, CLASSES))
        inputs = rng.normal(rng.normal(input_mean, 1, FEATURES), spread, (size, FEATURES))
        features[end - size : end] = inputs
        labels[end - size : end] = (inputs @ rule[:-1] + rule[-1]).argmax(axis=1)
    return features, labels, np.repeat(np.arange(clients), sizes)
