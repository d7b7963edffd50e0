import json
import subprocess
import sys

import numpy as np
import onnx.reference
import onnxruntime
import polars as pl
import pytest
import torch
from support import HEART, blobs, cli, cli_json, shared

import frugalfed as ff

# It runs where frugalfed cannot be imported.
USER = """
import csv, json, sys
sys.modules["frugalfed"] = None
import numpy as np, onnxruntime

session, rows = onnxruntime.InferenceSession(sys.argv[1]), list(csv.DictReader(open(sys.argv[2])))
cell = {"tensor(string)": str, "tensor(double)": lambda text: float("nan" if text in ("", "?") else text)}
inputs = {own.name: np.array([[cell[own.type](row[own.name])] for row in rows]) for own in session.get_inputs()}
print(json.dumps([own.tolist() for own in session.run(["prediction", "probabilities"], inputs)]))
"""
TRAFFIC = (
    "--label NST_M_Label --client router --drop IT_B_Label,IT_M_Label,NST_B_Label,startDate,endDate --model mlp:16,8"
)


@pytest.mark.parametrize(
    ("file", "options", "category"),
    [
        ("heart/heart_by_hospital.csv", f"{HEART} --categorical cp,thal", "cp"),
        ("traffic/flows.csv.gz", TRAFFIC, "protocol"),
    ],
)
@pytest.mark.slow
def test_raw_columns_with_blanks_and_unseen_categories(file, options, category, tmp_path):
    cli_json("train", shared(file), *options.split(), "--method", "fedavg", "--rounds", 10, "--out", tmp_path / "run")
    assert cli("export", tmp_path / "run", tmp_path / "model.onnx").exit_code == 0
    rows, rng = pl.read_csv(shared(file), infer_schema=False).sample(400, seed=0), np.random.default_rng(0)
    rows = rows.with_columns(rows[category].scatter([1, 2], ["never seen", "77"]))
    pl.DataFrame([own.scatter(rng.integers(3, 400, 20), None) for own in rows]).write_csv(tmp_path / "new.csv")
    arguments = [sys.executable, "-c", USER, tmp_path / "model.onnx", tmp_path / "new.csv"]
    labels, chances = json.loads(subprocess.run(arguments, capture_output=True, check=True).stdout)
    with pytest.warns(ff.RunWarning):
        assert np.abs(ff.load(tmp_path / "run").probabilities(tmp_path / "new.csv") - chances).max() < 1e-4
        assert labels == ff.load(tmp_path / "run").predict(tmp_path / "new.csv").tolist()


@pytest.mark.parametrize("model", [ff.Linear(), ff.MLP(hidden=[4], softplus=3), ff.ReLUNetwork()])
@pytest.mark.parametrize("labels", [[True, False], [3, 10, 7], np.linspace(1e6, 2e6, 60)])
def test_every_dense_model_and_every_spelling_of_a_category(model, labels, tmp_path):
    table = {
        "_c0": 1.7e9 + np.arange(60) % 7,
        "kind": ["A", "a", "Très bien", "1", "2.5", "x|(y"] * 10,
        "y": np.resize(labels, 60),
    }
    result = ff.run(ff.Learning(ff.read_table(table, "y", test=0), model), ff.FedAvg(step_size=0.1), 3)
    result.export(tmp_path / "model.onnx")
    kinds = ["A", "a ", " TRÈS  BIEN.", "1.0", "+1", "2.50", "X|(Y", "x", "", "10"]
    new = {"_c0": 1.7e9 + np.arange(10.0), "kind": np.array(kinds, object)}
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {name: own[:, None] for name, own in new.items()}
    )
    with pytest.warns(ff.RunWarning, match="never saw"):
        assert found[0].tolist() == pytest.approx(result.model.predict(new).tolist())
        assert not result.model.classes or found[1] == pytest.approx(result.model.probabilities(new), abs=1e-5)


@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
def test_what_cannot_be_exported_is_refused_by_name(tmp_path):
    wards = ff.Learning(ff.read_table({"ward": ["a", "b"] * 50, "y": [0, 1] * 50}, "y", categorical="ward"))
    (tmp_path / "rows.csv").write_text("mine")
    for words, result, file in [
        ("black box", ff.minimize(lambda x: x @ x, [1.0], max_calls=9), "a.onnx"),
        ("PyTorch", ff.run(ff.Learning(blobs(), ff.TorchModel(torch.nn.Linear(4, 3))), rounds=0), "a.onnx"),
        ("Column 'ward'", ff.run(wards, ff.FedAvg(), 1, privacy=ff.Privacy(3)), "a.onnx"),
        ("not overwritten", ff.run(wards, rounds=0), "rows.csv"),
    ]:
        with pytest.raises(ff.InputError, match=words):
            result.export(tmp_path / file)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


PIECES = [*"aAbİıiIſßẞΣςσµμ²2０0é.,+-_|(\\$ \t\u00a0\u3000\u0085（北ﾄゞกำ㎏ﬁK", "e\u0301", "ｶﾞ", "na", "N/A", "1", "000"]


@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
@pytest.mark.parametrize("seed", range(15))
def test_any_spelling_that_training_saw_is_answered_as_predict_does(seed, tmp_path):
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(PIECES, rng.integers(1, 4))) for _ in range(60)]
    words += ["n.a.", "n.a", "NA", "NA.", "1.000", "1.0000", "οδος", "οδοσ", "İzmir"]
    words += [change(word) for word in words for change in (str.upper, str.title, " {}.".format)]
    table = {"kind": words * 3, "y": rng.normal(size=3 * len(words))}
    data = ff.read_table(table, "y", categorical="kind", test=0, clients=2)
    ff.run(ff.Learning(data), ff.FedAvg(step_size=0.5), 10, out=tmp_path / "run")
    saved = ff.load(tmp_path / "run")
    saved.export(path := str(tmp_path / "model.onnx"))
    for runtime in [onnxruntime.InferenceSession, onnx.reference.ReferenceEvaluator][: 1 + (seed < 3)]:
        try:
            (found,) = runtime(path).run(None, {"kind": np.array(words, object)[:, None]})
        except ImportError:
            pytest.skip("Install google-re2, which an old onnx needs for its reference runtime.")
        assert found == pytest.approx(saved.predict({"kind": words}), abs=1e-5)


def test_a_model_of_numbers_needs_only_an_old_runtime(tmp_path):
    result = ff.run(ff.Learning(blobs(), ff.MLP(softplus=2)), ff.FedAvg(step_size=0.1), 1)
    result.export(tmp_path / "model.onnx")
    assert [(own.domain, own.version) for own in onnx.load(tmp_path / "model.onnx").opset_import] == [("", 13)]
