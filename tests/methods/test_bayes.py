import csv
from collections import Counter

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from fleets import served
from sklearn.gaussian_process.kernels import Matern

import frugalfed as ff
from frugalfed.methods.bayes.process import Inputs, Process, first_settings, misfit
from frugalfed.methods.bayes.proposals import log_improvement
from frugalfed.reports.search import importance

SQUARE = [(-1, 1)] * 2
CENTRES = np.random.default_rng(0).normal(0.4, 0.05, (6, 2))
BEST = CENTRES.mean(axis=0)


def bowls(change=lambda cost, x, site, rng: cost):
    """Six similar sites, whose mean is least at BEST."""
    return [lambda x, rng, site=site: change(np.sum((x - CENTRES[site]) ** 2), x, site, rng) for site in range(6)]


def searched(objectives, points, bounds=SQUARE, **options):
    calls = points * len(objectives)
    return ff.minimize(objectives, bounds=bounds, max_calls=calls, threads=1, progress=False, **options)


def some_calls():
    rng = np.random.default_rng(0)
    return Inputs(rng.random((30, 3)), np.array([0, 1, 1]), np.arange(30) % 3, rng.random(30)), rng.normal(size=30)


def test_the_fit_has_the_right_gradient():
    settings = first_settings(2) + np.array([0.3, -0.2, 1, 5, 0])
    numerical = scipy.optimize.approx_fprime(settings, lambda at: misfit(at, *some_calls())[0], 1e-6)
    np.testing.assert_allclose(misfit(settings, *some_calls())[1], numerical, atol=1e-3)


def test_the_process_gives_the_textbooks_posterior():
    inputs, values = some_calls()
    point, shares = np.full((1, 3), 0.5), np.array([[0.2, 0.3, 0.5]])
    process = Process(inputs, values, np.log([0.5, 2, 0.25, 0.01, 0.1]), 3)
    sites = np.append(inputs.sites, [0, 1, 2])
    kernel = Matern([0.5, 2, 2], nu=2.5)(np.vstack([inputs.features, point, point, point]))
    joint = 0.8 * kernel + (sites[:, None] == sites) * (0.2 * kernel + 10)
    inverse = np.linalg.inv(joint[:30, :30] + np.diag(0.01 + 0.1 * inputs.remoteness))
    levels = values.reshape(10, 3).mean(axis=0)
    centred = values - levels[inputs.sites]
    variance = (
        centred @ inverse @ centred / 27 * shares @ (joint[30:, 30:] - joint[30:, :30] @ inverse @ joint[:30, 30:])
    )
    np.testing.assert_allclose(process.means(process.kernel(point))[0], levels + joint[30:, :30] @ inverse @ centred)
    np.testing.assert_allclose(process.spreads(process.kernel(point), shares) ** 2, (variance @ shares.T)[0])
    np.testing.assert_allclose(process.errors(point, shares, np.ones((1, 1))) ** 2, variance @ shares.T)


@pytest.mark.parametrize("margin", [-6.0, -1.0, 0.0, 2.0])
def test_expected_improvement_is_the_integral(margin):
    exact = margin * scipy.stats.norm.cdf(margin) + scipy.stats.norm.pdf(margin)
    assert np.exp(log_improvement(np.array(margin))) == pytest.approx(exact, rel=1e-6)


def test_sites_scout_apart_and_the_answer_is_confirmed_at_all():
    made = []
    result = searched(bowls(lambda cost, x, site, rng: made.append(site) or cost), 11)
    assert result.summary["method"] == "FedBayes" and result.success and not result.summary["warnings"]
    assert result.x == pytest.approx(BEST, abs=0.01)
    assert list(result.costs.values()) == pytest.approx(np.square(result.x - CENTRES).sum(axis=1))
    assert result.nfev == len(made) == sum(len(point["values"]) for point in result.evaluations) == 66
    # No site waits, and there are many more points than rounds.
    assert set(Counter(made).values()) == {result.summary["rounds"]} and len(result.evaluations) > 25


