import runpy
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from support import ROOT, blobs, client_of, sha

import frugalfed as ff
from frugalfed.core.seeds import generator
from frugalfed.methods.lower import accelerated_reply

RNG = np.random.default_rng(0)
MATRICES, TARGETS = np.eye(3) + 0.3 * RNG.normal(size=(4, 3, 3)), RNG.normal(1, 1, (4, 3))
SOLVERS = [ff.LocalSGD(), ff.FedAc(), ff.LFD()]


def quadratic(noise=0.1, sign=1, **options):
    upper = [lambda x, y, rng, t=t: np.sum((y - t) ** 2) / 2 for t in TARGETS]
    lower = [lambda x, y, rng, a=a: sign * (y - a @ x) + noise * rng.normal(size=3) for a in MATRICES]
    return ff.Bilevel(upper, lower, np.zeros(3), np.zeros(3), **options)


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: type(solver).__name__)
class TestEverySolver:
    @pytest.mark.slow
    def test_the_quadratic_problem(self, solver):
        result = ff.run(quadratic(), ff.FedRZOBilevel(lower=solver), rounds=400)
        assert np.linalg.norm(result.x - np.linalg.solve(MATRICES.mean(axis=0), TARGETS.mean(axis=0))) < 0.05
        assert np.linalg.norm(result.y - TARGETS.mean(axis=0)) < 0.05

    @pytest.mark.slow
    def test_a_known_saddle(self, solver):
        parts = list(zip(TARGETS, MATRICES, [0.5, 1, 1, 1.5], strict=True))
        values = [
            lambda x, y, rng, a=a, b=b, c=c: (x - a) @ (x - a) / 2 + x @ b @ y - c / 2 * y @ y for a, b, c in parts
        ]
        slopes = [lambda x, y, rng, b=b, c=c: b.T @ x - c * y + 0.1 * rng.normal(size=3) for _, b, c in parts]
        result = ff.run(ff.Minimax(values, slopes, np.zeros(3), np.zeros(3)), ff.FedRZOBilevel(lower=solver), 500)
        b = MATRICES.mean(axis=0)
        x = np.linalg.solve(np.eye(3) + b @ b.T, TARGETS.mean(axis=0))
        assert np.linalg.norm(result.x - x) < 0.05
        assert np.linalg.norm(result.y - b.T @ x) < 0.05

    def test_y_on_the_simplex(self, solver):
        # The clients pull to different corners; their mean's nearest point of the simplex is known.
        pulls = np.array([[3.0, -1.0, -1.0], [-1.4, 2.2, -1.0]])
        slopes = [lambda x, y, rng, pull=pull: pull - y for pull in pulls]
        problem = ff.Minimax([lambda x, y, rng: x[0] ** 2] * 2, slopes, [1.0], np.ones(3), y_set=ff.Simplex())
        np.testing.assert_allclose(ff.run(problem, ff.FedRZOBilevel(lower=solver), 3).y, [0.6, 0.4, 0], atol=0.02)


def test_a_round_follows_the_papers_rule():
    # One step of 1 solves this lower level exactly.
    method = ff.FedRZOBilevel(step_size=0.01, local_steps=3, lower=ff.LocalSGD(step_size=1.0), lower_iterations=1)
    v = generator(0, "direction", 0, 0).standard_normal(3)
    v *= 0.01 / np.linalg.norm(v)
    differences = np.sum((MATRICES.mean(axis=0) @ v - TARGETS) ** 2 - TARGETS**2, axis=1) / 2
    np.testing.assert_allclose(ff.run(quadratic(0), method, 1).x, -3 * 0.01 * 3 / 0.01**2 * differences.mean() * v)


def test_fedac_steps_worked_out():
    rate, mu, x = 0.1, 0.5, np.ones(3)
    c = max(np.sqrt(rate / (mu * 4)), rate)
    alpha, w, aggregate = 1 / (c * mu), np.zeros(3), np.zeros(3)
    for _ in range(4):
        middle = w / (alpha + 1) + (1 - 1 / (alpha + 1)) * aggregate
        g = middle - MATRICES[0] @ x
        aggregate, w = middle - rate * g, (1 - 1 / alpha) * w + middle / alpha - c * g

    class OneClient:
        clients, problem = 1, quadratic(0)

        def ask(self, kind, work, expect, everyone):
            self.mean = accelerated_reply(client_of(self.problem).lower(x), work).get
            return self

    solver = ff.FedAc(step_size=rate, mu=mu)
    np.testing.assert_allclose(solver.solve(x, np.zeros(3), 4, None, OneClient()), aggregate)


@pytest.mark.parametrize("local_steps", [1, 7])
def test_a_round_makes_exactly_two_solves_from_one_start_on_common_samples(local_steps):
    solves = []

    @dataclass(frozen=True, kw_only=True)
    class Watched(ff.LFD):
        def solve(self, x, y, iterations, curvature, server, first=0):
            solves.append((server.round, x, y, first))
            return super().solve(x, y, iterations, curvature, server, first)

    ff.run(quadratic(), ff.FedRZOBilevel(step_size=0.01, local_steps=local_steps, lower=Watched()), rounds=5)
    # One more comes before the first round.
    assert [round for round, *_ in solves[1:]] == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]
    for (_, x, y, first), (_, moved, same_y, same_first) in zip(solves[1::2], solves[2::2], strict=True):
        assert np.linalg.norm(moved - x) == pytest.approx(0.01)
        assert y is same_y and first == same_first


