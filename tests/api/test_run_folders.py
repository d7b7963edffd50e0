import errno
import gc
import hashlib
import json
import os
import random
import signal
import time
import weakref

import numpy as np
import pytest
from fleets import Command
from safetensors.numpy import load_file
from support import blobs, cli, cli_json, sha

import frugalfed as ff
from frugalfed.storage.arrays import pack, unpack

RUNS = {
    "fedrzo": "--method fedrzo --participation 0.5 --rounds 400",
    "scaffnew": "--method scaffnew --rounds 400",
    "ode": "--method fedavg --buffer 5 --selector ode --set selector.estimate=printed --participation 0.3 --rounds 400",
    "bilevel": "--objective worst-class --rounds 150",
}


def last_saved(folder):
    return max((int(path.stem.partition("-")[2]) for path in folder.glob("checkpoint-*")), default=0)


def wait_past(round, folder, command):
    while last_saved(folder) <= round:
        assert command.process.poll() is None, command.log
        time.sleep(0.002)


def without_times(history):
    return [{key: value for key, value in record.items() if key != "train_seconds"} for record in history]


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.slow
def test_killed_at_random_moments_it_resumes_to_the_same_bits(name, tmp_path):
    command, rng = ["train", "synthetic", *RUNS[name].split()], random.Random(name)
    whole, folder = cli_json(*command, "--out", tmp_path / "whole"), tmp_path / "killed"
    arguments = [*command, "--out", folder, "--set", "run.checkpoint_seconds=0"]
    for _ in range(3):
        running = Command(tmp_path, *arguments)
        try:
            wait_past(last_saved(folder) + rng.randrange(15), folder, running)
            time.sleep(rng.uniform(0, 0.01))
        finally:
            running.kill()
        assert running.process.returncode == -signal.SIGKILL
        arguments = ["resume", folder]
    assert cli_json("resume", folder)["model_sha256"] == whole["model_sha256"]
    assert without_times(ff.load(folder).history) == without_times(ff.load(tmp_path / "whole").history)


@pytest.mark.slow
def test_ctrl_c_exits_130_with_a_checkpoint_and_nobody_else_writes_meanwhile(tmp_path):
    # A new interpreter, as a user's would be.
    running = Command(tmp_path, "train", "synthetic", "--rounds", 10**7, "--out", "run", "--json", env={})
    folder = tmp_path / "run"
    try:
        wait_past(0, folder, running)
        second = cli("resume", folder)
    finally:
        running.process.send_signal(signal.SIGINT)
    summary = running.ends(130)
    assert (second.exit_code, "Another process is writing" in second.stderr) == (2, True)
    assert (summary["status"], summary["rounds"]) == ("interrupted", last_saved(folder))
    total = summary["rounds"] + 5
    resumed = cli_json("resume", folder, "--rounds", total)
    assert resumed["model_sha256"] == cli_json("train", "synthetic", "--rounds", total)["model_sha256"]


def test_an_interrupt_inside_an_objective_drops_only_its_round(tmp_path):
    calls = iter(range(50))

    def bowl(x, rng):
        return x @ x

    def interrupted(x, rng):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return x @ x

    method, sound = ff.FedRZO(step_size=0.01), ff.BlackBox([bowl], [1.0])
    summary = ff.run(ff.BlackBox([interrupted], [1.0]), method, 5, out=tmp_path).summary
    assert (summary["status"], summary["rounds"]) == ("interrupted", 2)
    assert sha(ff.resume(tmp_path, problem=sound)) == sha(ff.run(sound, method, 5))


@pytest.mark.parametrize("when", ["in the last round", "while concluding"])
def test_an_interrupt_at_the_very_end_is_not_lost(when, monkeypatch, tmp_path):
    def callback(record):
        if when == "in the last round" and record["round"] == 3:
            signal.raise_signal(signal.SIGINT)

    def finish(self, state, server):
        if when == "while concluding":
            signal.raise_signal(signal.SIGINT)
        return state

    problem, method = ff.Learning(blobs(), ff.Linear()), ff.FedAvg(step_size=0.1)
    with monkeypatch.context() as patch:
        patch.setattr(ff.FedAvg, "finish", finish)
        assert ff.run(problem, method, 3, callback=callback, out=tmp_path).summary["status"] == "interrupted"
        with pytest.raises(KeyboardInterrupt):
            ff.compare(problem, {"avg": method}, seeds=2, rounds=3, callback=callback)
    resumed = ff.resume(tmp_path, problem=problem)
    assert resumed.summary["status"] == "finished"
    assert sha(resumed) == sha(ff.run(problem, method, 3))


@pytest.mark.parametrize(
    ("make", "method"),
    [
        (lambda data: ff.Learning(data, stream=ff.Stream(slots=4, period=9)), ff.Scaffnew()),
        (lambda data: ff.Learning(data, stream=ff.Stream(selector=ff.SLD())), ff.FedRZO(output="random")),
        (lambda data: ff.Learning(data, stream=ff.Stream(selector=ff.ODE(exact=True))), ff.FedProx(participation=0.3)),
        (lambda data: ff.TuneL2(data), ff.FedRZOBilevel(lower=ff.FedAc(), lower_iterations=4)),
    ],
)
@pytest.mark.slow
def test_five_rounds_and_five_more_are_ten(make, method, digits, tmp_path):
    ff.run(make(digits), method, 5, out=tmp_path)
    assert sha(ff.resume(tmp_path, rounds=10)) == sha(ff.run(make(digits), method, 10))


