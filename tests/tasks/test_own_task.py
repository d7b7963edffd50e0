"""A task of the user's own, against independent answers."""

import runpy
from dataclasses import dataclass

import numpy as np
import pytest
from fleets import served
from sklearn.linear_model import PoissonRegressor
from support import ROOT, blobs, cli, cli_json, sha

import frugalfed as ff

EXAMPLE = ROOT / "examples" / "own_task.py"
Counts = runpy.run_path(EXAMPLE)["Counts"]


def visits(seed=0, rows=600):
    rng = np.random.default_rng(seed)
    age = rng.uniform(20, 80, rows)
    dose = rng.normal(size=rows)
    return {"age": age, "dose": dose, "visits": rng.poisson(np.exp(0.03 * age - 0.2 * dose - 1))}


def poisson_loss(means, counts):
    return np.mean(means - counts * np.log(means))


def test_the_example_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 80


def test_it_reaches_the_fit_of_scikit_learn_and_is_scored_in_the_users_units():
    train, test = visits(), visits(1)
    data = ff.read_table(train, "visits", task="regress", test=test)
    result = ff.run(ff.Learning(data, task=Counts()), ff.FedAvg(step_size=0.1, local_steps=1, batch_size=999), 400)
    fit = PoissonRegressor(alpha=0, solver="newton-cholesky").fit(np.c_[train["age"], train["dose"]], train["visits"])
    means = fit.predict(np.c_[test["age"], test["dose"]])
    assert list(result.model.coefficients().values()) == pytest.approx([*fit.coef_, fit.intercept_], abs=1e-4)
    assert result.model.predict(test) == pytest.approx(means, rel=1e-4)
    assert result.summary["test_loss"] == pytest.approx(poisson_loss(means, test["visits"]), abs=1e-4)
    assert result.summary["mae"] == pytest.approx(abs(means - test["visits"]).mean(), abs=1e-4)
    assert result.history[-2]["test_loss"] < result.history[0]["test_loss"]


@pytest.mark.slow
def test_on_the_command_line_it_resumes_predicts_reports_and_starts_another_run(tmp_path):
    table, rows = tmp_path / "visits.csv", visits()
    table.write_text(
        "\n".join(["age,dose,visits", *(",".join(map(str, row)) for row in zip(*rows.values(), strict=True))])
    )
    train = ("train", table, "--label", "visits", "--method", "fedavg", "--task", f"{EXAMPLE}:Counts")
    cli_json(*train, "--rounds", 10, "--out", tmp_path / "run")
    resumed = cli_json("resume", tmp_path / "run", "--rounds", 30)
    assert resumed["model_sha256"] == cli_json(*train, "--rounds", 30)["model_sha256"]
    predicted = np.array(cli("predict", tmp_path / "run", table).stdout.split()[1:], float)
    assert predicted.min() > 0 and predicted.mean() == pytest.approx(rows["visits"].mean(), rel=0.1)
    assert "Test loss" in ff.report(tmp_path / "run").read_text()
    assert cli_json(*train, "--rounds", 0, "--start-from", tmp_path / "run")["test_loss"] == pytest.approx(
        resumed["test_loss"]
    )
    assert "another kind" in cli(*train[:-1], "regress", "--start-from", tmp_path / "run").stderr
    assert "makes its own answers" in cli("export", tmp_path / "run", tmp_path / "model.onnx").stderr


def test_a_fleet_gives_the_simulators_model_and_a_negative_loss_is_a_loss(broker):
    sites = {name: visits(seed, 100) for seed, name in enumerate("ab")}
    for table in sites.values():
        table["visits"] += 9
    method = ff.FedAvg(step_size=0.01)
    fleet = served(
        broker, sites, ff.RemoteLearning(label="visits", task=Counts()), method, 9, joining={"task": Counts()}
    )
    pooled = {name: np.concatenate([table[name] for table in sites.values()]) for name in sites["a"]}
    data = ff.read_table(pooled, "visits", np.repeat([*sites], 100), task="regress")
    local = ff.run(ff.Learning(data, task=Counts()), method, 9)
    assert sha(fleet) == sha(local) and fleet.summary["warnings"] == []
    assert fleet.summary["test_loss"] == pytest.approx(local.summary["test_loss"]) and local.summary["test_loss"] < 0


def test_a_task_made_in_python_is_given_again_and_cannot_be_left_out(tmp_path):
    data = ff.read_table(visits(), "visits", task="regress")
    result = ff.run(ff.Learning(data, task=Counts()), ff.FedAvg(), 3, out=tmp_path)
    with pytest.raises(ff.InputError, match="Pass it in Python as task="):
        ff.load(tmp_path).predict(visits(1))
    assert np.array_equal(ff.load(tmp_path, task=Counts()).predict(visits(1)), result.model.predict(visits(1)))
    with pytest.raises(ff.InputError, match="cannot go on"):
        ff.resume(tmp_path, 5, problem=ff.Learning(data))


def test_a_task_that_does_not_fit_the_label_or_the_model_is_refused():
    with pytest.raises(ff.InputError, match=r"read as classes\. Read the table with task='regress'"):
        ff.Learning(blobs(), task=Counts())
    with pytest.raises(ff.InputError, match="needs 3 outputs, and the model has 1"):
        ff.Learning(blobs(), ff.ReLUNetwork(), task=ff.Classification())


@dataclass(frozen=True)
class Restated(ff.Classification):
    """The usual loss, in a form that the kernels do not know."""

    def losses(self, outputs, labels):
        return super().losses(outputs, labels)


@pytest.mark.parametrize("last_layer", [False, True])
def test_without_kernels_a_rows_value_is_the_kernels(last_layer):
    data, model = blobs(), ff.MLP(hidden=[5], l2=0.1)
    plain, compiled = (ff.Learning(data, model, task=task).network for task in (Restated(), None))
    w, direction = np.random.default_rng(0).normal(size=(2, plain.size)).astype(np.float32)
    found, wanted = (
        network.values_and_sum(w, direction, data.features, data.labels, last_layer=last_layer)
        for network in (plain, compiled)
    )
    assert compiled.has_kernels and not plain.has_kernels
    assert np.concatenate(found) == pytest.approx(np.concatenate(wanted), rel=1e-4, abs=1e-4)
