import csv
import threading
import time

import numpy as np
import pytest
import scipy.optimize
from fleets import Command, until
from support import cli, cli_json, sha

import frugalfed as ff
from frugalfed.runtime.backends.local import LocalBackend

BOX = [(-5, 5)] * 3


def bowls(noise=lambda x, rng: 0.0):
    """Their mean is least at (2, 2, 2), where it is 14 / 3 + 14 / 3 + 14 / 3."""
    return {
        name: lambda x, rng, at=at: np.sum((x - at) ** 2) + noise(x, rng)
        for name, at in zip("abc", (0, 1, 5), strict=True)
    }


def test_the_result_is_scipys_with_each_sites_cost_and_every_evaluation():
    calls = []
    result = ff.minimize(bowls(lambda x, rng: calls.append(x) or 0), [4, -4, 0], BOX, max_calls=300)
    assert result.x == pytest.approx(2, abs=1e-5) and result.fun == pytest.approx(14) and result.success
    assert result.costs == pytest.approx({"a": 12, "b": 3, "c": 27}, abs=1e-3) and "FedSearch" in result.message
    assert 270 < result.nfev == len(calls) <= 300 and np.abs(calls).max() <= 5
    assert len(result.evaluations) > 90 and result.evaluations[0]["values"] == {"a": 32, "b": 35, "c": 107}
    assert min(own["value"] for own in result.evaluations) == pytest.approx(result.fun, abs=1e-12)


def test_it_learns_curvature():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8)))[0]
    assert (
        ff.minimize(lambda x: np.logspace(0, 6, 8) @ (rotation @ (x - 1)) ** 2, np.zeros(8), max_calls=500).fun < 1e-6
    )
    assert ff.minimize(scipy.optimize.rosen, np.zeros(6), max_calls=700).x == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
def test_it_crosses_plateaus_and_leaves_a_local_minimum():
    assert ff.minimize(lambda x: np.floor(abs(x - 2) * 5).sum(), [0, 0, 0], BOX, max_calls=600).fun == 0
    # A restart finds the other basin by chance, and some seeds need 800 calls.
    escaped = ff.minimize(lambda x: min((x + 3) @ (x + 3) + 1, (x - 3) @ (x - 3)), [-4] * 3, BOX, max_calls=2000)
    assert escaped.fun < 1e-8


@pytest.mark.parametrize("factor", [1e-9, 1e9])
@pytest.mark.parametrize("high", [10, 1e9, None])
def test_units_and_generous_bounds_do_not_matter(factor, high):
    result = ff.minimize(lambda x: factor * np.sum((x - [1, 2]) ** 2), [5, 5], [(0, high)] * 2, max_calls=150)
    assert result.x == pytest.approx([1, 2], abs=1e-4)


def test_one_parameter_and_a_fixed_one():
    assert ff.minimize(lambda x: abs(x[0] - 0.3) ** 0.5, 2.0, max_calls=300).x == pytest.approx(0.3, abs=1e-5)
    assert ff.minimize(lambda x: (x - 1) @ (x - 1), [0, 4], [(None, 9), (4, 4)]).x == pytest.approx([1, 4], abs=1e-6)


SLOPES = [(3, 1, 2, -1), (-1, 1, -1, 3), (1, 1, 1, 1)]


@pytest.mark.parametrize(
    "method", [ff.FedSearch(), ff.FedRZO(), ff.FedRZO(difference="central", directions=2), ff.FedRZOScalar()]
)
def test_an_optimum_on_the_bounds_is_reached(method):
    problem = ff.BlackBox([lambda x, rng, slope=slope: x @ slope for slope in SLOPES], np.zeros(4), bounds=(-5, 5))
    assert ff.run(problem, method, max_calls=6000).x == pytest.approx(-5, abs=0.02)


UNSEEDED = np.random.default_rng(0)
NOISES = {
    "added, from rng": (lambda x, rng: rng.normal(0, 5), 1e-4),
    "in the slope, from rng": (lambda x, rng: rng.normal(0, 2, 3) @ x, 0.15),
    "added, from elsewhere": (lambda x, rng: UNSEEDED.normal(0, 1), 0.15),
    "only far from the start": (lambda x, rng: UNSEEDED.normal(0, 1) * (x[0] > 1), 0.15),
}


