"""A user's own loss, against closed forms and a linear programme."""

import os

import numpy as np
import pytest
from fleets import PATIENCE, listening, served, started
from no_gradients import in_units, least_pinball, missed_costs
from rows import pooled, written
from support import blobs, cli, cli_json, sha

import frugalfed as ff
from frugalfed.config.references import load_reference
from frugalfed.data.schema import Number
from frugalfed.data.units import as_given

pytestmark = pytest.mark.filterwarnings("ignore:The model is trained on your loss")
COSTS_PY = """
import numpy as np

def cost(predicted, labels):
    return np.array([[0, 1], [4, 0]])[labels, predicted.argmax(axis=1)]
"""


def leavers(seed=0, rows=300):
    """The chance of leaving is the logistic function of `use`."""
    rng = np.random.default_rng(seed)
    use = rng.normal(-1, 1.5, rows)
    return {"use": use, "left": np.where(rng.logistic(size=rows) < use, "yes", "no")}


def prices(seed=0, rows=600):
    """Six rows in ten are near 1000 + 100 size, and the others far above."""
    rng = np.random.default_rng(seed)
    size = rng.uniform(0, 10, rows)
    extra = np.where(rng.random(rows) < 0.6, rng.normal(0, 5, rows), rng.uniform(100, 900, rows))
    return {"size": size, "price": 1000 + 100 * size + extra}


def off_by_20(predicted, labels):
    return abs(predicted - labels) > 20


def boundary(result):
    terms = result.model.coefficients()
    return -terms["(intercept)"] / terms["use"]


def test_a_table_of_costs_moves_the_boundary_to_where_bayes_has_it():
    test = leavers(1)
    data = ff.read_table(leavers(rows=4000), "left", clients=2, test=test)
    with pytest.warns(ff.RunWarning, match="not calibrated"):
        result = ff.run(ff.Learning(data, loss=missed_costs(4)), rounds=60)
    assert boundary(result) == pytest.approx(np.log(1 / 4), abs=0.25)
    wrong = result.model.predict(test) != test["left"]
    assert result.summary["test_loss"] == pytest.approx(np.mean(wrong * np.where(test["left"] == "yes", 4, 1)))


@pytest.mark.parametrize("method", [None, ff.FedRZOScalar(directions=2)], ids=["default", "scalars"])
@pytest.mark.slow
def test_a_tolerance_that_is_flat_at_the_start_finds_the_common_price(method):
    data = ff.read_table(prices(), "price", clients=2, test=prices(1))
    result = ff.run(ff.Learning(data, loss=off_by_20), method, 80)
    assert result.history[0]["test_loss"] > 0.95 and result.summary["test_loss"] < 0.47
    assert result.model.predict({"size": [5.0]}) == pytest.approx(1500, abs=15) and result.summary["warnings"] == []


@pytest.mark.parametrize(("loss", "share", "factor"), [("quantile:0.8", 0.8, 1), ("absolute", 0.5, 2)])
def test_a_quantile_ends_at_the_linear_programmes_optimum(loss, share, factor):
    data = ff.read_table(prices(), "price", clients=1, test=0)
    least = factor * least_pinball(data.features, in_units(data, data.labels), share)
    assert least * 0.9999 < ff.run(ff.Learning(data, loss=loss), rounds=80).summary["loss"] < least * 1.01


def test_neither_the_units_of_a_loss_nor_a_constant_in_it_change_the_model():
    data = ff.read_table(prices(), "price", clients=1)
    plain, large = (
        ff.run(ff.Learning(data, loss=lambda *rows, a=a, b=b: a * off_by_20(*rows) + b), rounds=35)
        for a, b in ((1, 0), (2**20, 2**30))
    )
    assert large.summary["status"] == "finished" and large.x == pytest.approx(plain.x, abs=1e-3)


@pytest.mark.slow
def test_a_loss_without_a_value_for_some_predictions_still_learns():
    table = prices()
    table["price"] -= 950
    problem = ff.Learning(ff.read_table(table, "price", clients=1), loss=lambda p, y: abs(np.log(p / y)))
    assert ff.run(problem, rounds=100).model.predict({"size": [5.0]}) == pytest.approx(550, abs=25)


