"""Every figure against scikit-learn's, on the same predictions."""

import numpy as np
import pytest
from fleets import listening, served, started
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve
from support import blobs

import frugalfed as ff
from frugalfed.fleet import messages
from frugalfed.storage import wire
from frugalfed.tasks import ranking

METHOD = ff.FedAvg(step_size=0.1)


def rows(count, seed, kind, only=None):
    rng = np.random.default_rng(seed)
    table = {"a": rng.normal(size=count), "b": rng.normal(size=count)}
    signal = 1.5 * table["a"] - table["b"] + rng.logistic(size=count)
    labels = {
        "two": np.where(signal > 1, "yes", "no"),
        "four": np.digitize(signal, [-2, 0, 3]),
        "number": 50 + 9 * signal,
    }
    return table | {"y": labels[kind] if only is None else np.full(count, only)}


def sites_of(kind, size=150):
    """Training and test rows. One site's test rows have one label, and another has three test rows."""
    only = {"two": "no", "four": 1, "number": 41.5}[kind]
    tests = {
        "big": rows(size, 1, kind),
        "other": rows(90, 2, kind),
        "same": rows(12, 3, kind, only),
        "tiny": rows(3, 5, kind),
    }
    return {name: (rows(80, 10 + place, kind), test) for place, (name, test) in enumerate(tests.items())}


def joined(tables):
    site = [name for name, own in tables.items() for _ in own["y"]]
    return {column: np.concatenate([own[column] for own in tables.values()]) for column in "aby"} | {"site": site}


