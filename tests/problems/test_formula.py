"""A user's formula, against SciPy's fit of the pooled rows."""

import numpy as np
import pytest
from fleets import listening, served
from no_gradients import fading
from rows import live, pooled, written
from scipy.optimize import curve_fit
from support import blobs, cli, cli_json

import frugalfed as ff

BOUNDS = {"new": (1, 5), "rate": ff.Range(1e-6, 1, log=True)}
FADING = ff.Formula(fading, BOUNDS)
FORMULA_PY = """
import numpy as np
import frugalfed as ff

fading = ff.Formula(
    lambda p, c: p["new"] * np.exp(-p["rate"] * c["cycles"]), {"new": (1, 5), "rate": ff.Range(1e-6, 1, log=True)}
)
"""


def cells(seed, rows):
    rng = np.random.default_rng(seed)
    cycles = rng.integers(0, 600 + 600 * seed, rows)
    return {"cycles": cycles, "charge": 3.2 * np.exp(-4e-4 * cycles) + rng.normal(0, 0.05, rows)}


SITES = {"a": cells(0, 150), "b": cells(1, 450)}
ROWS = pooled(SITES)
DATA = ff.read_table(ROWS, "charge", "site", test=0)
FIT = curve_fit(lambda x, new, rate: new * np.exp(-rate * x), ROWS["cycles"], ROWS["charge"], [3, 1e-3])[0]
EXPECTED = dict(zip(BOUNDS, FIT, strict=True))


def test_the_search_gives_the_pooled_fit_and_predicts_in_the_users_units():
    result = ff.run(ff.Learning(DATA, FADING), max_calls=240)
    assert result.summary["method"] == "FedSearch" and result.parameters == pytest.approx(EXPECTED, rel=1e-4)
    new = {"cycles": np.array([0, 100, 900])}
    assert result.model.predict(new) == pytest.approx(fading(result.parameters, new))
    assert f"new={result.parameters['new']:.6g}" in repr(result) and result.summary["warnings"] == []


def test_a_stream_with_ten_slots_comes_close():
    result = ff.run(ff.Learning(DATA, FADING, stream=ff.Stream(slots=10, period=40)), "auto", 80)
    assert result.summary["method"] == "FedRZO" and result.parameters == pytest.approx(EXPECTED, rel=0.03)


@pytest.mark.slow
def test_scalars_and_a_private_run_learn_it_too():
    data = ff.read_table(cells(1, 4000), "charge", clients=1, test=0, task="regress")
    private = ff.run(ff.Learning(data, FADING), "auto", 40, privacy=ff.Privacy(20, unit="row"))
    scalars = ff.run(ff.Learning(data, FADING), ff.FedRZOScalar(directions=2), 60)
    for result in (private, scalars):
        assert result.parameters == pytest.approx({"new": 3.2, "rate": 4e-4}, rel=0.25)


def test_many_parameters_get_fedrzo_and_a_bound_is_never_left():
    many = ff.Formula(lambda p, c: c["cycles"] * 0 + sum(p.values()), {f"p{j}": (0, 0.01) for j in range(101)})
    result = ff.run(ff.Learning(DATA, many), "auto", 3)
    values = list(result.parameters.values())
    assert result.summary["method"] == "FedRZO" and min(values) >= 0 and 0.005 < max(values) <= 0.01
    low = ff.Formula(fading, BOUNDS | {"new": (1, 3)})
    assert ff.run(ff.Learning(DATA, low), max_calls=160).parameters["new"] == pytest.approx(3)


def test_columns_arrive_as_they_were_given_and_a_loss_of_ones_own_applies():
    rng = np.random.default_rng(0)
    rows = {"hours": rng.integers(0, 50, 300) / 10, "Make": rng.choice(["Acme", "Other"], 300)}
    rows["wear"] = 2 * np.sqrt(rows["hours"]) + (rows["Make"] == "Acme") + 30 * (np.arange(300) % 5 == 0)

    def wear(p, c):
        return p["a"] * np.sqrt(c["hours"]) + p["b"] * (c["Make"] == "Acme")

    problem = ff.Learning(
        ff.read_table(rows, "wear", clients=1), ff.Formula(wear, {"a": (0, 9), "b": (0, 9)}), loss="absolute"
    )
    assert ff.run(problem).parameters == pytest.approx({"a": 2, "b": 1}, rel=0.01)


