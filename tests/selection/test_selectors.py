from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats
from support import blobs, cli_json, sha, shared, softmax_gradient

import frugalfed as ff
from frugalfed.config.registry import SELECTORS
from frugalfed.selection.feed import Feed
from frugalfed.storage.folder import RunFolder

LIVE = [name for name, selector in SELECTORS.items() if not selector.needs.simulation]
RNG = np.random.default_rng(0)
FEATURES, LABELS = RNG.normal(size=(80, 4)).astype(np.float32), RNG.integers(3, size=80)
MODEL, ESTIMATE = RNG.normal(size=(2, 15)).astype(np.float32)
GRADIENTS = np.array([softmax_gradient(MODEL, FEATURES[[i]], LABELS[[i]], 3) for i in range(80)])
LOSSES = -np.log1p(GRADIENTS[np.arange(80), 12 + LABELS])
NORMS = np.linalg.norm(GRADIENTS, axis=1)


def filled(selector, download=None, **options):
    buffer = ff.Buffer(selector, slots=6, features=4, classes=3, model=ff.Linear(), **options)
    buffer.take_part(0, MODEL, download)
    for row, label in zip(FEATURES, LABELS, strict=True):
        buffer.offer(row, label)
    return buffer


def kept(buffer):
    return [FEATURES.tolist().index(row) for row in buffer.samples()[0].tolist()]


def best(scores, count=6):
    return sorted(np.argsort(-scores)[:count].tolist())


def without_outliers(scores, share):
    windows = [scores[max(0, i - 49) : i + 1] for i in range(80)]
    return np.where([np.mean(window < window[-1]) >= 1 - share for window in windows], -np.inf, scores)


