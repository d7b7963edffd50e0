"""A black box's run must not look like a success when it is none, and must keep to its limits."""

import signal
import sys

import numpy as np
import pytest
import scipy.optimize

import frugalfed as ff
from frugalfed.core.space import Space
from frugalfed.methods.search.evolution import Evolution
from frugalfed.methods.search.region import Region
from frugalfed.methods.search.trials import Trials

METHODS = [ff.FedBayes(), ff.FedSearch(), ff.FedRZO(step_size=0.01, local_steps=1)]


def bowl(x):
    return np.sum((x - 0.3) ** 2)


@pytest.mark.parametrize("method", METHODS[:2])
def test_an_answer_that_is_the_start_is_warned_of(method):
    with pytest.warns(ff.RunWarning, match="No better point than the start"):
        ff.minimize(lambda x: 1.0, [0, 0], max_calls=12, method=method)


def test_a_large_round_does_not_end_a_search_that_has_calls_left():
    assert ff.minimize(bowl, np.ones(15), max_calls=30, method=ff.FedSearch()).fun < 1e-6


def test_a_budget_that_cannot_be_spent_is_warned_of():
    with pytest.warns(ff.RunWarning) as warnings:
        result = ff.minimize(bowl, np.ones(30), max_calls=20, method=ff.FedSearch())
    assert result.nfev == 1 and any("95% of max_calls was not spent" in str(each.message) for each in warnings)


@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
@pytest.mark.parametrize("method", METHODS)
def test_a_site_that_stops_answering_is_named(method):
    calls = []
    sites = {"a": bowl, "b": lambda x: np.nan if calls.append(x) or len(calls) > 6 else bowl(x)}
    assert "Client 'b' failed its last" in ff.minimize(sites, [1, 1], max_calls=40, method=method).message


def test_a_late_jump_above_the_start_is_warned_of():
    calls = []
    with pytest.warns(ff.RunWarning, match="loss rose"):
        ff.minimize(lambda x: bowl(x) + 9 * (calls.append(x) or len(calls) > 56), [1, 1], rounds=30, method=METHODS[2])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 2}, {"call_timeout": 1e300}])
def test_an_objective_that_exits_is_an_error(method, options):
    with pytest.raises(ff.RunFailed, match=r"Client '1' failed in round 1.*sys.exit\(3\)"):
        ff.minimize([bowl, lambda x: sys.exit(3)], [0], method=method, **options)


@pytest.mark.parametrize("function", [lambda x: [1 - x[0], 3 - x[1]], lambda x: x - [1, 3], lambda x: x[0] - 1])
def test_an_inequality_is_not_taken_for_a_projection(function):
    with pytest.raises(ff.RunFailed, match=r"ff\.Evaluation"):
        ff.minimize(bowl, [0, 0], constraints=[function])


def test_a_cost_with_no_minimum_ends_the_run():
    with pytest.raises(ff.RunFailed, match="no minimum"):
        ff.minimize(sum, [0, 0], max_calls=3000)


@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
@pytest.mark.parametrize("method", METHODS[:2])
@pytest.mark.parametrize(
    "allowed", [ff.Range(-1e300, 1e300), ff.Range(1e-300, 1e-290, log=True), ff.Range(1e9, 1e9 + 1e-6), ff.Range(2, 2)]
)
def test_extreme_ranges_end_with_a_point_inside(method, allowed):
    result = ff.minimize(lambda x: -x[0], bounds=[allowed], max_calls=20, method=method)
    assert allowed.middle <= result.x[0] <= allowed.high


def test_scipys_args_and_empty_constraints_work():
    def shifted(x, shift, rng):
        return bowl(x - shift) + 0 * rng.random()

    assert ff.minimize(shifted, [0], args=2, constraints=(), tol=None).x == pytest.approx(2.3, abs=1e-5)
    assert ff.minimize(lambda x, a, b: bowl(x - a * b), [0], args=(2, 3)).x == pytest.approx(6.3, abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"tol": 1e-6}, "tol .*max_calls"),
        ({"options": {"maxiter": 5}}, "options .*rounds"),
        ({"jac": True}, "jac is not used"),
        ({"method": "Nelder-Mead"}, "Leave it out"),
        ({"constraints": {"type": "ineq", "fun": sum}}, "ff.Evaluation"),
        ({"constraints": [scipy.optimize.LinearConstraint([1], 0, 1)]}, "ff.HalfSpace"),
        ({"bounds": [(-1e308, 1e308)]}, "too far above"),
        ({"x0": np.zeros(5001), "method": ff.FedSearch()}, "limit of 5,000"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_the_way_to_say_it(arguments, words):
    with pytest.raises(ff.InputError, match=words):
        ff.minimize(bowl, **{"x0": [0]} | arguments)


def test_minimize_goes_on_in_its_own_folder_and_in_no_other(tmp_path):
    ff.minimize(bowl, [1, 1], max_calls=6, out=tmp_path)
    resumed = ff.minimize(bowl, [1, 1], max_calls=12, out=tmp_path)
    np.testing.assert_equal(resumed.log, ff.minimize(bowl, [1, 1], max_calls=12).log)
    with pytest.raises(ff.InputError, match="already in use"):
        ff.minimize(bowl, [1, 2], max_calls=20, out=tmp_path)
    with pytest.raises(ff.InputError, match="seed is 1 and was 0"):
        ff.minimize(bowl, [1, 1], max_calls=20, seed=1, out=tmp_path)


def test_ctrl_break_lets_the_round_end(monkeypatch):
    """Another signal stands for it, since only Windows has it."""
    monkeypatch.setattr(signal, "SIGBREAK", signal.SIGUSR1, raising=False)
    before, returned = signal.signal(signal.SIGUSR1, signal.default_int_handler), []
    try:
        result = ff.minimize(lambda x: signal.raise_signal(signal.SIGUSR1) or returned.append(x) or 1.0, [0], threads=1)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert (result.summary["status"], len(returned)) == ("interrupted", 1)


@pytest.mark.parametrize("moves", [["_in_coordinates"], [""], ["_in_coordinates", ""]])
def test_the_evolution_follows_the_librarys_changes_of_coordinates(moves):
    no, size = np.zeros(3, bool), np.full(3, np.inf)
    trials = Trials(Region(Space(-size, size, np.ones(3), no, no, no), np.zeros(3)), np.random.default_rng(0))
    evolution = Evolution(trials, np.ones(3), np.eye(3), 12)
    for _ in range(25):
        points = evolution.ask()
        evolution.tell(points**2 @ [1, 1e2, 1e4] + 50 * (points[:, 0] - points[:, 1]) ** 2)
    evolution.ask()
    mean, covariance = evolution.mean, evolution.spread @ evolution.spread.T
    for move in moves:
        getattr(evolution.es, f"alleviate_conditioning{move}")(1.01)
    np.testing.assert_allclose(evolution.mean, mean, atol=1e-9)
    np.testing.assert_allclose(evolution.spread @ evolution.spread.T, covariance, rtol=1e-3)
