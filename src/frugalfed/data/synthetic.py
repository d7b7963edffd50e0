"""Two synthetic sets whose clients each have their own inputs.

In FedProx's synthetic(1, 1), each also has its own rule (Li et al. 2020). In LEAF's, with its one cluster, all have
one rule, each at its own sharpness and with a little noise (Caldas et al. 2018).
"""

import numpy as np

from frugalfed.core.errors import SettingError
from frugalfed.core.seeds import generator
from frugalfed.core.types import Array

FEATURES = 60
CLASSES = 10


def generate(clients: int, rows: int, seed: int, *, one_rule: bool) -> tuple[Array, Array, Array]:
    """Features, labels and each row's client. Clients' sizes are log-normal."""
    if clients > rows:
        raise SettingError("clients", f"is {clients:,}, but there are only {rows:,} rows. Use fewer clients.")
    rng = generator(seed, "synthetic")
    shares = rng.lognormal(0, 1, clients)
    sizes = 1 + rng.multinomial(rows - clients, shares / shares.sum())
    spread = np.arange(1, FEATURES + 1) ** -0.6
    features = np.empty((rows, FEATURES), np.float32)
    labels = np.empty(rows, np.int64)
    one_rule_rng = generator(seed, "one rule")
    shared_rule = one_rule_rng.normal(size=(FEATURES + 1, CLASSES))
    sharpness = one_rule_rng.normal(one_rule_rng.normal())
    for end, size in zip(np.cumsum(sizes), sizes, strict=True):
        rule_mean, input_mean = rng.normal(size=2)
        rule = rng.normal(rule_mean, 1, (FEATURES + 1, CLASSES))
        inputs = rng.normal(rng.normal(input_mean, 1, FEATURES), spread, (size, FEATURES))
        features[end - size : end] = inputs
        noise: Array | int = 0
        if one_rule:
            rule = shared_rule * one_rule_rng.normal(sharpness, 0.1)
            noise = one_rule_rng.normal(0, 0.1, (size, CLASSES))
        labels[end - size : end] = (inputs @ rule[:-1] + rule[-1] + noise).argmax(axis=1)
    return features, labels, np.repeat(np.arange(clients), sizes)
