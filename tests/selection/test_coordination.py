import numpy as np
import pytest
from support import blobs

import frugalfed as ff
from frugalfed.selection.coordination import label_weights, plan_slots

RATES = np.array([[400, 200, 300], [200, 300, 200], [300, 0, 400]], float)


def test_the_known_plan_and_weights():
    plan = plan_slots(RATES, np.array([20, 40, 20]), 2, 2)
    assert plan.tolist() == [[10, 10, 0], [0, 20, 20], [10, 0, 10]]
    np.testing.assert_allclose(label_weights(RATES, plan), [36 / 23, 40 / 69, 24 / 23])


def test_the_servers_plan_becomes_the_clients_weights():
    selector = ff.Balanced(clients_per_label=2, labels_per_client=2)
    uploads = {c: {"rates": RATES[c], "slots": size} for c, size in enumerate([20, 40, 20])}
    buffer = ff.Buffer(selector, slots=20, features=1, classes=3)
    buffer.take_part(0, download=selector.broadcast(selector.collect({}, uploads, 3), 0))
    for number in range(90):
        buffer.offer([number], number % 3)
    _, labels, weights, weight = buffer.samples()
    gamma = np.array([36 / 23, 40 / 69])
    assert np.bincount(labels.astype(int)).tolist() == [10, 10]
    assert weight == pytest.approx(10 * gamma.sum())
    np.testing.assert_allclose(weights, gamma[labels.astype(int)] / gamma.mean(), rtol=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_every_label_is_stored_and_every_slot_used(seed):
    rng = np.random.default_rng(seed)
    clients, labels = rng.integers(8, 30), rng.integers(2, 9)
    rates = rng.exponential(size=(clients, labels)) * (rng.random((clients, labels)) < 0.7)
    rates[0] = 0
    sizes, limit = rng.integers(1, 7, clients), [None, 1, 2][seed % 3]
    plan = plan_slots(rates, sizes, limit, limit)
    assert (plan.sum(axis=1) == sizes * rates.any(axis=1)).all()
    assert (plan.any(axis=0) == rates.any(axis=0)).all()
    assert not plan[rates == 0].any()


@pytest.mark.parametrize("selector", [None, ff.Balanced(), ff.ODE()])
def test_six_labels_and_five_slots(selector):
    problem = ff.Learning(blobs(600, classes=6, clients=6), stream=ff.Stream(slots=5, period=5, selector=selector))
    summary = ff.run(problem, ff.FedAvg(step_size=0.1), 20).summary
    assert min(summary["stored_by_class"].values()) > 0
    assert sum(summary["stored_by_class"].values()) == 30


def test_a_label_first_seen_late_gets_slots():
    labels = np.tile(np.append(np.arange(90) % 2, [2] * 10), 2)
    data = ff.read_table(np.random.default_rng(0).normal(size=(200, 2)), labels, np.arange(200) // 100, test=0)
    problem = ff.Learning(data, stream=ff.Stream(slots=3, period=100, order="file", selector=ff.ODE()))
    stored = [ff.run(problem, ff.FedAvg(step_size=0.01), r).summary["stored_by_class"]["2"] for r in (90, 100)]
    assert stored == [0, 2]
