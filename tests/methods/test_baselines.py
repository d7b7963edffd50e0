import numpy as np
import pytest
from support import client_of, softmax_gradient

import frugalfed as ff
from frugalfed.core.seeds import generator

STEP = 0.2


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=60)
    features = rng.normal(size=(60, 4)) + labels[:, None]
    return ff.Learning(ff.read_table(features, labels, np.repeat([0, 1, 2], [10, 20, 30]), test=0))


def gradient(problem, w, client, round, sample):
    return softmax_gradient(w, *client_of(problem, client, round, batch_size=4).draw(sample, 4)[:2], 3)


@pytest.mark.parametrize(("kind", "mu"), [(ff.FedAvg, 0), (ff.FedProx, 0.7), (ff.FedMSPP, 0.7)])
def test_rounds_worked_out(problem, kind, mu):
    w = np.zeros(15)
    for round in range(3):
        ends = np.tile(w, (3, 1))
        for client, step in np.ndindex(3, 4):
            g = gradient(problem, ends[client], client, round, 0 if kind is ff.FedMSPP else step)
            ends[client] -= STEP * 0.5 ** (round // 2) * (g + mu * (ends[client] - w))
        w = np.average(ends, axis=0, weights=[10, 20, 30])
    method = kind(step_size=STEP, local_steps=4, batch_size=4, decay=0.5, decay_every=2, **({"mu": mu} if mu else {}))
    result = ff.run(problem, method, rounds=3)
    np.testing.assert_allclose(result.x, w, atol=1e-5)
    assert (result.summary["gradient_calls"], result.summary["exchanges"]) == (36, 3)


def test_scaffnew_worked_out(problem):
    w, h, p = np.zeros(15), np.zeros((3, 15)), 0.25
    for round in range(5):
        ends = np.tile(w, (3, 1))
        for client, step in np.ndindex(3, generator(0, "steps", round, 0).geometric(p)):
            ends[client] -= STEP * (gradient(problem, ends[client], client, round, step) - h[client])
        w = ends.mean(axis=0)
        h += p / STEP * (w - ends)
    result = ff.run(problem.but(weighting="equal"), ff.Scaffnew(step_size=STEP, local_steps=4, batch_size=4), rounds=5)
    np.testing.assert_allclose(result.x, w, atol=1e-5)


def test_scaffnew_has_no_drift_where_fedavg_has(problem):
    regularised = problem.but(model=ff.Linear(l2=0.1))

    def slope(method):
        w = ff.run(regularised, method, rounds=200).x
        return np.linalg.norm(softmax_gradient(w, problem.data.features, problem.data.labels, 3) + 0.1 * w)

    assert slope(ff.Scaffnew(step_size=STEP)) < 1e-4 < 1e-2 < slope(ff.FedAvg(step_size=STEP))


@pytest.mark.parametrize(
    ("make", "method", "message"),
    [
        (lambda p: ff.BlackBox([sum], [0]), ff.FedAvg(), "needs gradients"),
        (lambda p: p, ff.Scaffnew(participation=0.5), "needs every client"),
        (lambda p: p, ff.FedRZOBilevel(), "needs a problem with a lower level"),
        (lambda p: ff.WorstClass(p.data), ff.FedRZO(), "cannot solve a problem with a lower level"),
        (lambda p: p, ff.FedAvg, "must be like"),
    ],
)
def test_what_cannot_go_together_is_refused(problem, make, method, message):
    with pytest.raises(ff.Error, match=message):
        ff.run(make(problem), method)