@pytest.mark.parametrize("chunk", [1, 16])
@pytest.mark.parametrize(
    ("selector", "scores"),
    [
        (ff.FIFO(), np.arange(80)),
        (ff.HighLoss(), LOSSES),
        (ff.GradientNorm(), NORMS),
        (ff.FedBalancer(), without_outliers(LOSSES, 0.1)),
        (ff.SLD(), without_outliers(NORMS, 0.5)),
        (ff.ODE(coordinate=False), GRADIENTS @ ESTIMATE),
        (ff.Fresh(noise=0, crowding=0), np.exp(-LOSSES) * -np.expm1(-LOSSES)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_selector_keeps_what_its_rule_says(selector, scores, chunk):
    assert kept(filled(selector, {"estimate": ESTIMATE}, chunk=chunk)) == best(scores)


def test_ode_keeps_a_queue_a_label_and_scores_again_on_download():
    plan = {"quota": np.array([4, 2, 0]), "label_weights": np.ones(3)}
    buffer, values = filled(ff.ODE(), plan | {"estimate": ESTIMATE}), GRADIENTS @ ESTIMATE
    assert kept(buffer) == sorted(
        i for y, n in ((0, 4), (1, 2)) for i in best(np.where(y == LABELS, values, -np.inf), n)
    )
    upload = buffer.take_part(1, MODEL, {"estimate": -ESTIMATE})
    np.testing.assert_allclose(buffer.state()["priorities"], -values[kept(buffer)], atol=1e-5)
    np.testing.assert_allclose(upload["estimate"], GRADIENTS.mean(axis=0), atol=1e-6)
    assert "estimate" not in buffer.take_part(2, MODEL)


def test_ode_without_an_estimate_keeps_the_newest():
    assert kept(filled(ff.ODE(coordinate=False))) == list(range(74, 80))


def test_the_ablation_estimates_from_stored_samples_only():
    buffer = filled(ff.ODE(local_estimate="stored"))
    np.testing.assert_allclose(buffer.take_part(1, MODEL)["estimate"], GRADIENTS[kept(buffer)].mean(axis=0), atol=1e-6)


@pytest.mark.parametrize(("form", "expected"), [("round", 5), ("printed", (1 * 2 + 3 * 5) / 4)])
def test_both_global_estimates(form, expected):
    selector, state = ff.ODE(estimate=form, coordinate=False), {}
    for uploads in ({0: (1.0, 2), 1: (3.0, 10)}, {1: (3.0, 5)}):
        sent = {c: {"rate": rate, "estimate": np.float32([value])} for c, (rate, value) in uploads.items()}
        state = selector.collect(state, sent, 2)
    assert selector.broadcast(state, 0)["estimate"] == pytest.approx(expected)


def test_exact_keeps_the_best_under_the_true_gradient():
    stream = ff.Stream(slots=6, period=1, order="file", selector=ff.ODE(exact=True, coordinate=False))
    problem = ff.Learning(ff.read_table(FEATURES, LABELS, clients=1, test=0), stream=stream)
    feed = Feed(problem, stream, 0)
    feed.begin_round(0, {"x": MODEL})
    feed.settle(True)
    each = np.array([softmax_gradient(MODEL, problem.data.features[[i]], LABELS[[i]], 3) for i in range(80)])
    chosen = best(each @ each.mean(axis=0))
    assert feed.states[0]["handles"].tolist() == chosen
    gap = np.linalg.norm(each[chosen].mean(axis=0) - each.mean(axis=0))
    assert feed.divergence({"x": MODEL}, 1)["gradient_divergence"] == pytest.approx(gap, rel=1e-4)


def test_a_reservoir_is_uniform():
    counts = np.bincount([i for seed in range(150) for i in kept(filled(ff.Reservoir(), seed=seed))], minlength=80)
    assert stats.chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize("name", LIVE)
@pytest.mark.parametrize("chunk", [None, 1, 5])
def test_a_live_device_keeps_what_the_simulator_does_within_its_limit(name, chunk, tmp_path):
    data, selector, turns = blobs(200, clients=1), SELECTORS[name], []
    stream = ff.Stream(slots=4, period=7, selector=selector, chunk=chunk)

    @dataclass(frozen=True)
    class EveryThirdRound(ff.FedAvg):
        def round(self, state, server):
            turns.append(state["x"])
            return state if server.round % 3 else super().round(state, server)

    ff.run(ff.Learning(data, ff.MLP(), stream=stream), EveryThirdRound(step_size=0.1), 10, out=tmp_path)
    simulated = RunFolder(tmp_path).last_checkpoint()["clients"]["stores"]["0"]

    def new_buffer():
        return ff.Buffer(selector, slots=4, features=4, classes=3, model=ff.MLP(), chunk=chunk)

    buffer, server, count = new_buffer(), {}, data.train_rows
    arrivals = np.concatenate([stream.one_pass(data, 0, 0, number) for number in range(2)])
    for round in range(10):
        for row in arrivals[stream.arrived(count, round) : stream.arrived(count, round + 1)]:
            buffer.offer(data.features[row], data.labels[row])
            assert len(buffer) < 4 + (chunk or (1 if name == "fresh" else 16))
        if round % 3 == 0 and (upload := buffer.take_part(round, turns[round], selector.broadcast(server, 0))):
            server = selector.collect(server, {0: upload}, 1)
        # The device restarts after every round.
        saved, buffer = buffer.state(), new_buffer()
        buffer.restore(saved)
    np.testing.assert_array_equal(buffer.samples()[0], data.features[simulated["handles"]])
    np.testing.assert_allclose(buffer.state()["priorities"], simulated["priorities"], atol=1e-6)


def test_a_simulated_client_never_holds_more_or_sees_a_dropped_row_again():
    seen, trained_on = [], []

    class Spy(ff.Selector):
        def priorities(self, store, arrivals):
            assert len(arrivals.features) <= 3 and len(store.samples().features) <= 4
            seen.extend(arrivals.numbers)
            return -np.abs(arrivals.features[:, 0])

    @dataclass(frozen=True)
    class Peeking(ff.FedAvg):
        def reply(self, state, request, client):
            trained_on.append(client.draw(0, 1000)[0][:, 0])
            return super().reply(state, request, client)

    data = blobs(100, clients=1, test=0)
    stream = ff.Stream(slots=4, period=10, order="file", selector=Spy(), chunk=3)
    summary = ff.run(ff.Learning(data, stream=stream), Peeking(step_size=0.1), 10).summary
    assert seen == list(range(100))
    assert summary["max_stored_samples"] == 4
    for round, held in enumerate(trained_on):
        so_far = data.features[: 10 * (round + 1), 0]
        assert held.tolist() == so_far[best(-np.abs(so_far), 4)].tolist()


@pytest.mark.parametrize("name", SELECTORS)
@pytest.mark.parametrize(("method", "task"), [(ff.FedRZO(participation=0.5), "classify"), (ff.FedAvg(), "regress")])
def test_every_selector_learns_and_keeps_its_bits_on_two_threads(name, method, task):
    problem = ff.Learning(blobs(clients=4, task=task), stream=ff.Stream(slots=6, period=40, selector=SELECTORS[name]))
    one, two = (ff.run(problem, method, 40, threads=threads) for threads in (1, 2))
    assert sha(one) == sha(two)
    assert one.history[-1]["loss"] < one.history[0]["loss"]
    assert one.summary["selector"] == name


def test_the_default_needs_no_backward_pass_and_no_extra_upload(monkeypatch):
    monkeypatch.delattr("frugalfed.models.dense.DenseNetwork._backward")
    method = ff.FedRZO(step_size=1e-3)
    streamed = ff.run(ff.Learning(blobs(), ff.MLP(), stream=ff.Stream(period=5)), method, 10).summary
    assert streamed["selector"] == "fresh"
    assert streamed["bytes_up"] == ff.run(ff.Learning(blobs(), ff.MLP()), method, 10).summary["bytes_up"]


@pytest.mark.slow
def test_on_activity_ode_is_eight_points_over_fifo():
    data = ["train", shared("activity/train.csv.gz"), "--test", shared("activity/test.csv.gz")]
    options = "--label activity --client user --time window --model mlp:32 --method fedavg --local-steps 5"
    options += " --participation 0.2 --buffer 5 --period 50 --rounds 600"
    ode, fifo = (
        np.mean([cli_json(*data, *options.split(), "--selector", name, "--seed", s)["accuracy"] for s in range(3)])
        for name in ("ode", "fifo")
    )
    assert ode > fifo + 0.08
