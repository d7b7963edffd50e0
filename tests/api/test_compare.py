from dataclasses import replace

import numpy as np
import pytest
from support import blobs, cli, cli_json, sha

import frugalfed as ff


def test_figures_are_those_of_paired_single_runs(digits):
    problem, methods = ff.Learning(digits), {"fast": ff.FedAvg(step_size=0.1), "slow": ff.FedAvg(step_size=0)}
    comparison = ff.compare(problem, methods, seeds=3, rounds=8, target=0.88)
    singles = [ff.run(problem, methods["fast"], 8, seed=seed) for seed in range(3)]
    assert list(map(sha, comparison.results["fast"])) == list(map(sha, singles))
    curves = np.array([[record["accuracy"] for record in single.history] for single in singles])
    fast, slow = comparison.rows
    assert (fast["accuracy"], fast["accuracy_std"]) == pytest.approx((curves[:, -1].mean(), curves[:, -1].std(ddof=1)))
    assert (fast["rounds_to_target"], slow["rounds_to_target"]) == (np.argmax(curves.mean(axis=0) >= 0.88), None)
    assert "never" in str(comparison)


def test_tuning_never_looks_at_test_rows(digits):
    # On these test rows, a model that learns nothing is perfect.
    rigged = replace(digits, test_labels=digits.test_labels * 0)
    comparison = ff.compare(ff.Learning(rigged), {"a": ff.FedAvg()}, seeds=1, rounds=5, grid={"step_size": [0, 0.1]})
    assert comparison.chosen == {"a": {"step_size": 0.1}}


def test_a_black_box_is_tuned_on_its_loss():
    problem = ff.BlackBox([lambda x, rng: x @ x], np.ones(3))
    comparison = ff.compare(problem, {"a": ff.FedRZO()}, seeds=2, rounds=10, grid={"step_size": [1e-4, 0.05, 9]})
    assert comparison.chosen == {"a": {"step_size": 0.05}}


def test_a_misspelt_grid_is_refused():
    with pytest.raises(ff.Error, match="'stepsize', which none"):
        ff.compare(ff.Learning(blobs()), {"a": ff.FedAvg()}, grid={"stepsize": [1, 2]})


@pytest.mark.slow
def test_the_command_crosses_lists_and_its_folder_makes_a_report(tmp_path):
    lists = "--method fedavg,fedrzo --selector fifo,ode --buffer 4 --step-size 0.001,0.01 --radius 0.1"
    rows = cli_json("compare", "digits", *lists.split(), "--rounds", 4, "--seeds", 2, "--out", tmp_path)["rows"]
    assert [row["name"] for row in rows] == ["fedavg, fifo", "fedavg, ode", "fedrzo, fifo", "fedrzo, ode"]
    assert all(row["max_stored_samples"] == 4 and row["seeds"] == 2 for row in rows)
    assert rows[1]["bytes_up"] > 1.5 * rows[0]["bytes_up"]
    assert cli("report", tmp_path).exit_code == 0
    page = (tmp_path / "report.html").read_text()
    assert "A comparison of 4" in page and "What the buffers hold" in page


def test_a_list_of_models_keeps_each_ones_own_commas():
    rows = cli_json("compare", "digits", "--model", "linear,mlp:8,4,relu:2", "--rounds", 1, "--seeds", 1)["rows"]
    assert [row["name"] for row in rows] == ["linear", "mlp:8,4", "relu:2"]