AWKWARD = {
    "negative": lambda cost, x, site, rng: (1 + site) * (cost - 100) / 3.5,
    "tiny": lambda cost, x, site, rng: 1e-200 * cost,
    "offset": lambda cost, x, site, rng: cost + 1e6 * site,
    "heavy-tailed": lambda cost, x, site, rng: np.exp(20 * cost),
    "a penalty": lambda cost, x, site, rng: 1e300 if x[0] < -0.1 else cost,
    "noisy": lambda cost, x, site, rng: cost + rng.normal(0, 0.01),
    "failing by chance": lambda cost, x, site, rng: np.nan if rng.random() < 0.15 else cost,
    "failing in a region": lambda cost, x, site, rng: np.nan if site == 2 and x.sum() < 0.1 else cost,
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_costs(kind):
    result = searched(bowls(AWKWARD[kind]), 15)
    assert result.success and result.x == pytest.approx(BEST, abs=0.08)


def test_noise_is_noticed_and_the_luckiest_draw_is_not_the_answer():
    result = searched(bowls(lambda cost, x, site, rng: cost + rng.normal(0, 0.05))[:1], 40)
    assert result.fun > min(point["value"] for point in result.evaluations)
    assert result.x == pytest.approx(CENTRES[0], abs=0.15)


@pytest.mark.slow
def test_under_noise_the_answer_stays_good_when_not_all_calls_fit_in_the_model():
    result = searched([lambda x, rng: (1 + np.sum((x - 0.4) ** 2)) * rng.lognormal(0, 0.05)] * 40, 19)
    assert max(record["loss"] for record in result.history[8:]) < 1.04 and result.x == pytest.approx(0.4, abs=0.08)


def test_unlike_sites_are_all_asked_about_each_point():
    waves = np.random.default_rng(0).normal(0, 4, (6, 2))
    result = searched([lambda x, wave=wave: np.sin(wave @ x) for wave in waves], 14)
    assert [len(point["values"]) for point in result.evaluations[-6:]] == [6] * 6


@pytest.mark.parametrize(("method", "points", "tolerance"), [(ff.FedBayes(), 15, 0.02), (ff.FedSearch(), 400, 0.02)])
@pytest.mark.parametrize("x0", [[-0.5, -0.5], [0.9, 0.9]], ids=["allowed start", "start breaks a limit"])
@pytest.mark.slow
def test_limits_hold_at_every_site(method, points, tolerance, x0):
    def limited(cost, x, site, rng):
        return ff.Evaluation(cost, limits={1: [1000 * (x[0] - 0.1)], 4: [-1, x[1] - 0.2]}.get(site, []))

    result = searched(bowls(limited), points, x0=x0, method=method)
    assert result.success and (result.x <= [0.1, 0.2]).all() and result.x == pytest.approx([0.1, 0.2], abs=tolerance)
    assert result.evaluations[0]["limits"]["4"] == pytest.approx([-1, x0[1] - 0.2])


@pytest.mark.parametrize("method", [ff.FedBayes(), ff.FedSearch()])
def test_limits_that_cannot_be_kept_are_no_success(method):
    with pytest.warns(ff.RunWarning, match="keeps to every limit"):
        result = searched([lambda x: ff.Evaluation(x[0], [1 + x[1] ** 2])], 15, x0=[0, 0.5], method=method)
    assert not result.success and result.summary["limit_violation"] == pytest.approx(1, abs=0.01)


def test_a_method_that_would_ignore_limits_refuses_them():
    with pytest.raises(ff.InputError, match="cannot keep to an Evaluation's limits"):
        searched([lambda x: ff.Evaluation(x[0], [x[1]])], 99, method=ff.FedRZO())


MIXED = {
    "kind": ff.Choice(["=a", None, 2.5, True]),
    "gain": ff.Range(1e-3, 10, log=True),
    "n": ff.Range(1, 9, integer=True),
}


def mixed(p):
    return {"=a": 1, None: 3, 2.5: 0, True: 2}[p["kind"]] + np.log10(p["gain"] / 0.02) ** 2 + (p["n"] - 7) ** 2 / 4


def test_choices_reach_the_objective_the_folder_and_the_report(tmp_path):
    result = searched([mixed] * 4, 17, MIXED, out=tmp_path)
    assert result.parameters == {"kind": 2.5, "gain": pytest.approx(0.02, rel=0.3), "n": 7}
    saved, rows = ff.load(tmp_path), list(csv.DictReader((tmp_path / "evaluations.csv").open()))
    assert saved.parameters == result.parameters and "kind=2.5" in repr(saved)
    assert all(mixed(point["parameters"]) == cost for point in saved.evaluations for cost in point["values"].values())
    assert rows[0]["kind"] == "'=a" and rows[1]["mean"] == "" and list(rows[1].values()).count("") == 4
    page = ff.report(tmp_path).read_text()
    assert all(title in page for title in ("Best cost against calls", "Cost at each site", "Which parameters mattered"))


def test_the_long_search_takes_choices_too():
    assert searched([mixed], 150, MIXED, method=ff.FedSearch()).parameters["kind"] == 2.5


@pytest.mark.parametrize("sites", [1, 5])
def test_a_few_options_are_tried_once_each_and_then_the_search_ends(sites):
    bounds = {"a": ff.Choice(list("xyz")), "b": ff.Choice([False, True])}
    result = searched([lambda p: "yzx".index(p["a"]) - p["b"]] * sites, 20, bounds)
    assert (result.parameters, result.summary["stopped_by"]) == ({"a": "y", "b": True}, "exhausted")
    assert result.nfev <= 6 * sites + 1


@pytest.mark.parametrize(("method", "seed"), [(ff.FedBayes(), 3), (ff.FedBayes(), 5), (ff.FedSearch(), 0)])
def test_each_parameter_has_its_share_of_the_costs_variance(method, seed):
    def terms(x):
        return np.array([0.3, 5, 0]) * (x - [0, 0.3, 0]) ** 2

    result = searched([lambda x: terms(x).sum()], 40, [(-1, 1)] * 3, x0=[0.5] * 3, method=method, seed=seed)
    tried = result.log["points"]
    variances = terms(np.linspace(tried.min(axis=0), tried.max(axis=0), 1000)).var(axis=0)
    assert list(importance(result).values()) == pytest.approx(variances / variances.sum(), abs=0.1)


@pytest.mark.slow
def test_it_hands_over_and_resumes_to_an_unbroken_runs_log(tmp_path):
    problem = ff.BlackBox(bowls(), [0, 0], bounds=(-1, 1))
    whole = ff.run(problem, ff.FedBayes(), max_calls=420)
    assert (
        whole.x == pytest.approx(BEST, abs=1e-6)
        and (np.diff([record["loss"] for record in whole.history]) < 1e-12).all()
    )
    ff.run(problem, ff.FedBayes(), max_calls=26, out=tmp_path, threads=1)
    for calls in (330, 420):
        resumed = ff.resume(tmp_path, problem=problem, max_calls=calls)
    np.testing.assert_equal(resumed.log, whole.log)


def test_with_a_private_set_it_hands_over_at_once():
    result = searched(bowls(), 40, constraints=[ff.Box(high=0.2), *[None] * 5], method=ff.FedBayes())
    assert result.x == pytest.approx(0.2, abs=1e-4)


def test_an_earlier_searchs_evaluations_are_used():
    earlier = searched(bowls(), 4)
    warm = searched(bowls(), 3, start_from=earlier)
    cold = searched(bowls(), 3, x0=earlier.x)
    assert np.linalg.norm(warm.x - BEST) < np.linalg.norm(cold.x - BEST) / 2 and warm.nfev == 18


def test_earlier_costs_never_become_the_answer_when_the_objective_has_changed():
    earlier = searched(bowls(), 7)
    moved = {name: lambda x: 5 + np.sum((x - 0.1) ** 2) for name in ("0", "1", "new")}
    result = searched(moved, 15, start_from=earlier)
    assert result.x == pytest.approx(0.1, abs=0.03) and result.fun == pytest.approx(5, abs=0.01)


def test_earlier_parameters_and_options_are_matched_by_name():
    earlier = searched([mixed], 9, MIXED, x0={"kind": 2.5, "gain": 0.05, "n": 6})
    bounds = {"n": MIXED["n"], "gain": MIXED["gain"], "kind": ff.Choice([True, 2.5])}
    result = searched([mixed], 5, bounds, start_from=earlier)
    assert result.evaluations[0]["parameters"] == pytest.approx(earlier.parameters) and result.fun < earlier.fun


def test_a_fleet_that_is_stopped_and_served_again_gives_the_simulators_log(broker, tmp_path):
    def site(load):
        return lambda p, rng: ff.Evaluation(mixed(p) + rng.normal(0, 0.01), [p["n"] - load] * (load % 2))

    problem = ff.BlackBox(
        {f"s{load}": site(load) for load in range(5, 9)}, {"kind": None, "gain": 1, "n": 2}, bounds=MIXED
    )
    sources = dict.fromkeys(problem.names, problem)
    options = {"out": tmp_path / "server", "max_calls": 36, "progress": False}
    served(broker, sources, None, "auto", callback=lambda record: record["round"] == 4, **options)
    fleet, local = served(broker, sources, None, "auto", **options), ff.run(problem, "auto", max_calls=36)
    assert fleet.parameters == local.parameters and fleet.summary["method"] == "FedBayes"
    np.testing.assert_equal(fleet.log, local.log)


@pytest.mark.parametrize(
    ("size", "calls", "chosen"),
    [(3, 90, "FedBayes"), (3, 200, "FedSearch"), (20, 60, "FedBayes"), (21, 60, "FedSearch")],
)
def test_auto_takes_it_when_calls_are_few(size, calls, chosen):
    assert ff.minimize(lambda x: x @ x, np.ones(size), max_calls=calls, rounds=0).summary["method"] == chosen


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ff.Choice("abc"), "must be a list"),
        (lambda: ff.Choice({"a", "b"}), "must be a list"),
        (lambda: ff.Choice([]), "from 1 to 100"),
        (lambda: ff.Choice(["a", "a"]), "twice"),
        (lambda: ff.Choice([np.nan]), "finite numbers"),
        (lambda: ff.Choice([print]), "Give it a name"),
        (lambda: ff.minimize(sum, bounds=[ff.Choice([1, 2])]), "dictionary by name"),
        (lambda: ff.minimize(sum, bounds={"kind": ["rbf", "poly"]}), "ff.Choice"),
        (lambda: ff.minimize(sum, {"kind": "rfb"}, {"kind": ff.Choice(["rbf"])}), "kind in x0 cannot be 'rfb'"),
        (lambda: ff.Evaluation(1, [True]), "not booleans"),
        (lambda: ff.Evaluation(1, {"a": 1}), "list of numbers"),
        (lambda: ff.Evaluation(1, range(17)), "16 entries"),
        (lambda: ff.Evaluation([1, 2]), "one number"),
        (lambda: ff.minimize(sum, np.ones(51), method=ff.FedBayes()), "limit of 50"),
        (lambda: ff.minimize([sum] * 101, [0], method=ff.FedBayes()), "limit of 100"),
    ],
)
def test_bad_input_is_refused(make, words):
    with pytest.raises(ff.InputError, match=words):
        make()
