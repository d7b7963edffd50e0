import itertools

import numpy as np
import onnxruntime
import pytest
import statsmodels.api as sm
import torch
from fleets import served
from made_up_studies import estimates, fitted, reading, study
from sklearn.metrics import mean_poisson_deviance
from support import cli, sha

import frugalfed as ff
from frugalfed.tasks.risk_sets import RiskSets, ranked_pairs

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")


def counted_pairs(scores, times, events):
    """The pairs whose order is known, and those ranked rightly, one pair at a time."""
    known = right = 0
    for i, j in itertools.permutations(range(len(times)), 2):
        if events[i] and (times[i] < times[j] or (times[i] == times[j] and not events[j])):
            known, right = known + 1, right + (scores[i] > scores[j]) + (scores[i] == scores[j]) / 2
    return np.array([known, right])


def efron_loss(scores, times, events, weights):
    total = 0
    for time in np.unique(times[events]):
        tied, hazards = events & (times == time), weights * scores.exp()
        for gone in np.arange(tied.sum()) / tied.sum():
            total = total + weights[tied].mean() * (hazards[times >= time].sum() - gone * hazards[tied].sum()).log()
        total = total - (weights * scores)[tied].sum()
    return total


@pytest.mark.parametrize("seed", range(5))
def test_risk_sets_against_autograd_and_counting(seed):
    rng = np.random.default_rng(seed)
    inputs, times, events = rng.integers(-2, 3, (30, 2)) * 1.0, rng.integers(1, 8, 30), rng.random(30) < 0.6
    labels, beta = np.where(events, times, -times), rng.normal(size=2)
    sets = RiskSets(inputs @ beta, labels)

    def loss(beta, weights):
        return efron_loss(torch.tensor(inputs) @ beta, times, events, weights)

    at = (torch.tensor(beta), torch.ones(30, dtype=torch.float64))
    (hessian, _), (by_weight, _) = torch.autograd.functional.hessian(loss, at)
    assert sets.losses().sum() == pytest.approx(-sm.PHReg(times, inputs, events, ties="efron").loglike(beta))
    assert sets.slopes() @ inputs == pytest.approx(torch.autograd.functional.jacobian(loss, at)[0].numpy())
    assert sets.hessian(inputs) == pytest.approx(hessian.numpy())
    assert sets.row_gradients(inputs) == pytest.approx(by_weight.numpy())
    assert np.sum(ranked_pairs(inputs @ beta, labels), axis=1) / 2 == pytest.approx(
        counted_pairs(inputs @ beta, times, events)
    )


def test_counts_are_scored_by_their_deviance():
    table, test = study("count"), study("count", 1)
    result = fitted("count", table, test=test)
    summary = result.summary
    assert summary["deviance"] == summary["test_loss"]
    assert summary["deviance"] == pytest.approx(mean_poisson_deviance(test["y"], result.model.predict(test)))
    assert summary["constant"]["deviance"] == pytest.approx(mean_poisson_deviance(test["y"], [table["y"].mean()] * 300))
    assert summary["rmse"] == pytest.approx(np.sqrt(np.mean((test["y"] - result.model.predict(test)) ** 2)))


def test_survival_is_scored_by_its_concordance_within_sites():
    test = study("survival", 1, rows=150)
    result = fitted("survival", study("survival"), test=test)
    hazards, pairs = result.model.predict(test), []
    for entry in result.summary["by_client"]:
        pairs.append(
            counted_pairs(*(cells[test["site"] == entry["name"]] for cells in (hazards, test["y"], test["died"])))
        )
        assert entry["concordance"] == pytest.approx(pairs[-1][1] / pairs[-1][0])
    known, right = np.sum(pairs, axis=0)
    low, high = result.summary["intervals"]["concordance"]
    assert result.summary["concordance"] == pytest.approx(right / known) and 0.08 < high - low < 0.16


@pytest.mark.parametrize(("kind", "key"), [("count", "deviance"), ("survival", "concordance")])
@pytest.mark.slow
def test_other_methods_and_models_come_near_the_exact_fit(kind, key, tmp_path):
    table, test = study(kind, rows=900), study(kind, 1, rows=600)
    exact = fitted(kind, table, test=test)
    torch.manual_seed(0)
    module = ff.TorchModel(torch.nn.Linear(5, 1))
    for method, model in [(ff.FedAvg(local_steps=3), module), (ff.FedRZO(), None), (ff.FedAvg(), ff.MLP(hidden=[3]))]:
        result = fitted(kind, table, method, model, 15, test=test)
        assert result.summary[key] == pytest.approx(exact.summary[key], rel=0.1) and not result.summary["warnings"]
        assert abs(result.summary[key] - exact.summary[key]) < abs(
            result.summary[key] - result.summary["constant"][key]
        )
    result.export(tmp_path / "model.onnx")
    columns = {"age": test["age"], "dose": test["dose"] * 1.0, "ward": test["ward"].astype(object)}
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {k: v[:, None] for k, v in columns.items()}
    )
    assert found == pytest.approx(result.model.predict(test), rel=1e-4)
    assert (
        set(result.model.importance(test)) == set(columns) and "Is it good?" in ff.report(result, tmp_path).read_text()
    )


