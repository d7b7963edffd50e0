"""Learning between turns, the served average, weights by rates, and scoring arrivals."""

from dataclasses import replace

import numpy as np
import pytest
from fleets import served
from support import blobs, sha, softmax_gradient

import frugalfed as ff
from frugalfed.runtime.served_average import averaged

METHOD = ff.FedAvg(step_size=0.1, local_steps=2)


def test_a_head_start_is_steps_on_batches_of_arrivals_mixed_with_the_store():
    data, model = blobs(clients=1, test=0), np.linspace(-1, 1, 15, dtype=np.float32)
    buffer = ff.Buffer(ff.Rehearsal(batch=4), slots=1, features=4, classes=3, model=ff.Linear())
    assert buffer.head_start(0.5) is None
    buffer.take_part(0, model)
    own = model.astype(float)
    for rows in (range(4), range(4, 8), range(8, 10)):
        for row in rows:
            buffer.offer(data.features[row], data.labels[row])
        arrivals = len(rows) / 4 * softmax_gradient(own, data.features[rows], data.labels[rows], 3)
        own = own - 0.5 * (0.8 * arrivals + 0.2 * softmax_gradient(own, *buffer.samples()[:2], 3))
        assert len(buffer) == 1
    assert buffer.head_start(0.5) == pytest.approx(own - model, abs=1e-5)


def test_it_beats_its_own_store_alone_and_takes_no_gradient_under_a_method_without(digits, monkeypatch):
    def loss(selector, method=METHOD):
        stream = ff.Stream(slots=2, period=5, selector=selector, average=1)
        return ff.run(ff.Learning(digits, stream=stream), replace(method, step_size=0.003), 20).summary["loss"]

    class StoreAlone(ff.Rehearsal):
        def head_start(self, store, step):
            return None

    assert loss(ff.Rehearsal()) < 0.92 * loss(StoreAlone())
    monkeypatch.delattr("frugalfed.models.dense.DenseNetwork.gradient")
    assert loss(ff.Rehearsal(), ff.FedRZOScalar()) == loss(StoreAlone(), ff.FedRZOScalar())


def test_the_served_model_is_the_running_average_of_those_that_train():
    def model(rounds, average):
        stream = ff.Stream(slots=4, period=5, selector=ff.FIFO(), average=average)
        return ff.run(ff.Learning(blobs(), stream=stream), METHOD, rounds).x

    wanted = model(1, 1)
    for age in range(1, 8):
        wanted = wanted + (model(age + 1, 1) - wanted) / min(3, 1 + age / 5)
    assert model(8, 3) == pytest.approx(wanted, abs=1e-6)


def test_the_average_calms_noise_and_lets_go_after_a_change():
    rng, state, errors = np.random.default_rng(0), {}, []
    for round in range(320):
        truth = 3.0 * (round >= 300)
        state = averaged(state, rng.normal(truth, 1, 200), 30)
        errors.append(np.sqrt(np.mean((state["x"] - truth) ** 2)))
    assert max(errors[200:300]) < 0.2 and max(errors[314:]) < 0.6


def test_a_few_wild_models_do_not_shorten_the_average():
    rng, state, errors = np.random.default_rng(0), {}, []
    for round in range(320):
        state = averaged(state, rng.normal(0, 6 if round in (300, 301, 302) else 1, 200), 30)
        errors.append(np.sqrt(np.mean(state["x"] ** 2)))
    assert max(errors[300:]) < 0.5


@pytest.mark.parametrize("method", [METHOD, ff.FedRZOScalar(step_size=0.01)])
def test_a_fleet_serves_the_simulators_average(broker, sites, method):
    stream = ff.Stream(slots=4, period=3, selector=ff.Rehearsal(batch=4))
    fleet = served(broker, sites, ff.RemoteLearning(label="ill", stream=stream), method, 8, joining={"min_count": 1})
    local = ff.run(ff.Learning(ff.read_table(sites["a"].parent, "ill"), stream=stream), method, 8)
    assert sha(fleet) == sha(local) and fleet.summary["loss"] == pytest.approx(local.summary["loss"])


