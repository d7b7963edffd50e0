"""The selectors' compiled twins keep and learn what their definitions do, on any number of threads."""

import numpy as np
import pytest
from support import blobs, sha

import frugalfed as ff
from frugalfed.problems import learning
from frugalfed.runtime.short_cut import Cohorts
from frugalfed.runtime.stages.store import StoreStage
from frugalfed.selection.feed import Feed
from frugalfed.selection.store import SlotStore

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
SELECTORS = [ff.FIFO(), ff.Fresh(), ff.Rehearsal(batch=6), ff.ODE()]
COUNTS = ("bytes_up", "bytes_down", "exchanges", "function_calls", "gradient_calls", "stored_by_class")
FEDAVG = ff.FedAvg(step_size=0.05, local_steps=2, participation=0.3)


def problem_of(selector, model=None, task="classify", chunk=None):
    data = blobs(900, clients=9, partition="dirichlet:2" if task == "classify" else "iid", task=task)
    stream = ff.Stream(slots=4, period=9, selector=selector, chunk=chunk)
    return ff.Learning(data, model or ff.MLP(hidden=[9]), stream=stream)


def run(selector, method=FEDAVG, rounds=12, threads=1, out=None, **settings):
    return ff.run(problem_of(selector, **settings), method, rounds, threads=threads, out=out)


def counts(result):
    return [result.summary[name] for name in COUNTS]


@pytest.fixture
def large(monkeypatch):
    """All data counts as large, and no store can be offered anything but by a twin."""

    def from_now_on():
        monkeypatch.setattr(learning, "_LARGE", 0)
        monkeypatch.delattr(SlotStore, "offer")

    return from_now_on


@pytest.mark.parametrize("selector", SELECTORS, ids=lambda selector: selector.name)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model": ff.MLP(hidden=[7, 5], softplus=2.0, l2=0.05), "chunk": 5},
        {"model": ff.ReLUNetwork(neurons=4)},
        {"model": ff.Linear(), "task": "regress"},
        {"method": ff.FedRZO(step_size=0.002, participation=0.3, radius=0.1)},
    ],
    ids=["mlp", "deep", "parity", "regression", "no gradients"],
)
def test_a_twin_does_what_its_definition_does(selector, settings, large):
    wanted = run(selector, **settings)
    large()
    found = run(selector, **settings)
    np.testing.assert_allclose(found.x, wanted.x, atol=1e-4)
    assert counts(found) == counts(wanted)
    for name in ("loss", "accuracy", "rmse"):
        curves = [[record.get(name, 0) for record in result.history] for result in (found, wanted)]
        np.testing.assert_allclose(*curves, rtol=1e-3)


@pytest.mark.parametrize("selector", SELECTORS, ids=lambda selector: selector.name)
@pytest.mark.parametrize("method", [ff.FedAvg(participation=0.3), ff.FedRZOScalar(participation=0.3)], ids=type)
@pytest.mark.slow
def test_the_same_bits_on_threads_one_by_one_and_after_a_restart(selector, method, large, monkeypatch, tmp_path):
    large()
    alone = run(selector, method, threads=1)
    others = [run(selector, method, threads=3)]
    run(selector, method, threads=2, rounds=5, out=tmp_path / "run")
    others.append(ff.resume(tmp_path / "run", rounds=12, problem=problem_of(selector), threads=2))
    monkeypatch.setattr(Cohorts, "of", lambda *_: None)
    others.append(run(selector, method, threads=2))
    for result in others:
        assert (sha(result), counts(result)) == (sha(alone), counts(alone))


def test_work_done_ahead_is_for_the_clients_that_are_drawn(large, monkeypatch):
    large()
    take_over = Feed._take_over
    forecasts = []

    def noting(feed, ahead, clients):
        forecasts.append(set(ahead.stores) <= set(clients))
        take_over(feed, ahead, clients)

    monkeypatch.setattr(Feed, "_take_over", noting)
    run(ff.ODE(), threads=2, rounds=6)
    assert forecasts == [True] * 5


def test_a_wrong_forecast_changes_nothing(large, monkeypatch):
    large()
    wanted = sha(run(ff.Rehearsal(), threads=1))
    monkeypatch.setattr(StoreStage, "_likely_cohort", lambda stage, round: [0, 1, 2, round % 9])
    assert sha(run(ff.Rehearsal(), threads=2)) == wanted


def test_a_subclass_keeps_the_plain_path(monkeypatch):
    class Oldest(ff.FIFO):
        def priorities(self, store, arrivals):
            return -arrivals.numbers

    wanted = sha(run(Oldest()))
    monkeypatch.setattr(learning, "_LARGE", 0)
    assert sha(run(Oldest())) == wanted != sha(run(ff.FIFO()))
