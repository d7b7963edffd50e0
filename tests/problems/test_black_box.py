import numpy as np
import pytest
from support import sha

import frugalfed as ff


def bowl(x, rng):
    return float(np.sum((x - 1) ** 2))


class Counted:
    def __init__(self, function=bowl):
        self.function, self.points = function, []

    def __call__(self, x, rng):
        self.points.append(x.copy())
        return self.function(x, rng)


@pytest.mark.slow
def test_no_call_is_outside_the_bounds():
    objective = Counted()
    result = ff.run(ff.BlackBox([objective] * 2, [0.1, 0.1], bounds=(0.1, [0.7, 3])), rounds=100, diagnostics=True)
    points = np.array(objective.points)
    assert (points >= 0.1).all() and (points <= [0.7, 3]).all()
    np.testing.assert_allclose(result.x, [0.7, 1], atol=0.02)


@pytest.mark.parametrize("factor", [1e-6, 1, 1e6])
@pytest.mark.parametrize("units", ["bounds", "scale"])
def test_the_units_of_parameters_and_objective_do_not_matter(factor, units):
    size = np.array([1e-4, 1e3])
    given = {"bounds": (0, size)} if units == "bounds" else {"scale": size}
    problem = ff.BlackBox([lambda x, rng: factor * np.sum((x / size - [0.3, 0.7]) ** 2)] * 2, 0.9 * size, **given)
    np.testing.assert_allclose(ff.run(problem, max_calls=4000).x / size, [0.3, 0.7], atol=0.005)


def test_a_scale_does_not_bend_a_constrained_answer():
    problem = ff.BlackBox([bowl], [0, 0], [ff.HalfSpace([1, 1], 1)], scale=[1, 3])
    np.testing.assert_allclose(ff.run(problem, rounds=1000).x, [0.5, 0.5], atol=0.03)


@pytest.mark.filterwarnings("ignore:max_calls ran out")
@pytest.mark.parametrize("budget", [1, 50, 200, 777, 2000])
@pytest.mark.parametrize("diagnostics", [False, True])
def test_a_budget_of_calls_covers_everything(budget, diagnostics):
    objective = Counted()
    summary = ff.run(ff.BlackBox([objective] * 3, np.zeros(4)), max_calls=budget, diagnostics=diagnostics).summary
    assert budget - 100 < len(objective.points) == summary["function_calls"] <= budget
    assert (summary["status"], summary["stopped_by"]) == ("finished", "max_calls")


def test_a_budget_of_seconds_stops_between_calls(monkeypatch):
    objective = Counted()
    monkeypatch.setattr("frugalfed.runtime.budget.working_time", lambda: len(objective.points))
    monkeypatch.setattr("frugalfed.runtime.loop.working_time", lambda: len(objective.points))
    result = ff.run(ff.BlackBox([objective], [0.0], [ff.Box(2, 3)]), max_seconds=205)
    assert (len(objective.points), result.summary["stopped_by"]) == (205, "max_seconds")
    assert result.summary["constraint_violation"] == 0


def test_the_loss_curve_costs_no_call():
    objective = Counted()
    result = ff.run(ff.BlackBox([objective], [0.0]), ff.FedRZO(step_size=0.1, local_steps=3), rounds=4)
    assert len(objective.points) == 24
    assert [record["loss"] for record in result.history] == [bowl(point, None) for point in objective.points[::6]]


@pytest.mark.parametrize("how", ["nan", "raise"])
def test_one_failure_in_twenty_loses_only_its_difference(how):
    def flaky(x, rng):
        if len(objective.points) % 20:
            return 3 * x[0]
        if how == "nan":
            return np.nan
        raise ff.EvaluationFailed

    objective = Counted(flaky)
    result = ff.run(ff.BlackBox([objective], [0.0]), ff.FedRZO(step_size=0.01), rounds=10)
    assert result.summary["failed_calls"] == 10
    assert result.x[0] == pytest.approx(-0.03 * 90)


def test_a_long_row_of_failures_stops_the_run():
    with pytest.raises(ff.RunFailed, match="Client 'b' failed its last 100 calls"):
        ff.run(ff.BlackBox({"a": bowl, "b": lambda x, rng: np.nan}, [0.0]))


@pytest.mark.parametrize(("fault", "cause"), [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: None, "returned None")])
def test_an_error_names_client_round_and_cause_and_loses_nothing(fault, cause, tmp_path):
    objective = Counted(lambda x, rng: fault() if len(objective.points) > 45 else bowl(x, rng))
    method, sound = ff.FedRZO(step_size=0.01), ff.BlackBox([bowl, bowl], [0.0])
    with pytest.raises(ff.RunFailed, match=f"Client '1' failed in round 3.*{cause}") as raised:
        ff.run(ff.BlackBox([bowl, objective], [0.0]), method, rounds=6, out=tmp_path)
    assert sha(raised.value.result) == sha(ff.run(sound, method, rounds=2))
    assert sha(ff.resume(tmp_path, problem=sound)) == sha(ff.run(sound, method, rounds=6))


def test_an_objective_may_write_into_its_argument():
    def vandal(x, rng):
        value = bowl(x, rng)
        x[:] = 99
        return value

    assert sha(ff.run(ff.BlackBox([vandal], [0, 0]), rounds=9)) == sha(ff.run(ff.BlackBox([bowl], [0, 0]), rounds=9))


def test_both_points_of_a_difference_get_equal_generators():
    draws = []

    def noisy(x, rng):
        draws.append((rng.normal(), rng.integers(2**32, dtype=np.uint32), rng.spawn(1)[0].random()))
        return x[0]

    ff.run(ff.BlackBox([noisy] * 2, [0.0]), ff.FedRZO(step_size=0.1), rounds=3, threads=1)
    assert draws[::2] == draws[1::2]
    assert len(set(draws)) == 60


def test_a_set_that_only_one_client_holds_does_not_stall_the_automatic_step():
    problem = ff.BlackBox([bowl, bowl], [0, 0], [ff.HalfSpace([1, 1], 1), None], scale=[1, 3])
    np.testing.assert_allclose(ff.run(problem, rounds=500).x, [0.5, 0.5], atol=0.03)


def test_bounds_far_too_wide_for_the_radius_are_warned_of():
    with pytest.warns(ff.RunWarning, match="bounds' widths"):
        ff.run(ff.BlackBox([bowl], [0, 0], bounds=(-1e6, 1e6)))


@pytest.mark.parametrize(("projection", "cause"), [(lambda x: None, "not None"), (lambda x: 1 / 0, "ZeroDivision")])
def test_a_faulty_projection_names_its_client(projection, cause):
    with pytest.raises(ff.RunFailed, match=f"client 1.*{cause}"):
        ff.run(ff.BlackBox([bowl, bowl], [0, 0], [None, projection]))


def test_a_changed_set_is_not_resumed(tmp_path):
    ff.run(ff.BlackBox([bowl], [0], [ff.Box(0, 1)]), rounds=1, out=tmp_path)
    with pytest.raises(ff.Error, match="a set has changed"):
        ff.resume(tmp_path, 2, problem=ff.BlackBox([bowl], [0], [ff.Box(3, 4)]))


def test_a_default_that_the_generator_would_replace_is_warned_of():
    with pytest.warns(ff.RunWarning, match="keyword-only"):
        ff.BlackBox([lambda x, heavy=False: x[0]], [0.0])
