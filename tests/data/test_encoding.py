import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from support import shared

import frugalfed as ff
from frugalfed.data.schema import Moments

RNG = np.random.default_rng(0)
COLUMNS = {"a": RNG.normal(size=90), "y": np.arange(90) % 2}


def test_merged_summaries_equal_pooled_ones():
    values = np.where(RNG.random((90, 3)) < 0.3, np.nan, RNG.normal(5, 2, (90, 3)))
    values[:10, 0] = np.nan
    merged = Moments.merged(map(Moments.of, np.split(values, [10, 11, 50])))
    np.testing.assert_allclose(merged.mean, np.nanmean(values, axis=0))
    np.testing.assert_allclose(merged.deviation, np.nanstd(values, axis=0))


def test_a_column_near_two_billion_that_varies_by_tens():
    small = RNG.normal(0, 30, 90)
    data = ff.read_table(COLUMNS | {"a": 1.7e9 + small}, "y", test=0)
    np.testing.assert_allclose(data.features[:, 0], (small - small.mean()) / small.std(), atol=1e-6)


def test_only_training_rows_are_fitted():
    data = ff.read_table(COLUMNS | {"kind": [f"k{i % 40}" for i in range(90)]}, "y", test=0.6, keep=["kind"])
    assert data.features[:, 0].mean() == pytest.approx(0, abs=1e-6)
    assert data.features[:, 1:].any(axis=0).all()
    assert not data.test_features[:, 1:].any(axis=1).all()


def test_what_is_left_out_is_said():
    extra = {
        "n": np.arange(90) + 5,
        "PatientID": RNG.permutation(10**5)[:90],
        "name": [f"person {i}" for i in range(90)],
        "same": [0.1] * 90,
        "blank": [None] * 90,
        "paid": RNG.permutation(10**5)[:90],
        "y": [None, "?", *COLUMNS["y"][2:]],
    }
    data = ff.read_table(COLUMNS | extra, "y", clients=2)
    assert [column.name for column in data.schema.columns] == ["a", "paid"]
    for line in (
        "row number: 'n'",
        "identifier: 'PatientID'",
        "free text: 'name'",
        "constant: 'same'",
        "empty: 'blank'",
    ):
        assert line in data.describe()
    assert "Left out 2 rows without a label" in data.describe()
    assert data.train_rows + len(data.test_labels) == 88


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        (np.arange(90) % 3 * 5.0, None, ["0", "5", "10"]),
        (np.arange(90) % 3, "regress", None),
        (np.arange(90) % 30, None, None),
        (np.arange(90) % 3 / 2, None, None),
        (np.arange(90) % 2 == 0, None, ["false", "true"]),
        (["Yes", "Yes", "yes.", "No", "No", " NO"] * 15, None, ["No", "Yes"]),
        (["m²", "µm"] * 45, None, ["m²", "µm"]),
        (["A", "a"] * 45, None, ["A", "a"]),
    ],
)
def test_the_task_and_classes(labels, task, classes):
    assert ff.read_table(COLUMNS | {"y": labels}, "y", task=task).schema.classes == classes


def test_regression_answers_in_the_users_units():
    data = ff.read_table(COLUMNS | {"y": 1e6 + 500 * COLUMNS["a"]}, "y")
    result = ff.run(ff.Learning(data), ff.FedAvg(), 50)
    assert result.summary["rmse"] < 1
    assert result.model.predict({"a": 2.0}) == pytest.approx([1e6 + 1000], abs=1)


def test_a_test_label_that_training_never_saw_counts_as_wrong():
    data = ff.read_table(COLUMNS | {"a": COLUMNS["y"] + 0.1 * COLUMNS["a"]}, "y", test={"y": [0, 1, 7], "a": [0, 1, 1]})
    assert ff.run(ff.Learning(data), ff.FedAvg(), 20).summary["accuracy"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("method", [ff.FedRZO(), ff.FedAvg()], ids=["fedrzo", "fedavg"])
@pytest.mark.parametrize("seed", range(3))
def test_heart_is_within_three_points_of_scikit_learn(method, seed):
    frame = pl.read_csv(shared("heart/heart_by_hospital.csv"), infer_schema=False)
    data = ff.read_table(frame.with_columns(pl.col("num") != "0"), "num", "hospital", seed=seed)
    peer = LogisticRegression().fit(data.features, data.labels).score(data.test_features, data.test_labels)
    assert ff.run(ff.Learning(data), method, seed=seed).summary["accuracy"] > peer - 0.03
