"""FedRZO as a NumPy loop in float32, with its fastest generator, on one thread or two."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from common import L2, RADIUS, STEP, arguments, measure, relu_loss

case, features, labels, x, variant = arguments()
targets = 2 * (labels % 2) - 1
generators = [np.random.Generator(np.random.SFC64(client)) for client in range(case.clients)]
spread = ThreadPoolExecutor(2).map if variant == "threads" else map


def loss(x, inputs, wanted):
    errors = np.maximum(inputs @ x[: -case.width].reshape(case.width, -1).T, 0) @ x[-case.width :] - wanted
    return errors @ errors / (2 * case.batch) + L2 / 2 * (x @ x)


def local_steps(client):
    rng, own = generators[client], x.copy()
    for rows in rng.integers(features.shape[1], size=(case.steps, case.batch)):
        inputs, wanted = features[client, rows], targets[client, rows]
        v = rng.standard_normal(x.size, np.float32)
        v *= RADIUS / np.sqrt(v @ v)
        v *= STEP * x.size / RADIUS**2 * (loss(own + v, inputs, wanted) - loss(own, inputs, wanted))
        own -= v
    return own


def one_round():
    global x
    x = sum(spread(local_steps, range(case.clients))) / case.clients


measure(one_round, lambda: relu_loss(x, features[0], labels[0], case.width))
