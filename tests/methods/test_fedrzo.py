import numpy as np
import pytest
from support import blobs, client_of

import frugalfed as ff
from frugalfed.methods.local import Estimator


@pytest.mark.parametrize("central", [False, True])
@pytest.mark.slow
def test_the_estimators_mean_is_the_smoothed_gradient(central):
    # In the unit ball of three dimensions, smoothing |t| gives the slope (3t − t³)/2.
    client, x = client_of(ff.BlackBox([lambda x, rng: np.abs(x).sum()], np.zeros(3))), np.array([0.1, -0.5, 2.0])
    estimate = Estimator(1.0, 40_000, False, central)(client, x, 0)[0]
    t = np.clip(x, -1, 1)
    np.testing.assert_allclose(estimate, (3 * t - t**3) / 2, atol=0.03)


@pytest.mark.parametrize("direction", ["sphere", "signs"])
@pytest.mark.parametrize(
    ("difference", "directions", "calls"), [("forward", 1, 2), ("forward", 4, 5), ("central", 3, 6)]
)
def test_every_estimator_finds_a_slope_of_three_with_exact_calls(direction, difference, directions, calls):
    method = ff.FedRZO(step_size=1, local_steps=1, direction=direction, difference=difference, directions=directions)
    result = ff.run(ff.BlackBox([lambda x, rng: 3 * x[0]], [0.0]), method, rounds=1)
    assert result.x[0] == pytest.approx(-3)
    assert result.summary["function_calls"] == calls


def test_rounds_follow_the_papers_rule():
    slopes, box = [np.array([1.0, -2.0]), np.array([0.5, 3.0])], ff.Box(0.2, 1)
    problem = ff.BlackBox([lambda x, rng, a=a: abs(a @ x) for a in slopes], [0.1, 0.4], [box, None])
    x, step, radius = problem.x0, 0.004, 0.01
    for round, steps in enumerate((1, 3, 3)):
        ends = []
        for index, a in enumerate(slopes):
            own = x
            for number in range(steps):
                v = client_of(problem, index, round).direction(x, number, radius)
                g = 2 / radius**2 * (abs(a @ (own + v)) - abs(a @ own)) * v
                own = own - step * (g + (index == 0) * (own - np.clip(own, 0.2, 1)) / radius)
            ends.append(own)
        x = np.mean(ends, axis=0)
    result = ff.run(problem, ff.FedRZO(step_size=step, local_steps=[1, 3], feasible=False), 3, diagnostics=True)
    np.testing.assert_allclose(result.x, x, rtol=1e-10)
    assert result.history[-1]["consensus_error"] == pytest.approx(np.sum((ends[0] - x) ** 2))
    assert result.summary["constraint_violation"] == pytest.approx(np.linalg.norm(x - np.clip(x, 0.2, 1)))


@pytest.mark.slow
def test_the_l1_median_to_one_percent_and_feasible():
    centres = np.random.default_rng(3).normal(0, 2, (5, 10))
    boxes = [ff.Box(-1 - 0.1 * i, 1.4 - 0.1 * i) for i in range(5)]
    problem = ff.BlackBox([lambda x, rng, c=c: np.abs(x - c).sum() for c in centres], np.zeros(10), boxes)
    result, answer = ff.run(problem, ff.FedRZO(), rounds=1000), np.clip(np.median(centres, axis=0), -1, 1)
    assert np.linalg.norm(result.x - answer) < 0.01 * np.linalg.norm(answer)
    assert np.abs(result.x).max() <= 1 + 1e-6


@pytest.mark.parametrize("step", ["auto", 0.005])
@pytest.mark.parametrize("others", [0, 3])
def test_a_bound_that_binds_is_met(step, others):
    problem = ff.BlackBox([lambda x, rng: (x[0] - 2) ** 2] * (1 + others), [0.0], [ff.Box(5)] + [None] * others)
    assert ff.run(problem, ff.FedRZO(step_size=step)).x[0] == pytest.approx(5, abs=1e-9)


def test_sets_that_barely_meet_are_reached():
    sets = [ff.Ball([0, 0, 0], 1), ff.Ball([1.999, 0, 0], 1), ff.HalfSpace([0, 1, 1], -0.01), None]
    result = ff.run(ff.BlackBox([lambda x, rng: x.sum()] * 4, [3, 3, 3], sets), ff.FedRZO(step_size=0), rounds=0)
    assert result.summary["constraint_violation"] < 1e-9
    assert result.summary["exchanges"] < 60


def test_sets_that_do_not_meet_are_reported():
    problem = ff.BlackBox([lambda x, rng: x[0] ** 2] * 2, [0.0], [ff.Box(0, 1), ff.Box(2, 3)])
    with pytest.warns(ff.RunWarning, match="do not meet"):
        assert ff.run(problem, rounds=5).summary["constraint_violation"] == pytest.approx(0.5)


def test_a_penalty_step_that_could_diverge_is_refused():
    with pytest.raises(ff.Error, match=r"at most 0\.01, a larger radius"):
        ff.run(ff.BlackBox([lambda x, rng: 0], [0.0], [ff.Box(0, 1)]), ff.FedRZO(step_size=0.03))


def test_stationarity_is_the_norm_of_the_penalised_gradient():
    problem = ff.BlackBox([lambda x, rng: 3 * x[0], lambda x, rng: x[0]], [1.01], [ff.Box(0, 1), None])
    result = ff.run(problem, ff.FedRZO(step_size=0), rounds=1, diagnostics=True)
    assert result.summary["stationarity"] == pytest.approx((3 + 1 + 1) / 2)


@pytest.mark.slow
def test_the_random_output_is_uniform_over_all_steps():
    problem = ff.BlackBox([lambda x, rng: -x[0]], [0.0])
    method = ff.FedRZO(step_size=1, local_steps=lambda round: round + 1, output="random")
    drawn = [round(ff.run(problem, method, 3, seed=seed).x[0]) for seed in range(240)]
    assert set(drawn) == set(range(6))
    assert np.bincount(drawn).min() > 22


@pytest.mark.parametrize(
    "problem",
    [lambda: ff.BlackBox([lambda x, rng: 1.0], [0.0]), lambda: ff.Learning(blobs(), ff.MLP())],
    ids=["flat", "radius too small"],
)
def test_zero_differences_are_warned_of(problem):
    with pytest.warns(ff.RunWarning, match="Every difference in round 1 was zero"):
        ff.run(problem(), ff.FedRZO(step_size=1e-3, radius=1e-14), rounds=2)


def test_theory_settings():
    assert ff.theory_settings(4, 4**3 * 625) == (0.01, 5, 8000)
    assert ff.theory_settings(100, 400) == (0.5, 1, 400)
