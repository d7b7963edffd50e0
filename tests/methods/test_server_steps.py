"""Rounds of FedAvgM and FedAdam, worked out from their papers."""

import numpy as np
import pytest
from support import blobs, softmax_gradient

import frugalfed as ff

ONE_STEP = {"step_size": 0.1, "local_steps": 1, "batch_size": 999}


def mean_change(data, x):
    """One step on all of each client's rows, averaged by rows, is one step on the pooled rows."""
    return -0.1 * softmax_gradient(x, data.features, data.labels, 3)


def test_server_momentum():
    data, x, velocity = blobs(test=0), np.zeros(15), 0
    for _ in range(6):
        velocity = 0.7 * velocity + mean_change(data, x)
        x = x + 1.5 * velocity
    assert ff.run(ff.Learning(data), ff.FedAvgM(momentum=0.7, server_step=1.5, **ONE_STEP), 6).x == pytest.approx(
        x, abs=1e-5
    )


def test_adam_at_the_server():
    data, x, mean, variance = blobs(test=0), np.zeros(15), 0, 1e-6
    for _ in range(6):
        change = mean_change(data, x)
        mean, variance = 0.9 * mean + 0.1 * change, 0.99 * variance + 0.01 * change**2
        x = x + 0.01 * mean / (np.sqrt(variance) + 1e-3)
    assert ff.run(ff.Learning(data), ff.FedAdam(**ONE_STEP), 6).x == pytest.approx(x, abs=1e-5)
