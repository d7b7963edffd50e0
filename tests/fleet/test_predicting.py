"""A device that uses its model."""

import csv
import json
import subprocess
import threading

import numpy as np
import pytest
from fleets import PATIENCE, Command, started, until
from support import sha

import frugalfed as ff
from frugalfed.data import late_labels
from frugalfed.io.lines import LineReader
from frugalfed.io.sources import Wanted

LIVE = ff.RemoteLearning(label="y", stream=ff.Stream(slots=8), warm_up=20)
METHOD = ff.FedAvg(step_size=0.2)


def rows(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        {"u": rng.normal(6 * (label == "high")), "v": rng.normal(), "y": label}
        for label in ["low", "high"] * (count // 2)
    ]


@pytest.fixture
def serving(broker):
    """Starts a live server, and gives a function that ends it with its result."""

    def serve(clients, method=METHOD):
        records, options = [], {"broker": broker.address, "clients": clients, "round_interval": 0.01}
        server = started(ff.serve, LIVE, method, callback=records.append, out=broker.folder / "run", **options)
        return records, lambda: (broker.folder / "run" / "order-finish").touch() or server.result(PATIENCE)

    return serve


def test_each_row_is_answered_as_it_comes_and_a_late_label_finds_its_row(command, serving):
    records, finish = serving(1, ff.FedRZOScalar(step_size=0.05))
    device = command("join", "-", "--name", "a", "--predict", "--id", "ticket", stdin=subprocess.PIPE)

    def say(*lines):
        device.process.stdin.write("".join(f"{line}\n" for line in lines).encode())
        device.process.stdin.flush()

    def hear():
        return device.process.stdout.readline().decode().strip().split(",")

    say("ticket,u,v,y", *(f"{number},{row['u']},{row['v']}," for number, row in enumerate(rows(20))))
    say(*(f"{number},,,{row['y']}" for number, row in enumerate(rows(20))))
    assert hear() == ["ticket", "prediction", "probability_high", "probability_low"]
    assert [hear()[0] for _ in range(20)] == [str(number) for number in range(20)]
    right = []
    for number, row in enumerate(rows(40, 1), 100):
        say(f"{number},{row['u']},{row['v']},")
        right.append(hear()[:2] == [str(number), row["y"]])
        say(f"{number},,,{row['y']}")
        until(lambda seen=number - 79: records[-1].get("arrivals") == seen)
    say("7,,,low", "=1+1,6,0,purple", "not a row")
    assert hear()[:2] == ["'=1+1", "high"] and hear() == [""] * 4 and np.mean(right[10:]) > 0.9
    summary = finish().summary
    assert [
        summary[key] for key in ("arrivals", "unlabelled_rows", "malformed_rows", "unknown_labels", "features")
    ] == [60, 60, 2, 1, 2]
    device.ends()


@pytest.mark.parametrize("late", [False, True])
def test_a_device_with_no_labels_gets_models(broker, serving, late):
    (records, finish), answers = serving(2 - late), []
    started(ff.join, iter(rows(40)), name="teacher", broker=broker.address)
    until(lambda: not late or len(records) > 1)
    questions = [{"u": row["u"], "v": row["v"]} for row in rows(30, 1)]
    device = started(ff.join, iter(questions), name="pupil", broker=broker.address, predict=answers.append)
    until(lambda: len(answers) == 30 or device.done())
    result = finish()
    assert sha(device.result(PATIENCE)) == sha(result) and result.summary["warnings"] == []
    assert np.mean([own["prediction"] == row["y"] for own, row in zip(answers, rows(30, 1), strict=True)]) > 0.9


def test_the_wait_list_is_bounded(monkeypatch):
    monkeypatch.setattr(late_labels, "WAITING_ROWS", 2)
    late = late_labels.LateLabels("id", "y")
    lines = [*({"id": number, "u": 10.0 * number} for number in range(3)), {"id": 2.0, "y": "b"}, {"id": 0, "y": "a"}]
    *early, label, forgotten = LineReader(Wanted([], None, None)).tables(lines)
    assert all(late.joined(row) is row for row in early)
    assert [cells[0] for cells in late.joined(label).columns.values()][1:] == [20.0, "b"]
    with pytest.raises(LookupError, match="'0', is not among the latest 2"):
        late.joined(forgotten)


@pytest.mark.parametrize("follow", [True, False])
def test_a_growing_file_is_followed_or_else_pointed_out(command, serving, tmp_path, follow):
    text = "".join(f"{row['u']},{row['v']},{row['y']}\n" for row in rows(30))
    (tmp_path / "pump.csv").write_text(f"u,v,y\n{text}")
    device, (records, finish) = command("join", "pump.csv", *["--follow"] * follow), serving(1)
    until(lambda: len(records) > 1)
    (tmp_path / "pump.csv").open("a").write(text)
    until(lambda: records[-1]["arrivals"] == 60) if follow else device.says("has grown since it was read")
    finish()
    device.ends()


def test_a_file_is_no_longer_followed_once_the_run_has_ended(broker, serving, tmp_path):
    (path := tmp_path / "pump.csv").write_text("u,v,y\n" + "".join(f"{r['u']},{r['v']},{r['y']}\n" for r in rows(30)))
    earlier = set(threading.enumerate())
    device = started(ff.join, path, name="a", broker=broker.address, follow=True)
    records, finish = serving(1)
    until(lambda: len(records) > 1)
    (reader,) = [thread for thread in set(threading.enumerate()) - earlier if thread.name == "frugalfed-stream"]
    finish()
    device.result(PATIENCE)
    until(lambda: not reader.is_alive())


def test_predict_answers_standard_input_line_by_line(tmp_path):
    result = ff.run(ff.Learning(ff.read_table(rows(60), "y")), METHOD, 5, out=tmp_path / "run")
    asking = Command(tmp_path, "predict", "run", "-", "--carry", "who", stdin=subprocess.PIPE)
    answers = csv.DictReader(line.decode() for line in iter(asking.process.stdout.readline, b""))
    try:
        for row in [*rows(4, 1), {"u": "x", "v": 1}]:
            asking.process.stdin.write(json.dumps(row | {"who": 7}).encode() + b"\n")
            asking.process.stdin.flush()
            answer, wanted = next(answers), result.model.probabilities([row])[0, 0] if "y" in row else 0
            assert (answer["who"], answer["prediction"]) == ("7", row.get("y", ""))
            assert float(answer["probability_high"] or 0) == pytest.approx(wanted)
        asking.process.stdin.close()
        asking.ends()
        assert "Row 5 has no prediction" in asking.log
    finally:
        asking.kill()
