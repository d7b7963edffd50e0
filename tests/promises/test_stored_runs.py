"""format-1/ has folders as a release left them. Users have such folders, so these are never made again.

study/expected.json has release 0.1's first predictions, and the start of its x after resuming to round 9. That of
study-0.2 has the end of the x that an unbroken run had there, except for private runs: their noise is bound to the
bits of what it hides, so another processor draws other noise.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from fleets import PATIENCE, started
from support import cli_json, copy_of_stored

import frugalfed as ff

STORED = Path(__file__).with_name("format-1")
EXPECTED = json.loads((STORED / "study" / "expected.json").read_text())
LATER = json.loads((STORED / "study-0.2" / "expected.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore:The run began with another version")


def copied(name, tmp_path):
    """A copy, with the paths in its runs pointed at the copy."""
    return copy_of_stored(STORED / name, tmp_path / name)


@pytest.fixture
def study(tmp_path):
    return copied("study", tmp_path)


@pytest.fixture
def later(tmp_path):
    """With the made-up keys that these runs had, so that no file in the repository looks like a secret."""
    folder = copied("study-0.2", tmp_path)
    keys = {f"fleet/{name}": bytes([byte]) * 32 for byte, name in enumerate(["n", "s", "server", "w"], 1)}
    for name, key in (keys | dict.fromkeys(["private-rows", "private-clients"], bytes(range(32)))).items():
        (folder / name / "secret.key").write_bytes(key)
    return folder


@pytest.mark.parametrize("kind", EXPECTED)
def test_a_stored_run_loads_predicts_and_resumes_as_it_did(kind, study):
    saved = ff.load(study / kind)
    if "outputs" in EXPECTED[kind]:
        outputs = (saved.probabilities if saved.model.classes else saved.predict)(study / "patients.csv")
        np.testing.assert_allclose(outputs[:4], EXPECTED[kind]["outputs"], atol=1e-5)
    summary = cli_json("resume", study / kind, "--rounds", 9)
    assert set(saved.summary) <= set(summary)
    resumed = ff.load(study / kind)
    assert [record["round"] for record in resumed.history] == [0, 3, 6, 9][-len(saved.history) - 1 :]
    np.testing.assert_allclose(resumed.x[:6], EXPECTED[kind]["resumed"], atol=2e-3)
    assert np.abs(resumed.x - saved.x).max() > 2e-3


def test_a_run_from_before_rank_one_keeps_its_signs_through_two_restarts(study):
    folder = study / "scalar"
    for rounds in (8, 9):
        resumed = ff.resume(folder, rounds=rounds)
    np.testing.assert_allclose(resumed.x[:6], EXPECTED["scalar"]["resumed"], atol=2e-3)


@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
def test_a_rank_one_run_ends_as_an_unbroken_one(tmp_path):
    folder = copied("rank-one", tmp_path)
    saved = ff.load(folder)
    resumed = ff.resume(folder, rounds=9)
    np.testing.assert_allclose(resumed.x[-6:], json.loads((folder / "expected.json").read_text()), atol=1e-3)
    assert np.abs(resumed.x[-6:] - saved.x[-6:]).max() > 0.02
    # A client whose stored copy failed its checksum would have cost another exchange.
    assert resumed.summary["exchanges"] == 9


def test_a_stored_run_on_a_named_set(tmp_path):
    folder = shutil.copytree(STORED / "synthetic", tmp_path / "run")
    saved, data = ff.load(folder), ff.load_dataset("synthetic", clients=2, rows=400)
    predicted = saved.predict(data.test_features).astype(str)
    assert np.mean(predicted == data.test_labels.astype(int).astype(str)) == saved.summary["accuracy"]
    resumed = ff.resume(folder, rounds=9)
    assert [record["round"] for record in resumed.history] == [0, 3, 6, 9]
    assert resumed.summary["loss"] < saved.history[0]["loss"] and not np.array_equal(resumed.x, saved.x)


ROWS = [{"u": float(np.sin(row) + 3 * (row % 2)), "kind": "ab"[row % 3 > 0], "y": "ny"[row % 2]} for row in range(40)]
PROBLEM = ff.RemoteLearning(label="y", warm_up=30, stream=ff.Stream(slots=4, period=5, selector=ff.ODE(), chunk=3))
METHOD = ff.Scaffnew(step_size=0.05)


def run_fleet(folder, broker, live_rows, rounds):
    devices = [
        started(ff.join, rows, name=name, broker=broker.address, out=folder / name)
        for name, rows in (("table", ROWS), ("live", iter(live_rows)))
    ]
    result = ff.serve(PROBLEM, METHOD, rounds, broker=broker.address, clients=2, out=folder / "server")
    return result, [device.result(PATIENCE) for device in devices]


def test_a_stored_fleet_loads_predicts_and_goes_on_with_its_devices_state(broker, tmp_path, caplog):
    folder = shutil.copytree(STORED / "fleet", tmp_path / "fleet")
    for name in ("server", "table", "live"):
        assert list(ff.load(folder / name).predict(ROWS)) == [row["y"] for row in ROWS]
    before = ff.load(folder / "server").summary
    result, (_, live) = run_fleet(folder, broker, ROWS[:1], 9)
    assert [record["round"] for record in result.history] == list(range(10))
    assert result.summary["loss"] < before["loss"] and "not the one that the server knows" not in caplog.text
    assert (live.summary["arrivals"], live.summary["max_stored_samples"]) == (41, 4)
    assert set(before) <= set(result.summary)


@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
@pytest.mark.parametrize("kind", LATER)
def test_a_run_of_release_0_2_predicts_as_it_did_and_ends_as_an_unbroken_one(kind, later):
    saved = ff.load(later / kind)
    np.testing.assert_allclose(saved.probabilities(later / "reviews.csv")[:4], LATER[kind]["outputs"], atol=1e-5)
    twin = shutil.copytree(later / kind, later / "twin")
    resumed = ff.resume(later / kind)
    assert [record["round"] for record in resumed.history] == [0, 3, 6, 9]
    if "unbroken" in LATER[kind]:
        np.testing.assert_allclose(resumed.x[-6:], LATER[kind]["unbroken"], atol=1e-3)
    else:
        assert np.array_equal(resumed.x, ff.resume(twin).x) and not np.array_equal(resumed.x, saved.x)
        assert resumed.summary["releases"] == [own | {"failure_chance": 0} for own in saved.summary["releases"]]
        assert resumed.summary["epsilon"] == pytest.approx(saved.summary["epsilon"])


def test_a_stored_search_keeps_its_log_and_goes_on_to_the_optimum(later):
    log = (later / "search" / "evaluations.csv").read_text()
    assert ff.resume(later / "search", max_calls=200).x == pytest.approx([1.5, 1.5], abs=1e-3)
    assert (later / "search" / "evaluations.csv").read_text().startswith(log)


def test_a_stored_comparison(later):
    found = ff.load(later / "comparison")
    assert found.values("fedavg", "loss") == pytest.approx([0.66363383])
    assert found.values("fedprox", "loss") == pytest.approx([0.66383615])
    assert "fedprox" in ff.report(later / "comparison").read_text()


@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
def test_a_stored_private_fleet_goes_on_and_is_not_charged_twice(broker, later):
    fleet, rules = later / "fleet", {"max_epsilon": 10, "require_masking": True, "drop": ["review"]}
    before, spent = ff.load(fleet / "server"), json.loads((fleet / "n" / "spent.json").read_text())
    np.testing.assert_array_equal(ff.load(fleet / "n").x, before.x)
    devices = [
        started(ff.join, later / "reviews.csv", name=name, broker=broker.address, out=fleet / name, **rules)
        for name in "nsw"
    ]
    options = {"aggregator": ff.Masked(), "privacy": ff.Privacy(8, unit="row"), "eval_every": 3, "clients": 3}
    problem = ff.RemoteLearning(label="liked", client="site")
    result = ff.serve(problem, ff.FedAvg(), 9, broker=broker.address, out=fleet / "server", **options)
    assert [device.result(PATIENCE).summary["status"] for device in devices] == ["finished"] * 3
    assert [record["round"] for record in result.history] == [0, 3, 6, 9] and not np.array_equal(result.x, before.x)
    ((run, account),) = json.loads((fleet / "n" / "spent.json").read_text()).items()
    assert account["releases"] == [release | {"failure_chance": 0} for release in spent[run]["releases"]]
    assert spent[run]["answered"]["updates"].items() < account["answered"]["updates"].items()
    assert sum(account["answered"]["updates"].values()) == 9 * ff.FedAvg().local_steps
