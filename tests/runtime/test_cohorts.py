"""A cohort served in one call gives what its clients give one by one."""

import numpy as np
import pytest
from support import blobs, sha

import frugalfed as ff
from frugalfed.core.threads import DaemonPool
from frugalfed.kernels.crew import Crew
from frugalfed.kernels.means import weighted_mean
from frugalfed.problems import learning
from frugalfed.runtime.clients import Clients
from frugalfed.runtime.short_cut import Cohorts

SAME = (
    "model_sha256",
    "bytes_up",
    "bytes_down",
    "exchanges",
    "function_calls",
    "gradient_calls",
    "warnings",
    "stopped_by",
)


def both_ways(monkeypatch, problem, method, **options):
    together = [ff.run(problem, method, threads=threads, **options) for threads in (1, 3)]
    monkeypatch.setattr(Cohorts, "of", lambda *_: None)
    apart = ff.run(problem, method, **options)
    for result in together:
        assert [result.summary[key] for key in SAME] == [apart.summary[key] for key in SAME]
        assert [own["loss"] for own in result.history] == [own["loss"] for own in apart.history]
    return apart


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (ff.FedRZO(participation=0.5, batch_size=1, local_steps=200), {"rounds": 6}),
        (ff.FedRZO(directions=3, difference="central", direction="signs"), {"max_calls": 3000}),
        (ff.FedRZO(output="random"), {"rounds": 6, "diagnostics": True}),
        (ff.FedRZO(directions=3, direction="rank-one"), {"rounds": 6}),
        (ff.FedRZOScalar(participation=0.4), {"rounds": 20}),
        (ff.FedRZOScalar(direction="signs"), {"max_calls": 20_000}),
        (ff.FedAvg(), {"rounds": 12}),
        (ff.FedProx(participation=0.5), {"rounds": 6, "aggregator": ff.Robust()}),
        (ff.FedMSPP(), {"rounds": 6}),
    ],
)
@pytest.mark.filterwarnings("ignore:Set aside")
def test_the_same_bits_and_counts(method, options, monkeypatch):
    problem = ff.Learning(blobs(300, clients=7, partition="dirichlet:0.5"), ff.ReLUNetwork(neurons=2))
    both_ways(monkeypatch, problem, method, **options)


@pytest.mark.filterwarnings("ignore:The reply of client")
def test_a_client_with_nan_is_left_out_and_named(monkeypatch):
    data = blobs(clients=4)
    data.features[data.rows[2]] = np.nan
    monkeypatch.setattr(ff.Learning, "sums", lambda *_, **__: {"loss": np.ones(2)})
    assert (
        "client '2'"
        in both_ways(monkeypatch, ff.Learning(data), ff.FedAvg(step_size=0.1), rounds=3).summary["warnings"][0]
    )


def test_no_python_runs_for_one_client(monkeypatch):
    problem, method = ff.Learning(blobs()), ff.FedAvg(step_size=0.1)
    wanted = sha(ff.run(problem, type("Own", (ff.FedAvg,), {})(step_size=0.1), 3))
    monkeypatch.delattr(Clients, "serve")
    assert sha(ff.run(problem, method, 3)) == wanted


def test_a_mean_shared_between_threads():
    rng = np.random.default_rng(0)
    with DaemonPool(3) as pool:
        crew = Crew(pool, 3)
        for columns in rng.integers(20_000, 40_000, 30):
            rows, shares = rng.normal(size=(7, columns)).astype(np.float32), rng.dirichlet(np.ones(7))
            np.testing.assert_allclose(found := weighted_mean(rows, shares, crew), shares @ rows, atol=2e-7)
            assert np.array_equal(found, weighted_mean(rows, shares))


@pytest.mark.parametrize("model", [ff.Linear(l2=0.1), ff.MLP(hidden=[9, 5]), ff.ReLUNetwork(neurons=3)], ids=repr)
def test_a_compiled_evaluation_gives_numpy_s_figures_on_any_threads(model, monkeypatch):
    problem = ff.Learning(blobs(700), model)
    method = ff.FedAvg(step_size=0.05)
    wanted = ff.run(problem, method, 4).history
    monkeypatch.setattr(learning, "_LARGE", 0)
    monkeypatch.delattr(ff.Learning, "sums")
    curves = [
        [(record["loss"], record["accuracy"]) for record in history]
        for history in (wanted, *(ff.run(problem, method, 4, threads=threads).history for threads in (1, 3)))
    ]
    np.testing.assert_allclose(curves[1], curves[0], rtol=1e-5)
    assert curves[1] == curves[2]
