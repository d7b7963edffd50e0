"""An exported folder builds, and answers as `predict` does."""

import shutil
import subprocess
from pathlib import Path

import pytest
from host_board import RULES
from pilots import COMPILER, as_csv, assert_same_predictions, pilot, pumps, run_in
from support import HEART, blobs, cli, needs, shared

import frugalfed as ff

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")


def exported(run, folder):
    needs(COMPILER)
    assert cli("export", run, folder, "--format", "c").exit_code == 0
    run_in(folder, "make", "host", "CFLAGS=-O0")
    return folder


def assert_answers_as_predict(run, folder, text):
    (rows := folder / "rows.csv").write_text(text, newline="")
    with rows.open() as file:
        assert_same_predictions(run_in(folder, "./device", stdin=file), cli("predict", run, rows).stdout)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    pilot(model=ff.MLP(hidden=[8, 4]), out=folder / "run")
    return exported(folder / "run", folder / "c")


@pytest.mark.parametrize(
    ("label", "model", "reading"),
    [
        ("life", ff.Linear(), {}),
        ("life", ff.MLP(hidden=[5], softplus=2), {}),
        ("state", ff.Linear(), {"positive": ["fine"]}),
    ],
)
@pytest.mark.slow
def test_each_kind_of_model_answers_as_predict_does(label, model, reading, tmp_path):
    pilot(label, model, out=tmp_path / "run", reading=reading)
    assert_answers_as_predict(tmp_path / "run", exported(tmp_path / "run", tmp_path / "c"), as_csv(pumps(50, 1)))


@pytest.mark.parametrize(
    "saved",
    [
        lambda table: as_csv(table),
        lambda table: "\ufeff" + as_csv(table, quoting=1),
        lambda table: as_csv(table, delimiter=";", lineterminator="\n"),
        lambda table: as_csv(table, delimiter="\t", lineterminator="\r"),
        lambda table: as_csv({f" {name.upper()}": table[name] for name in reversed(table)}),
        lambda table: as_csv(
            table | {"kind": ["AXIAL ", "3.0", "?", "never seen"] * 5, "shake": ["NA", "-", "3e0", ""] * 5}
        ),
    ],
)
def test_a_file_as_people_save_it(saved, project):
    assert_answers_as_predict(project.parent / "run", project, saved(pumps(20, 1)))


def test_a_row_that_cannot_be_read_gets_blanks_and_a_header_that_lacks_a_column_ends_it(project):
    rows = "heat,shake,flow,stamp,kind\nhot,1,1,1,3\n1,2\n1,1,1,1,3,extra\n1e999,1,1,1,3\n60,3,2,1700000000,3"
    done = subprocess.run("./device", cwd=project, input=rows, capture_output=True, text=True, check=True)
    assert [line == ",,," for line in done.stdout.splitlines()[1:]] == [True] * 4 + [False] and "heat" in done.stderr
    done = subprocess.run("./device", cwd=project, input="heat,flow\n1,2\n", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "") and "lacks the model's column shake" in done.stderr
    done = subprocess.run(["./device", "--learn"], cwd=project, input=rows, capture_output=True, text=True)
    assert "Nothing will be learned" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "flags"),
    [
        ("heart/heart_by_hospital.csv", HEART),
        ("traffic/flows.csv.gz", "--label NST_M_Label --client router --model mlp:16 --drop "),
    ],
)
def test_real_tables_are_answered_as_predict_answers_them(file, flags, tmp_path):
    import polars as pl

    table = pl.read_csv(shared(file), infer_schema=False)
    table.gather_every(len(table) // 900).write_csv(rows := tmp_path / "rows.csv")
    leaking = [
        name for name in table.columns if name != "NST_M_Label" and name.endswith(("Label", "Date", "start", "end"))
    ]
    words = (flags + ",".join(leaking)).split()
    assert cli("train", rows, *words, "--method", "fedavg", "--rounds", 20, "--out", tmp_path / "run").exit_code == 0
    assert_answers_as_predict(tmp_path / "run", exported(tmp_path / "run", tmp_path / "c"), rows.read_text())


def test_the_core_has_no_writable_global_and_calls_only_math_and_string(project):
    run_in(project, "cc", *RULES, "-O1", "-fno-pic", "-fno-stack-protector", "-c", "frugalfed.c")
    symbols = [line.split()[-2:] for line in run_in(project, "nm", "frugalfed.o").splitlines()]
    assert {kind.lower() for kind, _ in symbols} <= {"t", "r", "u"}
    assert {name for kind, name in symbols if kind == "U"} <= {"expf", "logf", "sqrtf", "memcpy", "memmove", "memset"}
    failed = subprocess.run(["cc", "-ffast-math", "-c", "frugalfed.c"], cwd=project, capture_output=True, text=True)
    assert "would not get the server's bits" in failed.stderr


@pytest.mark.slow
def test_it_builds_with_cmake(project, tmp_path):
    needs({"cmake": "cmake"})
    run_in(project, "cmake", "-B", tmp_path)
    run_in(tmp_path, "cmake", "--build", ".")
    rows = as_csv(pumps(5))
    assert_same_predictions(run_in(tmp_path, "./device", input=rows), run_in(project, "./device", input=rows))


@pytest.mark.slow
def test_the_readers_pass_a_fuzz_run_under_the_sanitizers(project):
    shutil.copy(Path(__file__).with_name("fuzz.c"), project)
    sanitizers = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-O1"]
    run_in(project, "cc", *RULES, *sanitizers, "-I.", "fuzz.c", "frugalfed.c", "example/csv.c", "-lm", "-o", "fuzz")
    # Each kind of reply has come, and altered states have been taken up, so the run went past the checksums.
    assert min(map(int, run_in(project, "./fuzz").split())) > 10


def test_a_name_stays_text_in_the_header(tmp_path):
    name = 'a*/"\\ ??/ é\n#error'
    table = {name: [name, "b"] * 20, "u": range(40), "y": ["x", "??)"] * 20}
    ff.run(ff.Learning(ff.read_table(table, "y", clients=2, keep=["u"])), ff.FedAvg(), 1, out=tmp_path / "run")
    assert "#error" not in (exported(tmp_path / "run", tmp_path / "c") / "frugalfed_model.h").read_text()


def test_a_second_export_replaces_only_the_constants_and_another_folder_is_left_alone(project, tmp_path):
    shutil.copytree(project, tmp_path / "c")
    (tmp_path / "c" / "example" / "main.c").write_text("mine")
    pilot("life", out=tmp_path / "run")
    assert cli("export", tmp_path / "run", tmp_path / "c", "--format", "c").exit_code == 0
    assert (tmp_path / "c/example/main.c").read_text() == "mine" and '"life"' in (
        tmp_path / "c/frugalfed_model.h"
    ).read_text()
    assert "already in use" in cli("export", tmp_path / "run", tmp_path / "run", "--format", "c").stderr


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda out: ff.run(ff.Learning(blobs(), ff.ReLUNetwork()), rounds=1, out=out), "other than `linear` or `mlp`"),
        (lambda out: pilot(out=out, privacy=ff.Privacy(50, unit="row")), "hashed categories"),
        (lambda out: ff.run(ff.BlackBox([lambda x, rng: x @ x], [1.0]), rounds=1, out=out), "black box"),
    ],
)
def test_what_the_core_cannot_run_is_refused_by_name(make, words, tmp_path):
    make(tmp_path / "run")
    assert words in cli("export", tmp_path / "run", tmp_path / "c", "--format", "c").stderr
    assert not (tmp_path / "c").exists()