@pytest.mark.parametrize("classes", [0, 2, 4, 15])
def test_the_stand_ins_slopes_are_its_derivatives(classes):
    rng = np.random.default_rng(0)
    if classes:
        costs = rng.random((classes, classes))
        problem = ff.Learning(blobs(classes=classes), loss=lambda p, y: costs[y, p.argmax(axis=1)])
    else:
        problem = ff.Learning(ff.read_table(prices(), "price"), loss=off_by_20)
    labels = problem.data.labels[:50]
    outputs, direction = rng.normal(size=(2, 50, classes or 1))
    outputs = outputs if classes else labels[:, None] + outputs / 10
    stand_in = problem.network.head.stand_in
    high, low = (stand_in(outputs + side * direction, labels)[0] for side in (1e-7, -1e-7))
    slopes = (stand_in(outputs, labels)[1] * direction).sum(axis=1)
    assert abs(slopes).max() > 0.01 and slopes == pytest.approx((high - low) / 2e-7, abs=1e-5)


def test_with_more_classes_a_costly_answer_is_given_less_often():
    data = blobs(600, classes=4, clients=1, features=1)
    costs = 1 - np.eye(4)
    costs[:, 2] *= 20
    usual = ff.run(ff.Learning(data), ff.FedAvg(), 50).model.encoded_outputs(data.test_features).argmax(axis=1)
    own = ff.run(ff.Learning(data, loss=lambda p, y: costs[y, p.argmax(axis=1)]), rounds=50)
    assert own.summary["test_loss"] < costs[data.test_labels.astype(int), usual].mean() / 2


def test_the_hinge_loss_is_scikit_learns_and_its_slopes_are_its_derivatives():
    from sklearn.metrics import hinge_loss

    data = blobs()
    result = ff.run(ff.Learning(data, loss="hinge"), rounds=5)
    outputs = result.model.encoded_outputs(data.test_features).astype(float) / 3
    task = result.model.task
    assert task.losses(outputs, data.test_labels).mean() == pytest.approx(hinge_loss(data.test_labels, outputs))
    change = task.losses(outputs * (1 + 1e-6), data.test_labels) - task.losses(outputs, data.test_labels)
    assert (task.slopes(outputs, data.test_labels) * outputs).sum(axis=1) == pytest.approx(change / 1e-6, abs=1e-6)
    assert result.summary["accuracy"] > 0.8


def test_short_decimals_come_back_from_float32_as_they_were_given():
    values = np.round(np.random.default_rng(0).exponential(300, 1000), 2) * (np.arange(1000) % 3 > 0)
    column = Number("x", values.mean(), values.std())
    assert np.array_equal(as_given(((values - column.mean) / column.scale).astype(np.float32), column), values)


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        (lambda p, y: np.mean(abs(p - y)), "one number a row"),
        (lambda p, y: 1 if p > y else 0, "failed with ValueError.*many rows at once"),
        (lambda p, y: abs(p - y) / y.sum(), "depends on that row alone"),
        (lambda p, y: y * 0, "same for every prediction"),
        (lambda p, y: p * np.nan, "must be finite"),
        ("quantile:90", "between 0 and 1"),
        ("hinge", "task='classify'"),
        ("costs.py:cost", "absolute"),
        (3, "must be a function"),
    ],
)
def test_a_bad_loss_is_refused_with_its_cause(loss, words):
    with pytest.raises(ff.InputError, match=words):
        ff.Learning(ff.read_table(prices(), "price"), loss=loss)