def scikit_learns(model, table):
    truth, answers = table["y"], model.predict(table)
    if not model.classes:
        errors = {
            "rmse": metrics.root_mean_squared_error(truth, answers),
            "mae": metrics.mean_absolute_error(truth, answers),
        }
        return errors | ({"r2": metrics.r2_score(truth, answers)} if np.ptp(truth) else {})
    chances, labels = model.probabilities(table), model.labels
    found = {
        "accuracy": metrics.accuracy_score(truth, answers),
        "brier_score": metrics.brier_score_loss(truth, chances, labels=labels),
    }
    asked = [place for place in range(len(labels) == 2, len(labels)) if 0 < np.mean(truth == labels[place]) < 1]
    for name, score in {"auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}.items():
        found |= {name: np.mean([score(truth == labels[place], chances[:, place]) for place in asked])} if asked else {}
    for name, label in {"specificity": "no", "sensitivity": "yes"}.items():
        found |= {name: metrics.recall_score(truth, answers, pos_label=label)} if label in truth.tolist() else {}
    came_true, scores = (truth == "yes", chances[:, 1]) if len(labels) == 2 else (truth == answers, chances.max(axis=1))
    observed, predicted = calibration_curve(came_true, scores, n_bins=10)
    counts = np.histogram(scores, np.linspace(0, 1, 11))[0]
    return found | {"calibration_error": np.average(abs(observed - predicted), weights=counts[counts > 0])}


def assert_agrees(figures, wanted, tolerance=1e-5):
    assert {key: figures.get(key) for key in wanted} == pytest.approx(wanted, abs=tolerance)
    assert ("auc" in figures, "r2" in figures) == ("auc" in wanted, "r2" in wanted)
    assert all(low - 1e-9 <= figures[key] <= high + 1e-9 for key, (low, high) in figures["intervals"].items())


def in_a_fleet(broker, sites, **joining):
    for name, (training, test) in sites.items():
        started(ff.join, training, name=name, broker=broker.address, test=test, **joining)
    return served(broker, {}, ff.RemoteLearning(label="y"), METHOD, 10, clients=len(sites))


@pytest.mark.parametrize("kind", ["two", "four", "number"])
@pytest.mark.parametrize("where", ["simulation", "fleet"])
def test_overall_and_by_site(kind, where, request):
    sites = sites_of(kind)
    training, test = (joined({name: own[part] for name, own in sites.items()}) for part in (0, 1))
    if where == "fleet":
        result = in_a_fleet(request.getfixturevalue("broker"), sites, min_count=1)
    else:
        result = ff.run(ff.Learning(ff.read_table(training, "y", "site", test=test)), METHOD, 10)
    assert_agrees(result.summary, scikit_learns(result.model, test))
    assert [entry["name"] for entry in result.summary["by_client"]] == list(sites)
    for entry in result.summary["by_client"]:
        assert_agrees(entry, scikit_learns(result.model, sites[entry["name"]][1]))
    if kind == "two":
        chances = result.model.probabilities(test)[:, 1]
        for row in result.summary["thresholds"]:
            (true_no, false_yes), (false_no, true_yes) = metrics.confusion_matrix(
                test["y"] == "yes", chances >= row["threshold"]
            )
            wanted = true_yes / (true_yes + false_no), true_no / (true_no + false_yes)
            assert (row["sensitivity"], row["specificity"]) == pytest.approx(wanted)
            assert (row["precision"] or 0) * (true_yes + false_yes) == pytest.approx(true_yes)
        assert result.summary["constant"]["accuracy"] == pytest.approx(np.mean(test["y"] == "no"))
        assert result.summary["by_client"][2]["constant"]["accuracy"] == 1


@pytest.mark.parametrize("kind", ["two", "four"])
def test_under_a_sites_rules_no_group_of_scores_has_under_five_rows(kind, broker):
    sites = sites_of(kind, 3000)
    with listening(broker, "frugalfed/default/from/#") as heard:
        result = in_a_fleet(broker, sites)
    replies = [own.reply for own in map(messages.decode_up, heard) if isinstance(own, messages.Answer)]
    groups = [own["groups"] for own in (wire._decoded(reply, wire._REPLY)[1] for reply in replies) if "groups" in own]
    assert len(groups) == 3 and np.concatenate(groups)[:, 2].min() == 5
    told = joined({name: own[1] for name, own in sites.items() if name != "tiny"})
    assert_agrees(result.summary, scikit_learns(result.model, told), 0.002)
    assert result.summary["by_client"][1]["auc"] == pytest.approx(scikit_learns(result.model, sites["other"][1])["auc"])


@pytest.mark.parametrize(("places", "typical_error"), [(9, 0.0015), (0, 0.006)], ids=["distinct", "tied"])
def test_groups_of_five_keep_the_auc_of_240_rows(places, typical_error):
    rng, errors = np.random.default_rng(0), []
    for _ in range(40):
        truth = rng.integers(2, size=(4, 60))
        scores = stats.logistic.cdf(np.round(rng.normal(2 * truth - 1), places))
        groups = [
            ranking.score_groups(np.column_stack([1 - own, own]), right, 5, 600)
            for own, right in zip(scores, truth, strict=True)
        ]
        errors.append(
            ranking.Ranked.of(np.concatenate(groups)).auc() - metrics.roc_auc_score(truth.ravel(), scores.ravel())
        )
    assert np.sqrt(np.mean(np.square(errors))) < typical_error


def test_intervals_cover_the_truth_about_19_times_in_20():
    model, rng, covered = ff.run(ff.Learning(blobs(classes=2)), METHOD, 0).model, np.random.default_rng(0), []
    truths = {"auc": stats.norm.cdf(2**0.5), "accuracy": stats.norm.cdf(1), "sensitivity": stats.norm.cdf(1)}
    for _ in range(400):
        labels = rng.integers(2, size=80)
        outputs = np.column_stack([np.zeros(80), rng.normal(2 * labels - 1)])
        intervals = model.task.judged(model.task.final_sums(outputs, labels))["intervals"]
        covered.append([intervals[key][0] < truth < intervals[key][1] for key, truth in truths.items()])
    assert np.mean(covered, axis=0) == pytest.approx(0.955, abs=0.03)


@pytest.mark.parametrize("kind", ["two", "four", "number"])
def test_a_model_that_is_no_better_than_a_constant_is_warned_of(kind):
    problem = ff.Learning(ff.read_table(rows(600, 0, kind), "y"))
    assert ff.run(problem, METHOD, 10).summary["warnings"] == []
    with pytest.warns(ff.RunWarning, match="no better than a constant"):
        ff.run(ff.Learning(ff.read_table(rows(600, 0, kind) | {"y": rows(600, 1, kind)["y"]}, "y")), METHOD, 10)