@pytest.mark.parametrize("kind", NOISES)
@pytest.mark.slow
def test_noise_is_noticed_and_no_lucky_draw_is_fitted(kind):
    noise, tolerance = NOISES[kind]
    UNSEEDED.bit_generator.state = np.random.default_rng(0).bit_generator.state
    answers = [ff.minimize(bowls(noise), [0, 0, 0], BOX, max_calls=3000, seed=seed, threads=1).x for seed in range(3)]
    # With noise in the slope, the best point of one draw is 0.58 away in each parameter.
    assert np.sqrt(np.mean(np.square(np.subtract(answers, 2)))) < tolerance


@pytest.mark.parametrize(
    ("sets", "answer"),
    [
        ({"b": ff.Box(3, 4)}, [3, 3, 3]),
        ({"a": ff.Ball(0, 3**0.5)}, [1, 1, 1]),
        ({"a": ff.HalfSpace([1, 1, 0], 2), "c": ff.HalfSpace([0, 1, 1], 2)}, [4 / 3, 2 / 3, 4 / 3]),
        ({"c": ff.Simplex()}, [1 / 3] * 3),
    ],
)
@pytest.mark.slow
def test_private_constraints_hold_in_the_answer(sets, answer):
    result = ff.minimize(bowls(), [4, -4, 0], BOX, sets, max_calls=900)
    assert result.x == pytest.approx(answer, abs=2e-3) and result.summary["constraint_violation"] < 1e-9


@pytest.mark.parametrize("method", [ff.FedSearch(), ff.FedRZO(), ff.FedRZOScalar()])
@pytest.mark.parametrize("seed", range(3))
def test_the_answer_is_a_point_that_every_site_can_evaluate(method, seed):
    sites = [lambda x, rng: x @ x, lambda x, rng: np.inf if x[0] + x[1] < 3 else x @ x]
    x = ff.run(ff.BlackBox(sites, [4, 2], bounds=(-5, 5)), method, max_calls=1500, seed=seed).x
    assert sites[1](x, None) < (4.51 if isinstance(method, ff.FedSearch) else 8)


@pytest.mark.parametrize("source", ["rng", "elsewhere"])
def test_calls_that_fail_by_chance_cost_little(source):
    def flaky(x, rng):
        return np.nan if (rng if source == "rng" else chance).random() < 0.2 else 0

    chance = np.random.default_rng(1)
    assert ff.minimize(bowls(flaky), [0, 0, 0], BOX, max_calls=450, threads=1).x == pytest.approx(2, abs=1e-4)


@pytest.mark.filterwarnings("ignore:The reply")
def test_a_round_without_the_costliest_site_does_not_count():
    class Patchy(LocalBackend):
        def _serve(self, indices, requests):
            return [
                *super()._serve(indices[:2], requests[:2]),
                self.clients.serve(2, requests[2]) if requests[0].round % 3 else None,
            ]

    result = ff.minimize(bowls(), [0, 0, 0], BOX, rounds=30, backend=Patchy())
    assert result.summary["skipped_rounds"] == 10 and sha(result) == sha(
        ff.minimize(bowls(), [0, 0, 0], BOX, rounds=20)
    )


def plant(parameters):
    assert type(parameters["stages"]) is int and 1e-6 <= parameters["gain"] <= 10
    return np.log(parameters["gain"] / 2e-5 / parameters["stages"]) ** 2 + (parameters["stages"] - 5.3) ** 2


RANGES = {"gain": ff.Range(1e-6, 10, log=True), "stages": ff.Range(1, 40, integer=True)}


@pytest.mark.slow
def test_named_integer_and_log_parameters_reach_the_folder_and_the_report(tmp_path):
    result = ff.minimize({"=north": plant}, {"stages": 30, "gain": 1.0}, RANGES, max_calls=300, out=tmp_path)
    assert result.parameters == {"stages": 5, "gain": pytest.approx(1e-4, rel=1e-3)}
    saved, rows = ff.load(tmp_path), list(csv.reader((tmp_path / "evaluations.csv").open()))
    assert (saved.parameters, saved.costs) == (result.parameters, result.costs)
    assert saved.evaluations[0]["parameters"] == {"stages": 30, "gain": pytest.approx(1)}
    assert rows[0] == ["round", "stages", "gain", "mean", "cost at =north"] and len(rows) == result.nfev + 1
    cli("report", tmp_path)
    assert all(
        words in (tmp_path / "report.html").read_text()
        for words in ("Cost at each site", "<td>stages</td><td>5<", "<details>")
    )


