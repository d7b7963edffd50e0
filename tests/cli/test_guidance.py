"""What the commands tell a user whose run is not what they think."""

import csv
import io

import numpy as np
import pytest
from support import blobs, cli, cli_json

import frugalfed as ff

OWN = """
from dataclasses import dataclass
import numpy as np
import frugalfed as ff

@dataclass(frozen=True)
class Halves(ff.Method):
    def round(self, state, server):
        return {"x": server.ask("train", state, expect={"x": state["x"].astype(np.float16)}).mean("x").astype("f4")}

    def reply(self, state, request, client):
        loss = np.array(1.0) if client.name == "0" else 1.0
        return state, {"x": (request.payload["x"] + 1).astype(np.float16), "loss": loss}

box = ff.BlackBox([lambda x, rng: abs(x[0] - 3)], [0.0])
"""


def test_predict_carries_columns_and_names_rows_that_mean_nothing(tmp_path):
    rows = [f"{age},{age % 3},{'yes' if age > 64 else 'no'}" for age in range(20, 80)]
    (tmp_path / "old.csv").write_text("\n".join(["age,code,ill", *rows[::2], *rows[1::2]]))
    (tmp_path / "new.csv").write_text("id,age,code\n=1+1,30,1\nb,6500,2\nSource: records,,\n")
    trained = cli("train", tmp_path / "old.csv", "--label", "ill", "--categorical", "code", "--out", tmp_path / "run")
    data = ff.read_table(tmp_path / "old.csv", "ill")
    assert f"always answering 'no' has a test accuracy of {np.mean(data.test_labels == 0):.1%}" in trained.stderr
    assert "Used as categories: 'code'" in trained.stderr
    result = cli("predict", tmp_path / "run", tmp_path / "new.csv", "--carry", "ID")
    assert [row[:2] for row in csv.reader(io.StringIO(result.stdout))][:3] == [
        ["id", "prediction"],
        ["'=1+1", "no"],
        ["b", "yes"],
    ]
    assert "row 3: 6500 in column 'age' is far" in result.stderr and "row 4 has none of the model's" in result.stderr
    assert "All 200 rounds are done" in cli("resume", tmp_path / "run").stderr


def test_an_edited_file_is_named_and_a_run_with_no_usable_reply_fails(tmp_path):
    (own := tmp_path / "own.py").write_text(OWN)
    cli_json("train", "digits", "--method", f"{own}:Halves", "--rounds", 3, "--out", tmp_path / "run")
    assert np.all(ff.load(tmp_path / "run").x == 3)
    own.write_text(OWN.replace("+ 1).astype(np.float16)", "+ 1)"))
    assert "own.py' has changed" in cli("resume", tmp_path / "run", "--rounds", 4).stderr
    result = cli("train", "digits", "--method", f"{own}:Halves", "--rounds", 3)
    assert result.exit_code == 1 and "'x' is float32[650], not float16[650]" in result.stderr


def test_a_black_boxs_answer_is_in_its_summary(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    assert abs(cli_json("train", f"{tmp_path}/own.py:box")["x"][0] - 3) < 0.05


def test_a_comparisons_folder_lists_its_runs(tmp_path):
    ff.compare(ff.Learning(blobs()), {"a": ff.FedAvg()}, seeds=1, rounds=1, out=tmp_path)
    assert "Name the folder of one: '1-a-seed0'" in cli("predict", tmp_path, "rows.csv").stderr


@pytest.mark.parametrize("command", ["", "train", "join", "demo", "reproduce", "fleet", "fleet status"])
def test_help_shows_no_type_beside_a_switch_and_a_first_runs_options_before_the_rest(command):
    text = cli(*command.split(), "--help").stdout
    assert "--help" in text and "bool" not in text.lower()
    assert command != "train" or text.index("--label") < text.index("--out") < text.index("--time")
