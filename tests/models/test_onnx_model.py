"""An ONNX file as a model, against onnxruntime's own answers."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from fleets import PATIENCE, listening, served, started
from onnx_files import drifted, saved_network, scores_of
from rows import live, pooled, written
from scipy.special import softmax
from support import cli, cli_json, sha

import frugalfed as ff

ROWS = drifted()
NEW = drifted(1)
SCALARS = ff.FedRZOScalar(directions=2)


def problem_of(path, rows=ROWS, stream=None, **settings):
    return ff.Learning(ff.read_table(rows, "y", clients=2), ff.OnnxModel(path, **settings), stream=stream)


def accuracy_of(path):
    return np.mean(scores_of(path, NEW).argmax(axis=1) == NEW["y"])


@pytest.mark.parametrize(("form", "batch"), [("float", "rows"), ("softmax", "rows"), ("float", 1), ("float", 7)])
def test_before_tuning_it_answers_as_the_file_does(form, batch, tmp_path):
    model = ff.run(problem_of(saved_network(tmp_path / "a.onnx", form, batch)), rounds=0).model
    scores = scores_of(saved_network(tmp_path / "plain.onnx"), NEW)
    assert model.probabilities(NEW) == pytest.approx(softmax(scores, axis=1), abs=1e-5)


def test_one_output_is_a_number_in_the_users_units_or_the_second_classs_log_odds(tmp_path):
    path = saved_network(tmp_path / "a.onnx", outputs=1)
    scores = scores_of(path, NEW)[:, 0]
    numbers = ff.run(problem_of(path, ROWS | {"y": 50 * ROWS["a"]}), rounds=0).model
    assert numbers.predict(NEW) == pytest.approx(scores, abs=1e-4)
    classes = ff.run(problem_of(path, ROWS | {"y": ROWS["y"] > 0}), rounds=0).model
    assert classes.probabilities(NEW)[:, 1] == pytest.approx(1 / (1 + np.exp(-scores)), abs=1e-5)


@pytest.mark.parametrize("form", ["float", "dynamic"])
def test_scalars_mend_the_drift_and_the_export_differs_only_in_the_tuned_tensors(form, tmp_path):
    path = saved_network(tmp_path / "a.onnx", form)
    result = ff.run(problem_of(path), SCALARS, 30)
    result.export(tuned := tmp_path / "tuned.onnx")
    assert accuracy_of(path) < 0.5 and accuracy_of(tuned) > 0.9
    assert result.model.probabilities(NEW) == pytest.approx(softmax(scores_of(tuned, NEW), axis=1), abs=1e-3)
    before, after = onnx.load(path), onnx.load(tuned)
    onnx.checker.check_model(after)
    for model in (before, after):
        next(tensor for tensor in model.graph.initializer if tensor.name == "bias").raw_data = b""
    assert before == after
    with pytest.raises(ff.InputError, match="Name another"):
        result.export(path)


def test_a_statically_quantised_export_keeps_its_tuned_scales(tmp_path):
    path = saved_network(tmp_path / "a.onnx", "static")
    with (
        pytest.warns(ff.RunWarning, match="'bias_quantized'.* cannot be tuned"),
        pytest.raises(ff.InputError, match="'bias_quantized_scale', whose values change no output"),
    ):
        problem_of(path)
    with pytest.warns(ff.RunWarning, match="'bias_quantized_scale' may do nothing"):
        problem = problem_of(path, train=["*scale*"])
    result = ff.run(problem, SCALARS, 20)
    result.export(tuned := tmp_path / "tuned.onnx")
    assert result.summary["loss"] < 0.7 * result.history[0]["loss"]
    assert result.model.probabilities(NEW) == pytest.approx(softmax(scores_of(tuned, NEW), axis=1), abs=1e-3)


def test_a_wider_radius_for_a_quantised_network_leaves_the_scalars_as_slopes(tmp_path):
    method = ff.FedRZOScalar(step_size=0.1, local_steps=1, directions=4, radius=1e-4, batch_size=999)
    problem = problem_of(saved_network(tmp_path / "a.onnx"))
    problem.network.least_radius = 0.03
    widened = ff.run(problem, method, 1).x
    problem.network.least_radius = 0
    assert widened == pytest.approx(ff.run(problem, replace(method, radius=0.03), 1).x, rel=1e-4)


def test_what_cannot_be_tuned_or_run_is_refused_by_name(tmp_path):
    path = saved_network(tmp_path / "a.onnx", "dynamic")
    (tmp_path / "cut.onnx").write_bytes(path.read_bytes()[:200])
    onnx.save(onnx.load(path), tmp_path / "split.onnx", save_as_external_data=True, size_threshold=0)
    for make, words in [
        (lambda: problem_of(path, train=["weight_quantized"]), "'weight_quantized' cannot be tuned.*'bias'"),
        (lambda: problem_of(path, train=["bias", "gain"]), "'gain', but no tensor has such a name"),
        (lambda: problem_of(tmp_path / "none.onnx"), "Cannot read"),
        (lambda: problem_of(tmp_path / "cut.onnx"), "not an ONNX file"),
        (lambda: problem_of(tmp_path / "split.onnx"), "in another file"),
        (lambda: problem_of(path, ROWS | {"d": np.zeros(300)}), "has 3 columns.*encode=False"),
        (lambda: problem_of(path, ROWS | {"d": ["u", "v"] * 150}), "'d' holds text"),
        (lambda: problem_of(path, ROWS | {"y": ROWS["y"] > 0}), "3 outputs a row.*2 classes"),
        (lambda: ff.run(problem_of(path), ff.FedAvg()), "needs gradients"),
        (lambda: ff.run(problem_of(path), privacy=ff.Privacy(9, unit="row")), "dynamic quantisation"),
    ]:
        with pytest.raises(ff.InputError, match=words):
            make()


@pytest.mark.slow
def test_it_learns_from_a_stream_under_privacy_and_on_a_loss_of_ones_own(tmp_path):
    path = saved_network(tmp_path / "a.onnx")
    data = ff.read_table(drifted(rows=1500), "y", clients=1, encode=False, labels=[0, 1, 2])
    model = ff.OnnxModel(path)
    for result in (
        ff.run(ff.Learning(data, model, stream=ff.Stream(period=20)), SCALARS, 40),
        ff.run(ff.Learning(data, model), SCALARS, 30, privacy=ff.Privacy(20, unit="row")),
        ff.run(ff.Learning(data, model, loss=lambda p, y: p.argmax(axis=1) != y), SCALARS, 40),
    ):
        assert np.mean(result.model.predict(NEW) == NEW["y"]) > 0.85


def test_a_copy_for_a_cluster_makes_its_own_session(tmp_path):
    problem = problem_of(saved_network(tmp_path / "a.onnx"))
    arguments = (np.ones(3, np.float32), problem.data.features)
    assert np.array_equal(
        pickle.loads(pickle.dumps(problem.network)).outputs(*arguments), problem.network.outputs(*arguments)
    )


@pytest.mark.slow
def test_on_the_command_line_it_resumes_exports_reports_and_notices_another_file(tmp_path):
    path = saved_network(tmp_path / "a.onnx")
    table = written(tmp_path / "rows.csv", ROWS | {"d": np.zeros(300)})
    train = ("train", table, "--label", "y", "--clients", 2, "--model", f"onnx:{path}", "--set", "model.train=bias,w*")
    first = cli_json(*train, "--rounds", 1, "--out", tmp_path / "run")
    assert (first["method"], first["parameters"]) == ("FedRZOScalar", 15)
    assert (
        cli_json("resume", tmp_path / "run", "--rounds", 3)["model_sha256"]
        == (cli_json(*train, "--rounds", 3)["model_sha256"])
    )
    assert cli("export", tmp_path / "run", tmp_path / "tuned.onnx").exit_code == 0
    assert np.array_equal(
        scores_of(tmp_path / "tuned.onnx", NEW).argmax(axis=1), ff.load(tmp_path / "run").predict(NEW)
    )
    assert "Test accuracy" in ff.report(tmp_path / "run").read_text()
    (tmp_path / "tuned.onnx").replace(path)
    assert "not those that the run was trained with" in cli("predict", tmp_path / "run", table).stderr
    assert "has changed" in cli("resume", tmp_path / "run", "--rounds", 4).stderr


def test_a_fleet_gives_the_simulators_model_and_neither_the_file_nor_its_path_travels(broker, tmp_path):
    sites = {name: drifted(seed, 90) for seed, name in enumerate("ab")}
    model, own = (ff.OnnxModel(saved_network(tmp_path / name, "dynamic")) for name in ("server.onnx", "own.onnx"))
    with listening(broker) as heard:
        fleet = served(broker, sites, ff.RemoteLearning(label="y", model=model), SCALARS, 5, joining={"model": own})
    assert sha(fleet) == sha(ff.run(ff.Learning(ff.read_table(pooled(sites), "y", "site"), model), SCALARS, 5))
    assert b".onnx" not in b"".join(heard) and b"MatMul" not in b"".join(heard)


@pytest.mark.filterwarnings("ignore:Device")
def test_a_device_loads_only_the_file_that_its_owner_names(broker, tmp_path):
    model = ff.OnnxModel(saved_network(tmp_path / "a.onnx"))
    remote = ff.RemoteLearning(label="y", model=model, stream=ff.Stream())
    server = started(ff.serve, remote, None, 2, broker=broker.address, clients=1)
    other = ff.OnnxModel(saved_network(tmp_path / "b.onnx", "softmax"))
    for own, words in ((None, "onnx:FILE"), (other, "other frozen weights")):
        with pytest.raises(ff.InputError, match=words):
            ff.join(live(ROWS), name="a", broker=broker.address, model=own)
    ff.join(live(ROWS), name="a", broker=broker.address, model=model)
    assert server.result(PATIENCE).summary["method"] == "FedRZOScalar"


@pytest.mark.slow
def test_tuning_and_exporting_import_neither_pytorch_nor_onnx(tmp_path):
    saved_network(tmp_path / "a.onnx", "dynamic")
    written(tmp_path / "rows.csv", ROWS)
    code = (
        "import sys, frugalfed as ff\n"
        "ff.run(ff.Learning(ff.read_table('rows.csv', 'y'), ff.OnnxModel('a.onnx')), rounds=1).export('b.onnx')\n"
        "assert not {'torch', 'onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert not np.array_equal(scores_of(tmp_path / "a.onnx", NEW), scores_of(tmp_path / "b.onnx", NEW))