def test_a_few_integers_are_tried_once_each_and_then_the_search_ends():
    result = ff.minimize(lambda x: abs(x - [2, 4]).sum(), bounds=[ff.Range(0, 4, integer=True)] * 2, max_calls=999)
    assert (result.x.tolist(), result.summary["stopped_by"]) == ([2, 4], "exhausted") and result.nfev < 35


def test_integers_keep_to_a_constraint():
    sets, ranges = ff.HalfSpace([1, 1], 4.5), [ff.Range(0, 9, integer=True), ff.Range(1, 9, integer=True)]
    assert ff.minimize(lambda x: -2 * x[0] - x[1], [9, 9], ranges, sets).x.tolist() == [3, 1]


@pytest.mark.parametrize("kind", ["exact", "in the slope, from rng"])
@pytest.mark.slow
def test_a_resumed_search_has_an_unbroken_ones_log(kind, tmp_path):
    problem = ff.BlackBox(bowls(NOISES[kind][0]) if kind in NOISES else bowls(), [0, 0, 0], {"a": ff.Ball(0, 3)})
    ff.run(problem, ff.FedSearch(), max_calls=400, out=tmp_path)
    resumed, whole = ff.resume(tmp_path, 150, problem=problem), ff.run(problem, ff.FedSearch(), 150, threads=2)
    np.testing.assert_equal(resumed.log, whole.log)


def test_a_log_that_cannot_be_replayed_goes_on_from_its_best_point(tmp_path, monkeypatch):
    problem = ff.BlackBox([scipy.optimize.rosen], [-1, 1])
    before = ff.run(problem, ff.FedSearch(), 20, out=tmp_path)
    monkeypatch.setattr("frugalfed.methods.search.quasi_newton._FIRST_STEP", 0.07)
    with pytest.warns(ff.RunWarning, match="cannot be replayed"):
        after = ff.resume(tmp_path, 200, problem=problem)
    assert after.fun < 1e-6 < before.fun and after.evaluations[len(before.evaluations)]["value"] == pytest.approx(
        before.fun
    )


def test_calls_run_at_once_and_give_the_same_log():
    running, most, lock = [], [], threading.Lock()

    def slow(x, rng):
        with lock:
            running.append(1), most.append(len(running))
        time.sleep(0.02)
        running.pop()
        return x @ x + rng.normal()

    parallel = ff.minimize(slow, np.ones(8), rounds=4, parallel_calls=3)
    assert max(most) == 3
    np.testing.assert_equal(parallel.log, ff.minimize(slow, np.ones(8), rounds=4).log)


@pytest.mark.slow
def test_a_call_that_is_out_of_time_counts_as_failed():
    release = threading.Event()
    result = ff.minimize(
        lambda x: release.wait(99) if x[0] < 1 else x[0], [3], [(0, 4)], max_calls=30, call_timeout=0.1
    )
    release.set()
    assert 1 <= result.x[0] < 2 and result.summary["failed_calls"] > 0


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.slow
def test_a_budget_of_seconds_holds_while_an_objective_hangs(threads, tmp_path):
    (tmp_path / "box.py").write_text(HANGING)
    options = f"--max-seconds 6 --threads {threads} --step-size 0.01 --json --out run"
    process = Command(tmp_path, "train", "box.py:problem", *options.split())
    summary = process.ends()
    assert (summary["stopped_by"], summary["rounds"]) == ("max_seconds", 2) and "Gave up waiting" in process.log


def test_a_signal_holds_while_an_objective_hangs(tmp_path):
    (tmp_path / "box.py").write_text(HANGING)
    process = Command(tmp_path, "train", "box.py:problem", "--out", "run", "--step-size", 0.01)
    until((tmp_path / "hung").exists)
    process.process.terminate()
    process.process.wait(60)
    assert (process.process.returncode, ff.load(tmp_path / "run").summary["rounds"]) == (130, 2)


