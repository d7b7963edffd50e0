import numpy as np
import pytest
from fleets import served
from sklearn.metrics import mean_absolute_error, r2_score, roc_auc_score

import frugalfed as ff
from frugalfed.tasks import influence

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")


def coin_tosses(seed=0, patients=150, name="patient_id"):
    """Eight visits for each patient, whose label is one toss of a coin."""
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(patients), 8)
    values = rng.normal(size=(patients, 12))[who] + 0.1 * rng.normal(size=(len(who), 12))
    table = {f"lab{k}": values[:, k] for k in range(12)} | {name: np.array([f"P{k}" for k in who])}
    return table | {"site": np.array(list("abc"))[who % 3], "ill": rng.integers(0, 2, patients)[who]}


def walks(seed=0, rows=600):
    rng = np.random.default_rng(seed)
    a, b, y = np.cumsum(rng.normal(size=(3, rows)), axis=1)
    return {"t": np.arange(rows), "site": np.repeat(list("abc"), rows // 3), "a": a, "b": b, "y": y}


def test_a_patient_is_on_one_side_in_tests_and_in_validation():
    for options in ({"client": "site"}, {"drop": "site"}, {"client": "site", "time": "lab0"}):
        data = ff.read_table(coin_tosses(), "ill", group="patient_id", **options)
        for part in (data, data.validation()):
            by_client = [set(part.groups[rows]) for rows in part.rows]
            assert 15 < len(set(part.test_groups)) < 45 and not set(part.test_groups) & set().union(*by_client)
            assert sum(map(len, by_client)) == len(set().union(*by_client))


def test_coin_tosses_score_as_chance_with_a_group_and_warn_without():
    def trained(**options):
        data = ff.read_table(coin_tosses(), "ill", "site", **options)
        return ff.run(ff.Learning(data, ff.MLP()), ff.FedAvg(step_size=0.3), 30).summary

    low, high = trained(group="patient_id")["intervals"]["auc"]
    assert low < 0.5 < high and high - low > 0.3
    flattered = trained()
    assert (
        flattered["auc"] > 0.9 and "'patient_id'" in flattered["warnings"][0] and "`group`" in flattered["warnings"][0]
    )


def test_intervals_allow_for_groups():
    covered = []
    for seed in range(60):
        data = ff.read_table(coin_tosses(seed, 100), "ill", "site", group="patient_id", test=0.5)
        intervals = ff.run(ff.Learning(data), ff.FedAvg(step_size=0.1), 1).summary["intervals"]
        covered.append([intervals[key][0] < 0.5 < intervals[key][1] for key in ("auc", "accuracy")])
    assert (np.mean(covered, axis=0) >= 0.88).all()


def test_groups_of_unrelated_rows_hardly_widen_an_interval():
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    table = {"x": x, "y": x + rng.normal(size=4000), "family": np.arange(4000) // 8}
    widths = [
        np.diff(
            ff.run(ff.Learning(ff.read_table(table, "y", test=table, **options)), "auto").summary["intervals"]["rmse"]
        )
        for options in ({"group": "family"}, {"drop": "family"})
    ]
    assert widths[0] == pytest.approx(widths[1], rel=0.1)


@pytest.mark.parametrize("aggregator", [ff.Mean(), ff.Masked()], ids=repr)
def test_a_fleet_allows_for_groups_too(aggregator, broker):
    table, options = coin_tosses(), {"label": "ill", "client": "site", "group": "patient_id", "test": 0.4}
    method = ff.FedAvg(step_size=0.1)
    simulated = ff.run(ff.Learning(ff.read_table(table, **options)), method, 2).summary
    fleet = served(broker, dict.fromkeys("abc", table), ff.RemoteLearning(**options), method, 2, aggregator=aggregator)
    assert fleet.summary["test_rows"] == simulated["test_rows"]
    assert fleet.summary["intervals"]["auc"] == pytest.approx(simulated["intervals"]["auc"], abs=0.03)


@pytest.mark.parametrize(
    ("extra", "options", "named"),
    [
        ({"subject": np.arange(600) // 6}, {}, "subject group"),
        ({"PatientID": np.arange(600) // 6}, {"drop": ["PatientID"], "test": 0}, "PatientID group"),
        ({"who": [f"w{k // 6}" for k in range(600)], "y": np.arange(600) // 6 % 2}, {}, "who group"),
        ({"seen": np.datetime64("2024-01-01") + np.arange(600) * 7 % 400}, {}, "seen time"),
        ({"t": np.arange(600)}, {}, "t time"),
        ({"t": np.arange(600)}, {"test": 0}, None),
        ({"patient_id": np.arange(600) % 200}, {}, None),
        ({"town": [f"w{k % 50}" for k in range(600)]}, {}, None),
        ({"date of birth": np.datetime64("1950-01-01") + np.arange(600) * 7}, {}, None),
        ({"waiting time": np.arange(600) * 37 % 100}, {}, None),
    ],
)
def test_a_column_that_looks_like_a_person_or_a_time_is_named(extra, options, named):
    table = {name: cells for name, cells in walks().items() if name != "t"}
    doubts = ff.read_table(table | extra, "y", "site", **options).doubts
    assert len(doubts) == bool(named)
    assert not named or ("'{}'".format(*named.split()) in doubts[0] and f"`{named.split()[1]}`" in doubts[0])


def test_the_latest_rows_are_tested_on_beside_the_same_as_last_time(broker, tmp_path):
    table = walks()
    shuffled = {name: cells[np.random.default_rng(0).permutation(600)] for name, cells in table.items()}
    options, method = {"label": "y", "client": "site", "time": "t"}, ff.FedAvg(step_size=0.1)
    data = ff.read_table(shuffled, **options)
    result = ff.run(ff.Learning(data), method, 5)
    latest = np.flatnonzero(table["t"] % 200 >= 160)
    now, before = table["y"][latest], table["y"][latest - 1]
    wanted = {
        "rmse": np.sqrt(np.mean((now - before) ** 2)),
        "mae": mean_absolute_error(now, before),
        "r2": r2_score(now, before),
    }
    assert result.summary["r2"] == pytest.approx(r2_score(now, result.model.predict(table)[latest]), abs=1e-4)
    assert result.summary["last_time"] == pytest.approx(wanted, rel=1e-4) and result.summary["rmse"] > wanted["rmse"]
    assert "the same as last time" in result.summary["warnings"][0]
    for text in (str(result), data.describe(), ff.report(result, tmp_path).read_text()):
        assert "the same as last time" in text
    fleet = served(
        broker, dict.fromkeys("abc", shuffled), ff.RemoteLearning(**options), method, 5, aggregator=ff.Masked()
    )
    assert fleet.summary["last_time"] == pytest.approx(wanted, rel=1e-4)
    validating = data.validation()
    assert [data.times[rows].max() for rows in validating.rows] == [127, 327, 527]
    assert len(np.setdiff1d(ff.read_table(shuffled, split="random", **options).test_labels, data.test_labels)) > 60


def test_rows_of_one_time_stay_together():
    table = walks() | {"t": np.arange(600) % 200 // 70}
    assert len(ff.read_table(table, "y", "site", time="t").test_labels) == 3 * 60


@pytest.mark.slow
def test_privacy_says_that_it_cannot_test_on_the_latest_rows():
    with pytest.warns(ff.RunWarning, match="Under privacy the test rows are random"):
        ff.run(
            ff.Learning(ff.read_table(walks(), "y", "site", time="t")),
            ff.FedAvg(),
            1,
            privacy=ff.Privacy(3, unit="row"),
        )


def test_a_rows_influence_on_the_auc_is_the_jackknifes():
    rng = np.random.default_rng(0)
    positive = rng.random(80) < 0.4
    scores = (positive + rng.normal(size=80)).round(1)
    auc, influences = influence.of_auc(scores, positive)
    without = [roc_auc_score(np.delete(positive, row), np.delete(scores, row)) for row in range(80)]
    assert auc == pytest.approx(roc_auc_score(positive, scores))
    assert influences / 80 == pytest.approx(auc - np.array(without), rel=0.05)


def alike_sites(seed, odd=0):
    """One rule for all, and forty test rows at each site. `odd` turns the last site's rule away from the others'."""
    rng = np.random.default_rng(seed)
    a, b, site = rng.normal(size=800), rng.normal(size=800), np.arange(800) % 4
    return {"a": a, "b": b, "site": site, "y": np.where(site == 3, 1 - odd, 1) * a + rng.logistic(size=800) > 0}


def test_a_site_is_better_alone_only_beyond_chance():
    higher = named = 0
    for seed in range(8):
        problem = ff.Learning(ff.read_table(alike_sites(seed), "y", "site"))
        comparison = ff.compare(problem, {"shared": ff.FedNewton(), "alone": "alone"}, seeds=1)
        shared, alone = (row["by_client"] for row in comparison.rows[:2])
        gains = comparison.results["alone"][0].summary["gains"]
        assert [own["gain"] for own in gains] == pytest.approx(
            [x["auc"] - y["auc"] for x, y in zip(shared, alone, strict=True)]
        )
        higher += sum(own["gain"] < 0 for own in gains)
        named += "Better alone" in str(comparison)
    assert higher > 8 and named <= 1
    problem = ff.Learning(ff.read_table(alike_sites(0, odd=3), "y", "site"))
    comparison = ff.compare(problem, {"shared": ff.FedNewton(), "alone": "alone"}, seeds=1)
    assert "Better alone: '3'." in str(comparison) and comparison.rows[-1]["name"] == "tuned at each site"


@pytest.mark.parametrize(
    ("method", "advice"),
    [(ff.FedAvg(), "Try more rounds; or"), (ff.FedRZO(), "or FedAvg"), (ff.FedNewton(), "the best linear model")],
    ids=["fedavg", "fedrzo", "fednewton"],
)
def test_advice_fits_the_method(method, advice):
    rng = np.random.default_rng(0)
    data = ff.read_table(rng.normal(size=(2000, 3)), rng.random(2000) < 0.2, clients=3)
    assert advice in ff.run(ff.Learning(data), method, 10).summary["warnings"][0]


def test_a_useful_model_of_a_rare_event_is_not_called_useless():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 2))
    data = ff.read_table(x, x[:, 0] + rng.logistic(size=6000) > 4, clients=3)
    (warning,) = ff.run(ff.Learning(data), ff.FedNewton()).summary["warnings"]
    assert "no better" not in warning and "choose a threshold" in warning