@pytest.mark.parametrize(
    ("cycles", "words"),
    [
        (np.where(np.arange(200) % 9, np.sin(np.arange(200)) + 1, np.nan), "has blanks"),
        (np.random.default_rng(0).permutation(np.geomspace(1e-7, 1e3, 200)), "small values are rounded"),
        (np.arange(200) % 2 * 1e-30, "'rate' changed no prediction"),
        (-1e6 * np.random.default_rng(0).uniform(1, 2, 200), "no value for some rows"),
    ],
)
def test_what_would_spoil_the_fit_is_named(cycles, words):
    data = ff.read_table({"cycles": cycles, "charge": np.cos(np.arange(200))}, "charge", clients=1)
    assert any(words in warning for warning in ff.Learning(data, FADING).data_warnings())


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ff.Formula(fading, {"new": (1, None)}), "a low and a high"),
        (lambda: ff.Formula(fading, [(1, 5)]), "dictionary"),
        (lambda: ff.Learning(DATA, ff.Formula(lambda p, c: c["age"], BOUNDS)), "'age', but the inputs are 'cycles'"),
        (lambda: ff.Learning(DATA, ff.Formula(fading, {"new": (1, 5)})), "KeyError: 'rate'"),
        (lambda: ff.Learning(DATA, ff.Formula(lambda p, c: np.cumsum(c["cycles"]), BOUNDS)), "that row alone"),
        (lambda: ff.Learning(blobs(), FADING), "task='regress'"),
        (lambda: ff.run(ff.Learning(DATA, FADING), ff.FedAvg()), "needs gradients"),
        (lambda: ff.run(ff.TuneL2(DATA, FADING)), "needs gradients"),
        (lambda: ff.run(ff.Learning(DATA, FADING, stream=ff.Stream()), ff.FedSearch()), "cannot go with a stream"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(make, words):
    with pytest.raises(ff.InputError, match=words):
        make()


@pytest.mark.slow
def test_on_the_command_line_it_resumes_predicts_and_reports(tmp_path):
    table = written(tmp_path / "cells.csv", ROWS)
    (tmp_path / "cell.py").write_text(FORMULA_PY)
    train = ("train", table, "--label", "charge", "--client", "site", "--model", f"{tmp_path}/cell.py:fading")
    cli_json(*train, "--rounds", 10, "--out", tmp_path / "run")
    answer = cli_json("resume", tmp_path / "run", "--rounds", 30)["answer"]
    assert answer == cli_json(*train, "--rounds", 30)["answer"] == ff.load(tmp_path / "run").parameters
    predicted = np.array(cli("predict", tmp_path / "run", table).stdout.split()[1:], float)
    assert predicted == pytest.approx(fading(answer, ROWS), rel=1e-5)
    assert f"{answer['rate']:.8g}" in ff.report(tmp_path / "run").read_text()
    assert "cannot be exported" in cli("export", tmp_path / "run", tmp_path / "model.onnx").stderr
    with pytest.raises(ff.InputError, match="its formula is not"):
        ff.load(tmp_path / "run", model=ff.Formula(fading, BOUNDS | {"new": (1, 6)})).predict(ROWS)


def test_a_fleet_searches_with_each_devices_own_copy(broker):
    remote = ff.RemoteLearning(label="charge", test=0, model=FADING)
    with listening(broker) as heard:
        result = served(broker, SITES, remote, max_calls=200, joining={"model": FADING})
    assert result.summary["method"] == "FedSearch" and result.parameters == pytest.approx(EXPECTED, rel=1e-3)
    assert b"fading" not in b"".join(heard)


@pytest.mark.slow
def test_live_devices_fit_it_by_fedrzo(broker):
    remote = ff.RemoteLearning(label="charge", model=FADING, stream=ff.Stream(slots=50))
    streams = {name: live(table) for name, table in SITES.items()}
    result = served(broker, streams, remote, "auto", 30, joining={"model": FADING})
    assert result.summary["method"] == "FedRZO" and result.parameters == pytest.approx(EXPECTED, rel=0.25)