def test_closures_must_be_given_again_and_final_projections_leave_no_trace(tmp_path):
    problem = ff.BlackBox([lambda x, rng: x @ x + rng.normal()] * 2, [3.0, 3.0], [ff.Box(1, 5), None])
    first = ff.run(problem, rounds=5, out=tmp_path)
    np.testing.assert_array_equal(ff.load(tmp_path).x, first.x)
    with pytest.raises(ff.Error, match="problem="):
        ff.resume(tmp_path, 10)
    with pytest.raises(ff.Error, match=r"method\.radius is 0\.5 and was 0\.01"):
        ff.resume(tmp_path, 10, problem=problem, method=ff.FedRZO(radius=0.5))
    assert sha(ff.resume(tmp_path, 10, problem=problem)) == sha(ff.run(problem, rounds=10))


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-1] + b"\x55", lambda data: b""])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage, digits, tmp_path):
    whole = ff.run(ff.Learning(digits), None, 8, out=tmp_path, checkpoint_seconds=0)
    last = max(tmp_path.glob("checkpoint-*"))
    last.write_bytes(damage(last.read_bytes()))
    seen = []
    with pytest.warns(ff.RunWarning, match="damaged"):
        assert sha(ff.resume(tmp_path, callback=lambda record: seen.append(record["round"]))) == sha(whole)
    assert seen == [8]


@pytest.mark.parametrize("writes", [1, 2, 6, 7, 19, 20])
def test_a_full_disk_loses_nothing(writes, digits, tmp_path, monkeypatch):
    problem, left = ff.Learning(digits), iter(range(writes))

    def fsync(descriptor):
        if next(left, None) is None:
            os.ftruncate(descriptor, max(os.fstat(descriptor).st_size - 5, 0))
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(ff.RunFailed, match=r"No space left.*resume"):
        patch.setattr(os, "fsync", fsync)
        ff.run(problem, None, 8, out=tmp_path, checkpoint_seconds=0)
    resumed = ff.resume(tmp_path)
    assert sha(resumed) == sha(ff.run(problem, None, 8))
    assert [record["round"] for record in resumed.history] == list(range(9))


def test_checkpoints_go_by_time_and_not_by_rounds(digits, tmp_path):
    ff.run(ff.Learning(digits), None, 50, out=tmp_path, checkpoint_seconds=3600)
    assert sorted(path.stem[-2:] for path in tmp_path.glob("checkpoint-*")) == ["01", "50"]


def test_changed_data_is_refused(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("a,y\n" + "".join(f"{np.sin(i)},{i % 2}\n" for i in range(30)))
    ff.run(ff.Learning(ff.read_table(table, "y")), None, 2, out=tmp_path / "run")
    table.write_text(table.read_text().replace("\n0.0,0", "\n0.5,0"))
    with pytest.raises(ff.Error, match="has changed"):
        ff.resume(tmp_path / "run", 4)


def test_nothing_is_overwritten(tmp_path):
    ff.run(ff.Learning(blobs()), None, 1, out=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ff.Error, match="already in use"):
        ff.run(ff.Learning(blobs()), None, 2, out=tmp_path)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_refused_run_does_not_block_its_folder(tmp_path):
    problem = ff.BlackBox([lambda x, rng: x[0]], [0.0], [ff.Box(0, 1)])
    with pytest.raises(ff.Error, match="twice the radius"):
        ff.run(problem, ff.FedRZO(step_size=1), out=tmp_path)
    assert ff.run(problem, rounds=1, out=tmp_path).summary["rounds"] == 1


def test_the_files_are_plain_and_a_newer_format_is_refused(digits, tmp_path):
    result = ff.run(ff.Learning(digits), None, 3, out=tmp_path)
    assert hashlib.sha256(load_file(tmp_path / "model.safetensors")["x"].tobytes()).hexdigest() == sha(result)
    assert [json.loads(line) for line in (tmp_path / "history.jsonl").read_text().splitlines()] == result.history
    description = json.loads((tmp_path / "run.json").read_text())
    assert description["method"]["radius"] == 0.01 and description["versions"]["numpy"] == np.__version__
    (tmp_path / "run.json").write_text(json.dumps(description | {"format": 2}))
    with pytest.raises(ff.Error, match="format 2"):
        ff.load(tmp_path)


def test_a_damaged_line_of_history_costs_only_its_record(tmp_path):
    problem = ff.Learning(blobs())
    ff.run(problem, ff.FedAvg(step_size=0.1), 9, out=tmp_path)
    lines = (tmp_path / "history.jsonl").read_bytes().splitlines(keepends=True)
    (tmp_path / "history.jsonl").write_bytes(b"".join([*lines[:5], lines[5][:20] + b"\xff\n", *lines[6:]]))
    with pytest.warns(ff.RunWarning, match="has lost 1 record"):
        history = ff.resume(tmp_path, 12, problem=problem).history
    assert [record["round"] for record in history] == [*range(5), *range(6, 13)]


def test_names_with_slashes_do_not_share_an_array(tmp_path):
    (tmp_path / "state").write_bytes(pack({"a/b": np.zeros(2), "a": {"b": np.ones(2)}}))
    state = unpack(tmp_path / "state")
    assert (state["a/b"].tolist(), state["a"]["b"].tolist()) == ([0, 0], [1, 1])


def test_a_saved_state_is_freed_without_waiting_for_the_collector():
    state = {"server": {"x": np.zeros(2)}}
    model = weakref.ref(state["server"]["x"])
    gc.disable()
    try:
        pack(state)
        del state
        assert model() is None
    finally:
        gc.enable()