def test_arrivals_are_scored_by_the_model_that_has_not_yet_seen_them():
    data = blobs(90, test=0)
    problem = ff.Learning(
        data, stream=ff.Stream(slots=3, period=10, order="file", selector=ff.FIFO(), prequential=True)
    )
    method = ff.FedAvg(step_size=3.0)
    for round, record in enumerate(ff.run(problem, method, 4).history):
        x, rows = (
            ff.run(problem, method, round).x,
            np.concatenate([np.sort(own)[3 * round : 3 * round + 3] for own in data.rows]),
        )
        answers = (data.features[rows] @ x[:-3].reshape(3, -1).T + x[-3:]).argmax(axis=1)
        assert record["arrival_accuracy"] == np.mean(answers == data.labels[rows])


def test_the_papers_weights_are_warned_of_where_weights_by_rates_keep_up_with_fifo():
    data = ff.load_dataset("synthetic", clients=30, rows=20_000)

    def summary(selector):
        stream = ff.Stream(slots=10, period=50, selector=selector, chunk=64)
        return ff.run(
            ff.Learning(data, stream=stream), ff.FedAvg(step_size=0.003, local_steps=5, participation=0.3), 60
        ).summary

    with pytest.warns(ff.RunWarning, match="Use ode-rates"):
        paper = summary(ff.ODE())
    by_rates = summary(ff.ODE(weighting="rates"))
    assert (
        paper["accuracy"] + 0.05 < by_rates["accuracy"] > summary(ff.FIFO())["accuracy"] - 0.03
        and not by_rates["warnings"]
    )


@pytest.mark.parametrize(
    ("method", "name"),
    [(METHOD, "rehearsal"), (ff.FedProx(step_size=0.1), "rehearsal"), ("auto", "rehearsal"), (ff.FedRZO(), "fresh")],
)
def test_the_default_selector_follows_the_method_in_a_simulation_and_a_fleet(broker, sites, method, name):
    stream = ff.Stream(slots=4, period=3)
    fleet = served(broker, sites, ff.RemoteLearning(label="ill", stream=stream), method, 3, joining={"min_count": 1})
    local = ff.run(ff.Learning(ff.read_table(sites["a"].parent, "ill"), stream=stream), method, 3)
    assert fleet.summary["selector"] == local.summary["selector"] == name and sha(fleet) == sha(local)


@pytest.mark.parametrize("began_with", [None, ff.Fresh()])
def test_a_run_goes_on_with_the_default_that_it_began_with(tmp_path, began_with):
    def problem(selector=None):
        return ff.Learning(blobs(), stream=ff.Stream(slots=4, period=5, selector=selector))

    ff.run(problem(began_with), METHOD, 3, out=tmp_path)
    assert sha(ff.resume(tmp_path, 6, problem=problem())) == sha(ff.run(problem(began_with), METHOD, 6))


def test_arrivals_leave_a_modules_running_statistics_alone():
    from torch import nn

    model = ff.TorchModel(nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 3)))
    problem = ff.Learning(blobs(), model, stream=ff.Stream(slots=4, period=2, selector=ff.Rehearsal()))
    first, second = (ff.run(problem, METHOD, 4, threads=threads) for threads in (1, 2))
    assert sha(first) == sha(second)
    assert ff.run(problem.but(stream=ff.Stream(slots=4, period=2)), METHOD, 4).summary["selector"] == "fresh"


def test_a_diverged_run_keeps_no_average_of_its_last_model():
    inputs = np.random.default_rng(0).normal(size=(300, 3))
    problem = ff.Learning(ff.read_table(inputs, inputs @ [1, 2, 3], clients=3), stream=ff.Stream(slots=5))
    with pytest.warns(ff.RunWarning, match="last sound model"):
        summary = ff.run(problem, ff.FedAvg(step_size=3.0), 40).summary
    assert summary["status"] == "diverged" and summary["loss"] < 100


def test_a_comparison_shows_defaults_that_differ():
    problem = ff.Learning(blobs(), stream=ff.Stream(slots=4, period=2))
    table = str(ff.compare(problem, {"a": METHOD, "b": ff.FedRZO(step_size=0.01)}, seeds=1, rounds=9))
    assert "rehearsal" in table and "fresh" in table
