"""Two synthetic sets whose clients each have their own inputs.

In FedProx's synthetic(1, 1), each also has its own rule (Li et al. 2020). In LEAF's, with its one cluster, all have
one rule, each at its own sharpness and with a little noise (Caldas et al. 2018).
"""

import numpy as np

from frugalfed.core.errors import SettingError
from frugalfed.core.seeds import generator
from frugalfed.core.types import Array

FEATURES, CLASSES = 60, 10


def generate(clients: int, rows: int, seed: int, *, one_rule: bool) -> tuple[Array, Array, Array]:
    """Features, labels and each row's client. Clients' sizes are log-normal."""
    if clients > rows:
        raise SettingError("clients", f"is {clients:,}, but there are only {rows:,} rows. Use fewer clients.")
    rng = generator(seed, "synthetic")
    shares = rng.lognormal(0, 1, clients)
    sizes = 1 + rng.multinomial(rows - clients, shares / shares.sum())
    spread = np.arange(1, FEATURES + 1) ** -0.6
    features, labels = np.empty((rows, FEATURES), np.float32), np.empty(rows, np.int64)
    shared, sharpness = (
        (own := generator(seed, "one rule")).normal(size=(FEATURES + 1, CLASSES)),
        own.normal(own.normal()),
    )
    for end, size in zip(np.cumsum(sizes), sizes, strict=True):
        rule_mean, input_mean = rng.normal(size=2)
        rule = rng.normal(rule_mean, 1, (FEATURES + 1, CLASSES))
        inputs = rng.normal(rng.normal(input_mean, 1, FEATURES), spread, (size, FEATURES))
        features[end - size : end] = inputs
        rule, noise = (
            (shared * own.normal(sharpness, 0.1), own.normal(0, 0.1, (size, CLASSES))) if one_rule else (rule, 0)
        )
        labels[end - size : end] = (inputs @ rule[:-1] + rule[-1] + noise).argmax(axis=1)
    return features, labels, np.repeat(np.arange(clients), sizes)
