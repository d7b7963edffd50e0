import numpy as np
import pytest
from support import blobs, cli, cli_json, sha

import frugalfed as ff

METHOD = ff.FedAvg(step_size=0.1)


def table(seed, wards, labels):
    rng = np.random.default_rng(seed)
    dose = np.where(rng.random(90) < 0.1, np.nan, rng.normal(5 * seed, 1 + seed, 90))
    return {"dose": dose, "ward": rng.choice(wards, 90), "y": rng.choice(labels, 90)}


@pytest.mark.parametrize("model", [ff.Linear(), ff.MLP(hidden=[6, 4])])
@pytest.mark.parametrize("labels", [(["b", "c"], ["a", "b", "c"]), (np.linspace(0, 1, 50), np.linspace(5, 90, 50))])
@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
def test_with_more_classes_columns_and_another_scaling_it_starts_with_the_same_answers(model, labels):
    rows = {"new": np.random.default_rng(0).normal(size=90)} | table(2, ["w", "x", "y"], labels[1])
    earlier = ff.run(ff.Learning(ff.read_table(table(1, ["x", "y"], labels[0]), "y"), model), METHOD, 5)
    new = ff.run(ff.Learning(ff.read_table(rows, "y"), model), METHOD, 0, start_from=earlier).model
    if (old := earlier.model).classes:
        chances = new.probabilities(rows)[:, 1:]
        assert chances / chances.sum(axis=1, keepdims=True) == pytest.approx(old.probabilities(rows), abs=1e-5)
    else:
        assert new.predict(rows) == pytest.approx(old.predict(rows), abs=1e-4)


@pytest.mark.parametrize("method", ["fedavg", "fedrzo-scalar"])
def test_it_resumes_without_the_earlier_run_even_from_before_any_checkpoint(method, tmp_path):
    first = cli_json("train", "digits", "--method", "fedavg", "--rounds", 10, "--out", tmp_path / "a")
    second = cli_json(
        "train", "digits", "--method", method, "--rounds", 3, "--start-from", tmp_path / "a", "--out", tmp_path / "b"
    )
    assert ff.load(tmp_path / "b").history[0]["accuracy"] == first["accuracy"] < second["accuracy"] + 0.1
    assert (
        "has the hidden layers []" in cli("train", "digits", "--model", "mlp:3", "--start-from", tmp_path / "a").stderr
    )
    (tmp_path / "a").rename(tmp_path / "gone")
    for checkpoint in (tmp_path / "b").glob("checkpoint-*"):
        checkpoint.unlink()
    assert sha(ff.resume(tmp_path / "b")) == second["model_sha256"]


def test_a_black_box_starts_at_the_earlier_answer():
    problem = ff.BlackBox([lambda x, rng: np.sum((x - 3) ** 2)], [0.0, 1.0], bounds=(-9, 9))
    earlier = ff.run(problem, ff.FedSearch(), max_calls=30)
    assert ff.run(problem, ff.FedSearch(), 1, start_from=earlier).evaluations[0]["x"] == pytest.approx(earlier.x)
    with pytest.raises(ff.InputError, match="this run's kind"):
        ff.run(ff.Learning(blobs()), start_from=earlier)