@pytest.mark.parametrize(("kind", "key"), [("count", "deviance"), ("survival", "concordance")])
@pytest.mark.parametrize("aggregator", [ff.Mean(), ff.Masked(), ff.Robust()], ids=repr)
def test_a_fleet_has_the_simulations_model_and_scores(kind, key, aggregator, broker):
    table = study(kind, visits=3)
    options, method = reading(kind, table) | {"test": 0.3}, ff.FedAvg(step_size=0.05)
    problem = ff.Learning(ff.read_table(table, min_count=5, **options))
    simulated = ff.run(problem, method, 3, aggregator=aggregator)
    fleet = served(broker, dict.fromkeys("abc", table), ff.RemoteLearning(**options), method, 3, aggregator=aggregator)
    assert sha(fleet) == sha(simulated)
    assert fleet.summary["intervals"][key] == pytest.approx(simulated.summary["intervals"][key], rel=0.1)
    assert fleet.summary[key] == pytest.approx(simulated.summary[key])


@pytest.mark.slow
def test_counts_learn_under_privacy_and_survival_is_refused():
    table = {name: cells for name, cells in study("count", rows=3000).items() if name != "ward"}
    data = ff.read_table(table, **reading("count", table) | {"test": 0.2})
    result = ff.run(ff.Learning(data), ff.FedAvg(step_size=0.3), 10, privacy=ff.Privacy(30, unit="row"))
    truth = fitted("count", table).model.predict(table)
    assert np.corrcoef(result.model.predict(table), truth)[0, 1] > 0.9 and 1 < result.summary["deviance"] < 1.8
    table = study("survival")
    data = ff.read_table(table, **reading("survival", table))
    with pytest.raises(ff.InputError, match="Survival cannot go with differential privacy"):
        ff.run(ff.Learning(data), ff.FedAvg(), 2, privacy=ff.Privacy(3))
    with pytest.raises(ff.InputError, match="Survival cannot go with a stream"):
        ff.run(ff.Learning(data, stream=ff.Stream(slots=5)), ff.FedAvg(), 2)


def test_the_ways_to_write_an_event():
    table = study("survival")
    wanted = estimates(fitted("survival", table))
    died = table["died"]
    for cells, options in [(died == 1, {}), (np.where(died, "Yes", "no"), {}), (died + 1, {"positive": 2})]:
        assert estimates(fitted("survival", table | {"died": cells}, **options)).equals(wanted)
    data = ff.read_table(table | {"died": [None, *died[1:]]}, "y", event="died", drop="site", test=0)
    assert (data.train_rows, data.names) == (299, ["0"]) and "Left out 1 row" in data.describe()


@pytest.mark.parametrize(
    ("kind", "change", "options", "words"),
    [
        ("survival", {"died": [1, 2] * 150}, {}, "Name the value that means the event in `positive`"),
        ("survival", {}, {"positive": "dead"}, "positive names 'dead'"),
        ("survival", {}, {"event": None}, "event is needed for survival"),
        ("survival", {}, {"task": "count"}, "cannot go with count"),
        ("survival", {"y": np.arange(300) - 1}, {}, "row 1: the label 'y' is -1, and must be a time"),
        ("survival", {"y": ["2024-01-02", "2024-03-04"] * 150}, {}, "holds dates"),
        ("count", {"y": np.arange(300) / 2}, {}, "row 2: the label 'y' is 0.5, and must be a count"),
        ("count", {"y": ["few", "many"] * 150}, {}, "row 1"),
    ],
)
def test_labels_that_cannot_be_used(kind, change, options, words):
    with pytest.raises(ff.InputError, match=words):
        fitted(kind, study(kind) | change, **options)


@pytest.mark.parametrize(("role", "column"), [("event", "died"), ("group", "patient")])
def test_a_server_cannot_use_a_column_that_the_site_drops(role, column, broker):
    table = study("survival", visits=2)
    with pytest.raises(ff.InputError, match=f"{role} is '{column}', which this device does not allow"):
        served(broker, {"a": table}, ff.RemoteLearning(**reading("survival", table)), joining={"drop": [column]})


@pytest.mark.parametrize("kind", ["count", "survival"])
def test_the_c_core_lacks_these_tasks_and_says_so(kind, tmp_path):
    table = study(kind)
    ff.run(ff.Learning(ff.read_table(table, **reading(kind, table))), ff.FedNewton(), out=tmp_path / "run")
    assert "a task or a loss other than" in cli("export", tmp_path / "run", tmp_path / "c", "--format", "c").stderr
