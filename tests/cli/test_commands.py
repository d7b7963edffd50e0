import base64
import csv
import io
import json
import os
import pty
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from support import ROOT, cli, cli_json, shared

import frugalfed as ff
from frugalfed.experiments.catalogue import EXPERIMENTS

OWN = ROOT / "examples" / "own"


@pytest.mark.slow
def test_the_demo_reaches_ninety_percent():
    summary = cli_json("demo")
    assert summary["accuracy"] >= 0.9 and summary["gradient_calls"] == 0
    sizes = "status rounds clients train_rows test_rows features parameters step_size loss balanced_accuracy exchanges"
    costs = "bytes_up bytes_down function_calls failed_calls model_sha256 train_seconds seconds"
    assert set(f"{sizes} {costs}".split()) <= set(summary)
    second = summary["second_act"]
    assert second["accuracy"] >= 0.9 and (second["gradient_calls"], second["max_stored_samples"]) == (0, 5)
    assert second["bytes_up"] / (second["rounds"] * second["clients"]) < 400


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("digits --step-size -1", "--step-size must be 'auto' or a number of 0 or more"),
        ("digits --step-size nan", "--step-size must be"),
        ("digits --participation 1.5", "--participation must be a share above 0 and at most 1"),
        ("digits --method fedrz0", "Did you mean 'fedrzo'"),
        ("digts", "Did you mean 'digits'"),
        ("digits --clients 5000", "--clients is 5,000, but there are only 1,797 rows"),
        ("digits --rounds many", "--rounds must be a whole number"),
        ("digits --local-steps 0", "--local-steps must be a whole number of at least 1"),
        ("digits --partition labels:11", "K from 1 to 10"),
        ("digits --partition dirichlet:0", "ALPHA above 0"),
        ("digits --model mlp:0", "Widths are whole numbers above 0"),
        ("digits --model mlp:999999,999999", "would take about 3,725.6 GiB"),
        ("digits --model mlp:20000,20000 --clients 1000", "would take about"),
        ("digits --model lenet", "at least 16×16"),
        ("digits --test 1", "--test must be a share"),
        ("digits --selector ode", "without --buffer"),
        ("digits --buffer 0", "--buffer must be"),
        ("digits --buffer 5 --order time", "no time column"),
        ("digits --method fedavg --radius 0.1", "--radius does not apply"),
        ("digits --set method.radis=1", "Did you mean 'radius'"),
        ("digits --set radius=1", "must start with a section"),
        ("digits --objective tune-l2 --set method.lower=fedax", "Did you mean 'fedac'"),
        ("digits --threads 0", "--threads must be"),
        ("digits --backend cloud", "Choose from: local"),
        ("mnist --data-dir nowhere", "does not hold"),
        ("nothing.py:problem", "no such file"),
        ("digits --stepsize 1", "--step-size"),
    ],
)
def test_a_bad_option_exits_2_and_names_the_mend(arguments, message):
    result = cli("train", *arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in re.sub(r"\x1b\[[\d;]*m", "", result.stderr)


def test_a_diverged_run_exits_1():
    result = cli("train", "digits", "--model", "mlp:8", "--step-size", 50, "--json")
    assert (result.exit_code, json.loads(result.stdout)["status"]) == (1, "diverged")


def test_flags_override_a_config_and_an_unknown_key_is_named(tmp_path):
    config = tmp_path / "run.toml"
    config.write_text(
        'source = "digits"\nrounds = 3\nlocal-steps = 2\nstep_size = 0.01\n[set]\nmethod.directions = 4\n'
    )
    summary = cli_json("train", "--config", config, "--rounds", 5)
    assert summary["function_calls"] == 5 * 10 * 2 * 5
    config.write_text("local-step = 2")
    assert "unknown key, 'local-step'. Did you mean 'local-steps'" in cli("train", "digits", "--config", config).stderr


def test_python_files_give_problems_models_methods_and_selectors_that_resume(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import frugalfed as ff, torch\nprint('loading')\n"
        "problem = ff.BlackBox([lambda x, rng: x @ x], [1.0])\n"
        "def network():\n    return torch.nn.Sequential(torch.nn.Linear(64, 10), torch.nn.BatchNorm1d(10))\n"
    )
    parts = [
        "--model",
        f"{tmp_path}/mine.py:network",
        "--method",
        f"{OWN}_method.py:SignVote",
        "--selector",
        f"{OWN}_selector.py:Typical",
    ]
    for number, source in enumerate(([f"{tmp_path}/mine.py:problem"], ["digits", "--buffer", 5, *parts])):
        cli_json("train", *source, "--rounds", 3, "--out", tmp_path / str(number))
        resumed = cli_json("resume", tmp_path / str(number), "--rounds", 6)
        assert resumed["model_sha256"] == cli_json("train", *source, "--rounds", 6)["model_sha256"]
    assert ff.load(tmp_path / "1").probabilities(np.zeros((2, 64))).shape == (2, 10)


@pytest.mark.slow
def test_progress_shows_on_a_terminal_only():
    command = [sys.executable, "-m", "frugalfed", "train", "synthetic", "--json", "--max-seconds"]
    (ours, theirs), shown, env = pty.openpty(), b"", os.environ | {"TERM": "xterm"}
    with subprocess.Popen([*command, "120"], stdout=subprocess.DEVNULL, stderr=theirs, env=env) as process:
        os.close(theirs)
        while not re.search(rb"round [\d,]+  loss [\d.]+  accuracy [\d.]+%.*left", shown):
            piece = os.read(ours, 4096)
            assert piece, shown
            shown += piece
        process.kill()
    os.close(ours)
    piped = subprocess.run([*command, "2"], capture_output=True, check=True, env=env).stderr
    assert not re.search(rb"round \d|step sizes|\x1b", piped)


def test_a_device_imports_no_table_or_plot_library():
    code = "import sys, frugalfed as ff; ff.Buffer, ff.FedRZO, ff.run; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"polars", "matplotlib", "torch", "sklearn"} & set(loaded)


def test_heart_from_file_to_report(tmp_path):
    heart = shared("heart/heart_by_hospital.csv")
    trained = cli("train", heart, "--label", "num", "--client", "hospital", "--out", tmp_path)
    assert "5 classes: 4 clients" in trained.stderr
    rows = list(csv.DictReader(io.StringIO(cli("predict", tmp_path, heart).stdout)))
    truth = [row["num"] for row in csv.DictReader(io.StringIO(heart.read_text()))]
    assert np.mean([row["prediction"] == label for row, label in zip(rows, truth, strict=True)]) > 0.55
    assert cli("report", tmp_path).exit_code == 0
    assert "switzerland" in (tmp_path / "report.html").read_text()


class TestUsersText:
    LABELS = ("=1+1", "<script>alert(1)</script>")

    @pytest.fixture
    def run(self, tmp_path):
        kinds = np.arange(60) % 2
        table = {
            "<i>size</i>": kinds + np.sin(np.arange(60)) / 9,
            "colour": np.array(["red", "blue"])[kinds],
            "site": ['"><img src=x>', "{{7*7}}", "b"] * 20,
            "y": np.array(self.LABELS)[kinds],
        }
        for name in ("_$\\bad{$", "</svg><b>"):
            ff.run(ff.Learning(ff.read_table(table, "y", "site")), None, 20, out=tmp_path / str(len(name)), name=name)
        return tmp_path / "8"

    def test_predict_takes_any_order_unseen_and_missing_and_keeps_formulas_text(self, run, tmp_path):
        (tmp_path / "new.csv").write_text("Colour;extra;<i>size</i>\ngreen;1;0,1\nBLUE;2;?\n;3;1,1\n")
        result = cli("predict", run, tmp_path / "new.csv")
        header, *rows = csv.reader(io.StringIO(result.stdout))
        assert [row[0] for row in rows] == ["'=1+1", self.LABELS[1], self.LABELS[1]]
        assert float(rows[0][header.index("probability_=1+1")]) > 0.5
        assert all(sum(map(float, row[1:])) == pytest.approx(1) for row in rows)
        assert "never saw" in result.stderr and "'green'" in result.stderr
        assert ff.load(run).predict([{"colour": "red", "<i>size</i>": None}]).tolist() == ["=1+1"]

    def test_predict_names_a_missing_column(self, run, tmp_path):
        (tmp_path / "new.csv").write_text("colour\nred\n")
        result = cli("predict", run, tmp_path / "new.csv")
        assert (result.exit_code, result.stdout) == (2, "")
        assert "lacks the model's column '<i>size</i>'" in result.stderr

    def test_the_report_escapes_it_and_loads_nothing(self, run, tmp_path):
        cli("report", tmp_path)
        page = (tmp_path / "report.html").read_text()
        assert "&lt;script&gt;alert(1)" in page and "{{7*7}}" in page
        assert not re.search(r"<script|<i>|<b>|<img src=x|https?:", page)
        image = ElementTree.fromstring(base64.b64decode(re.search(r'base64,([^"]+)', page)[1]))
        assert {"_$\\bad{$", "</svg><b>"} <= set(image.itertext())


@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.slow
def test_every_experiment_runs_quickly_offline(name, tmp_path, monkeypatch):
    monkeypatch.setattr("frugalfed.data.named.read_images", None)
    # The ODE experiments have many entries and share their tables' code, so one of them tries a second seed.
    seeds = ["--seeds", 1] if name.startswith("ode-") and name != "ode-activity" else []
    result = cli("reproduce", name, "--quick", *seeds, "--out", tmp_path)
    assert result.exit_code == 0, result.stderr
    assert (
        "shows nothing about the claims" in result.stdout and "Held." not in result.stdout and "| ---" in result.stdout
    )
    assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert name in cli("reproduce", "--list").stdout


@pytest.mark.parametrize(
    ("name", "option", "own"), [("ode-default", "--selector", "Typical"), ("fedrzo-mnist", "--method", "SignVote")]
)
@pytest.mark.slow
def test_a_users_own_part_joins_an_experiment(name, option, own, tmp_path):
    yours = [option, f"{OWN}_{option[2:]}.py:{own}"]
    assert f"| yours: {own}" in cli("reproduce", name, "--quick", "--seeds", 1, "--out", tmp_path, *yours).stdout


LOSES_AN_INTERRUPT = """
import signal, time
from frugalfed import cli

class Callback:
    def __del__(self):
        raise KeyboardInterrupt

def command(prog_name):
    try:
        Callback()
        time.sleep(100)
    except KeyboardInterrupt:
        print("stopped")

# As in a shell's background job.
signal.signal(signal.SIGINT, signal.SIG_IGN)
cli.app = command
cli.main()
"""


def test_an_interrupt_that_python_drops_in_a_callback_is_sent_again():
    assert subprocess.check_output([sys.executable, "-c", LOSES_AN_INTERRUPT], text=True) == "stopped\n"