HANGING = """
import pathlib, time, frugalfed as ff
calls = []
def cost(x, rng):
    calls.append(1)
    if len(calls) == 50:
        pathlib.Path("hung").touch()
        time.sleep(999)
    return x @ x
problem = ff.BlackBox([lambda x: x[0], cost], [1, 1])
"""
SITES = """
import time, frugalfed as ff
def site(load):
    return lambda p, rng: time.sleep(0.003) or abs(p["gain"] - load) + (p["stages"] - 3) ** 2 + rng.normal() * p["gain"]
sites = {"a": site(1), "b": site(2)}
bounds = {"gain": ff.Range(0.01, 10, log=True), "stages": ff.Range(1, 8, integer=True)}
problem = ff.BlackBox(sites, {"gain": 5, "stages": 8}, {"b": ff.Box(high=[0.7, 9])}, bounds=bounds)
def limited(load):
    return lambda p, rng: time.sleep(0.1) or ff.Evaluation(site(load)(p, rng), [p["gain"] - 0.7])
costly = ff.BlackBox(
    {"a": limited(1), "b": limited(2)}, {"gain": 5, "stages": 8}, bounds=bounds | {"stages": ff.Choice([8, 3, 1])}
)
"""


@pytest.mark.parametrize(("problem", "calls"), [("problem", 1200), ("costly", 50)])
def test_a_fleet_that_is_killed_and_resumed_returns_the_simulators_answer(problem, calls, command, tmp_path):
    (tmp_path / "sites.py").write_text(SITES)
    options = ["--method", "auto", "--max-calls", calls, "--parallel-calls", 2]
    devices = [command("join", f"sites.py:{problem}", "--name", name, "--out", name) for name in "ab"]
    server = command("serve", *options, "--clients", 2, "--out", "server", "--set", "run.checkpoint_seconds=0.1")
    until(lambda: any((tmp_path / "server").glob("checkpoint-*")))
    server.kill(), devices[0].kill()
    assert not (tmp_path / "server" / "summary.json").exists()
    command(*devices[0].arguments[:-2])
    fleet, local = (
        command("resume", "server", "--json").ends(),
        cli_json("train", f"{tmp_path}/sites.py:{problem}", *options),
    )
    assert {key: fleet[key] for key in ("method", "answer", "costs")} == {
        key: local[key] for key in ("method", "answer", "costs")
    }


def test_a_fleet_may_not_search_without_a_site():
    with pytest.raises(ff.InputError, match="quorum must be all"):
        ff.serve(None, ff.FedSearch(), broker="mqtt://127.0.0.1:1", clients=3, quorum=2)


@pytest.mark.parametrize(
    ("size", "calls", "chosen"), [(100, 300, "FedSearch"), (1001, 300, "FedRZO"), (50, 60, "FedRZO")]
)
def test_the_method_follows_the_size_and_the_budget(size, calls, chosen):
    assert ff.minimize(lambda x: x @ x, np.ones(size), max_calls=calls).summary["method"] == chosen


def test_auto_takes_gradients_where_they_are_to_be_had():
    result = cli("train", "digits", "--method", "auto", "--rounds", 1, "--local-steps", 2)
    assert "Chose FedAvg, since" in result.stderr and result.stdout.startswith("FedAvg")
    assert "for a black box" in cli("train", "digits", "--method", "search").stderr


def test_pairs_are_read_as_pairs_by_minimize_and_doubted_by_a_black_box():
    pairs, sites = [(0, 5), (1, 10)], [lambda x: np.sum((x - [3, 2]) ** 2)]
    for bounds in (pairs, scipy.optimize.Bounds([0, 1], [5, 10])):
        assert ff.minimize(sites, [0.5, 6], bounds).x == pytest.approx([3, 2], abs=1e-5)
    with pytest.warns(ff.RunWarning, match=r"read as \(low, high\)"):
        assert ff.BlackBox(sites, [0.5, 6], bounds=pairs).bounds.high.tolist() == [1, 10]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ff.Range(0, 1, log=True), "above 0"),
        (lambda: ff.Range(0.2, 0.8, integer=True), "whole number"),
        (lambda: ff.minimize(sum, {"gain": 1, "stages": 2.5}, RANGES), "not whole at parameter stages"),
        (lambda: ff.minimize(sum, {"gian": 1, "stages": 2}, RANGES), "Did you mean 'gian'"),
        (lambda: ff.minimize(sum, [0, 0], [(0, 1)]), "1 entries, but there are 2"),
        (lambda: ff.minimize(sum, [0, 0], (0, 1)), "pair"),
        (lambda: ff.minimize(sum, None, [(0, None)]), "x0 is needed"),
    ],
)
def test_bad_ranges_are_refused(make, words):
    with pytest.raises(ff.InputError, match=words):
        make()