@pytest.mark.slow
def test_on_the_command_line_it_resumes_predicts_exports_and_reports(tmp_path):
    table = written(tmp_path / "churn.csv", leavers())
    (tmp_path / "costs.py").write_text(COSTS_PY)
    train = ("train", table, "--label", "left", "--clients", 2, "--loss", f"{tmp_path}/costs.py:cost")
    cli_json(*train, "--rounds", 3, "--out", tmp_path / "run")
    assert (
        cli_json("resume", tmp_path / "run", "--rounds", 6)["model_sha256"]
        == (cli_json(*train, "--rounds", 6)["model_sha256"])
    )
    (tmp_path / "costs.py").write_text(COSTS_PY.replace("4", "9"))
    assert "the loss" in cli("resume", tmp_path / "run", "--rounds", 9).stderr
    (tmp_path / "costs.py").unlink()
    assert cli("predict", tmp_path / "run", table).stdout.count("\n") == 301
    assert cli("export", tmp_path / "run", tmp_path / "model.onnx").exit_code == 0
    page = ff.report(tmp_path / "run").read_text()
    assert "Test loss" in page and "not calibrated" in page


def test_a_file_that_is_edited_within_a_second_runs_as_it_now_is(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    for cost in (4, 9):
        (path := tmp_path / "costs.py").write_text(f"cost = {cost}\n")
        os.utime(path, (1e9, 1e9))
        assert load_reference(f"{path}:cost") == cost


def test_a_named_loss_says_how_to_read_the_label(tmp_path):
    table = written(tmp_path / "stars.csv", {"use": np.cos(np.arange(90)), "stars": np.arange(90) % 3})
    summary = cli_json("train", table, "--label", "stars", "--loss", "absolute", "--rounds", 1)
    assert summary["test_loss"] == pytest.approx(summary["mae"])


def test_compare_judges_by_the_loss():
    problem = ff.Learning(ff.read_table(leavers(), "left", clients=2), loss=missed_costs(4))
    grid = {"step_size": [1e-4, 0.3]}
    comparison = ff.compare(problem, {"avg": ff.FedAvg(), "alone": "alone"}, grid=grid, seeds=1, rounds=3)
    assert {entry["metric"] for entry in comparison.scores["avg"]} == {"test_loss"}
    assert "| Test loss " in str(comparison) and "By test loss" in str(comparison)
    assert all(entry["test_loss"] > 0 for entry in comparison.rows[1]["by_client"])


@pytest.mark.parametrize(
    "options", [{"stream": ff.Stream(period=20)}, {"privacy": ff.Privacy(20, unit="row")}], ids=str
)
@pytest.mark.slow
def test_it_learns_the_costs_from_a_stream_and_under_privacy(options):
    data = ff.read_table(leavers(rows=3000), "left", clients=1, labels=["no", "yes"])
    problem = ff.Learning(data, loss=missed_costs(9), stream=options.get("stream"))
    result = ff.run(problem, rounds=90, privacy=options.get("privacy"))
    assert boundary(result) == pytest.approx(np.log(1 / 9), abs=0.9)
    assert any("not calibrated" in warning for warning in result.summary["warnings"])


@pytest.mark.parametrize("loss", [off_by_20, "quantile:0.8"])
def test_a_fleet_gives_the_simulators_model_and_no_code_travels(broker, loss):
    sites = {name: prices(seed, 100) for seed, name in enumerate("ab")}
    own = {"loss": loss} if callable(loss) else {}
    with listening(broker) as heard:
        fleet = served(broker, sites, ff.RemoteLearning(label="price", loss=loss), None, 6, joining=own)
    local = ff.run(ff.Learning(ff.read_table(pooled(sites), "price", "site"), loss=loss), rounds=6)
    assert sha(fleet) == sha(local) and fleet.summary["test_loss"] == pytest.approx(local.summary["test_loss"])
    assert b"off_by" not in b"".join(heard)


@pytest.mark.filterwarnings("ignore:Device")
def test_a_device_without_the_loss_or_with_another_is_refused(broker):
    remote = ff.RemoteLearning(label="price", loss=off_by_20)
    server = started(ff.serve, remote, ff.FedAvg(step_size=0.1), 1, broker=broker.address, clients=1)
    for own, words in ((None, "no code travels"), (lambda p, y: abs(p - y) > 30, "another formula or loss")):
        with pytest.raises(ff.InputError, match=words):
            ff.join(prices(), name="a", broker=broker.address, loss=own)
    ff.join(prices(), name="a", broker=broker.address, loss=off_by_20)
    assert server.result(PATIENCE).summary["status"] == "finished"
