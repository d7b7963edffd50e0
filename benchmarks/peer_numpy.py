"""FedRZO in NumPy, in float32 and with its fastest generator. The algebra is that of `peer_batched.py`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from common import L2, RADIUS, STEP, arguments, measure, relu_loss
from threadpoolctl import threadpool_limits

case, features, labels, x, variant = arguments()
threadpool_limits(1)
targets = 2 * (labels % 2) - 1
workers = int(variant.split()[0])
spread = ThreadPoolExecutor(workers).map if workers > 1 else map
group_size = min(max(2**18 // x.size, 1), -(-case.clients // workers))
groups = np.split(np.arange(case.clients), range(group_size, case.clients, group_size))
generators = [np.random.Generator(np.random.SFC64(number)) for number in range(len(groups))]


def layers(models):
    return models[:, : -case.width].reshape(len(models), case.width, -1), models[:, None, -case.width :]


def squared_errors(hidden, last, wanted):
    errors = (last @ np.maximum(hidden, 0))[:, 0] - wanted
    return np.vecdot(errors, errors)


def local_steps(group, rng):
    own = np.tile(x, (len(group), 1))
    v = np.empty_like(own)
    first, last = layers(own)
    v_first, v_last = layers(v)
    for rows in rng.integers(features.shape[1], size=(case.steps, len(group), case.batch)):
        batch = features[group[:, None], rows].mT
        wanted = targets[group[:, None], rows]
        rng.standard_normal(dtype=np.float32, out=v)
        scale = RADIUS / np.sqrt(np.vecdot(v, v))
        hidden = first @ batch
        moved = hidden + scale[:, None, None] * (v_first @ batch)
        high = squared_errors(moved, last + scale[:, None, None] * v_last, wanted)
        difference = (high - squared_errors(hidden, last, wanted)) / (2 * case.batch)
        difference += L2 * (scale * np.vecdot(own, v) + RADIUS**2 / 2)
        v *= (STEP * x.size / RADIUS**2 * difference * scale)[:, None]
        own -= v
    return own.sum(axis=0)


def one_round():
    global x
    x = sum(spread(local_steps, groups, generators)) / case.clients


measure(one_round, lambda: relu_loss(x, features[0], labels[0], case.width))