@pytest.mark.parametrize(("solver", "each"), list(zip(SOLVERS, (4, 2, 5), strict=True)))
def test_lower_exchanges_and_gradients_are_counted(solver, each):
    history = ff.run(quadratic(), ff.FedRZOBilevel(step_size=0.001, lower=solver, lower_iterations=20), 3).history
    assert history[1]["exchanges"] - history[0]["exchanges"] == 2 * each + 1
    assert history[1]["gradient_calls"] - history[0]["gradient_calls"] == 2 * 20 * 4


def test_lower_effort_grows_by_the_papers_schedule():
    history = ff.run(quadratic(), ff.FedRZOBilevel(step_size=1e-4, lower_floor=1, lower_growth=8), 30).history
    assert history[26]["gradient_calls"] - history[25]["gradient_calls"] == 2 * 4 * (8 * 9 // 4)


def test_private_upper_sets_hold():
    result = ff.run(quadratic(constraints=[ff.Box(-0.1, 0.1), None, None, None]), rounds=30)
    assert np.abs(result.x).max() == pytest.approx(0.1, abs=1e-9)
    np.testing.assert_allclose(result.y, MATRICES.mean(axis=0) @ result.x, atol=0.05)


@pytest.mark.parametrize(
    ("problem", "method", "message"),
    [
        (quadratic(), ff.FedRZOBilevel(lower=ff.LocalSGD(step_size=5.0)), "lower level diverged.*smaller step_size"),
        (quadratic(sign=-1), ff.FedRZOBilevel(), "lower level has no upward curvature"),
        (quadratic(), ff.FedRZOBilevel(step_size=5.0), "the loss rose.*smaller step size"),
    ],
)
def test_divergence_says_which_level_failed(problem, method, message):
    with pytest.warns(ff.RunWarning, match=message):
        result = ff.run(problem, method)
    assert result.summary["status"] == "diverged"
    assert np.isfinite(result.x).all()


@pytest.mark.slow
def test_the_cournot_leader_is_within_two_percent():
    example = runpy.run_path(ROOT / "examples" / "cournot.py")
    s = 1.5 / 6.5
    assert ff.run(example["problem"], rounds=200).x[0] == pytest.approx(s * 10 / (2 * s + 1), rel=0.02)


@pytest.mark.parametrize("start", [1e-4, 10.0])
@pytest.mark.slow
def test_learned_regularisation_matches_a_line_search(start):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(600, 60))
    labels = features @ rng.normal(0, 0.25, 60) + rng.logistic(size=600) > 0
    problem = ff.TuneL2(ff.read_table(features, labels, clients=5, test=0), start=start)
    fit, held = np.concatenate(problem.data.rows), np.concatenate(problem.held)
    inputs, targets = np.column_stack([problem.data.features, np.ones(600)]), problem.data.labels

    def held_out_loss(l2):
        # Two softmax outputs under l2 are one logistic output under l2 / 2.
        model = LogisticRegression(C=2 / (l2 * len(fit)), fit_intercept=False, max_iter=1000).fit(
            inputs[fit], targets[fit]
        )
        return log_loss(targets[held], model.predict_proba(inputs[held]))

    best, summary = min(map(held_out_loss, np.logspace(-3, 1, 33))), ff.run(problem, rounds=150).summary
    assert held_out_loss(start) > 1.03 * best
    assert held_out_loss(summary["l2"]) < 1.01 * best
    assert summary["held_out_loss"] == pytest.approx(best, rel=0.01)


@pytest.mark.parametrize("own_directions", [False, True])
@pytest.mark.slow
def test_fair_training_raises_the_worst_class(own_directions):
    data = runpy.run_path(ROOT / "examples" / "fair_classification.py")["data"]
    plain = ff.run(ff.Learning(data), rounds=200).summary
    fair = ff.run(ff.WorstClass(data), ff.FedRZOBilevel(own_directions=own_directions), rounds=300)
    assert fair.summary["worst_class_accuracy"] > plain["worst_class_accuracy"] + 0.15
    assert fair.y.min() >= 0 and fair.y.sum() == pytest.approx(1)


@pytest.mark.parametrize("kind", [ff.TuneL2, ff.WorstClass])
@pytest.mark.slow
def test_ready_made_problems_take_streams_and_any_threads(kind):
    problem = kind(blobs(), stream=ff.Stream(slots=6, period=10, selector=ff.ODE()))
    one, two = (ff.run(problem, rounds=15, threads=threads) for threads in (1, 2))
    assert sha(one) == sha(two)
    assert one.summary["accuracy"] > 0.8


def test_a_failed_lower_gradient_loses_only_its_step():
    def flaky(x, y, rng):
        if rng.random() < 0.05:
            raise ff.EvaluationFailed
        return y - x

    result = ff.run(ff.Bilevel([lambda x, y, rng: (y[0] - 2) ** 2] * 2, [flaky] * 2, [0], [0]), rounds=100)
    assert result.summary["failed_calls"] > 0
    assert result.x == pytest.approx([2], abs=0.05)
