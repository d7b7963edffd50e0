"""Devices on live streams."""

import queue
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from fleets import PATIENCE, started, until
from support import cli

import frugalfed as ff


def rows(count, labels=("low", "high"), seed=0):
    rng = np.random.default_rng(seed)
    for label in rng.choice(labels, count):
        yield {"u": rng.normal(4 * (label == "high")), "v": rng.normal(4 * (label == "odd")), "y": str(label)}


def text(count, **options):
    return "".join(f"{row['u']},{row['v']},{row['y']}\n" for row in rows(count, **options)).encode()


class Tap:
    def __init__(self):
        self._rows = queue.SimpleQueue()
        self.rows = iter(self._rows.get, None)

    def pour(self, rows):
        for row in rows:
            self._rows.put(row)


def summary_in(folder):
    try:
        return ff.load(folder).summary
    except ff.InputError:
        return {}


def test_a_stream_on_standard_input_until_the_server_is_stopped(command, tmp_path):
    options = "--label y --labels low,high,odd --buffer 6 --warm-up 20 --round-interval 0.02 --method fedavg"
    server = command("serve", *options.split(), "--clients", 1, "--json", "--out", "server")

    def feed(device, content, arrivals):
        device.process.stdin.write(content)
        device.process.stdin.flush()
        until(lambda: summary_in(tmp_path / "pump").get("arrivals") == arrivals)

    device = command("join", "-", "--name", "pump", "--out", "pump", "--min-count", 1, stdin=subprocess.PIPE)
    feed(device, b"u,v,y\n" + text(20), 20)
    frozen = ff.load(tmp_path / "pump").model.schema.columns
    feed(
        device, b'1,2\n1,x,low\n"1,2,low\n\xff\xfe\n1,inf,low\n9.9e37,1,low\n1,2,\n\nu,v,y\n1,2,purple\n' + text(1), 21
    )
    for number in range(1, 41):
        feed(device, text(10, labels=("low", "high", "odd"), seed=number), 21 + 10 * number)
    before = summary_in(tmp_path / "pump")
    device.kill()

    device = command("join", "-", "--name", "pump", "--out", "pump", "--min-count", 1, stdin=subprocess.PIPE)
    feed(device, b'{"Y": "odd", "v": 4, "u": 0}\n', 422)
    assert summary_in(tmp_path / "pump")["max_stored_samples"] == before["max_stored_samples"] == 6
    (tmp_path / "new.csv").write_text("v,u\n0,0\n0,4\n4,0\n")
    predicted = cli("predict", tmp_path / "pump", tmp_path / "new.csv").stdout.splitlines()[1:]
    assert [line.partition(",")[0] for line in predicted] == ["low", "high", "odd"]
    assert ff.load(tmp_path / "pump").model.schema.columns == frozen

    server.process.send_signal(signal.SIGINT)
    summary = server.ends(130)
    assert (summary["arrivals"], summary["malformed_rows"], summary["unknown_labels"]) == (422, 6, 1)
    assert summary["unlabelled_rows"] == 1 and any(
        "a class that the run lacks: 1 so far" in own for own in summary["warnings"]
    )
    assert summary["accuracy"] > 0.85 and summary["test_rows"] == 200
    device.process.send_signal(signal.SIGINT)
    device.ends(130)


@pytest.mark.parametrize(
    ("method", "selector"), [(ff.FedAvg(step_size=0.1), ff.ODE()), (ff.FedRZOScalar(step_size=0.01), None)]
)
def test_only_devices_with_new_rows_take_part_and_no_rows_mean_no_rounds(broker, method, selector):
    taps, records = {"a": Tap(), "b": Tap()}, []
    for number, (name, tap) in enumerate(taps.items()):
        tap.pour(rows(10, seed=number))
        started(ff.join, tap.rows, name=name, broker=broker.address, min_count=1)
    server = started(
        ff.serve,
        ff.RemoteLearning(label="y", stream=ff.Stream(slots=4, selector=selector), warm_up=10),
        method,
        3,
        broker=broker.address,
        clients=2,
        round_interval=0.01,
        callback=records.append,
    )
    for round, name in ((1, "a"), (2, "b")):
        until(lambda round=round: len(records) > round or server.done())
        time.sleep(0.3)
        assert records[-1]["round"] == round
        taps[name].pour(rows(1))
    history = server.result(PATIENCE).history
    calls = np.diff([record["function_calls"] + record["gradient_calls"] for record in history])
    assert calls[0] == 2 * calls[1] == 2 * calls[2] > 0


def test_arrivals_are_scored_before_they_are_trained_on(broker):
    tap, records = Tap(), []
    tap.pour(rows(10))
    started(ff.join, tap.rows, name="a", broker=broker.address, min_count=1)
    remote = ff.RemoteLearning(label="y", stream=ff.Stream(slots=10, selector=ff.FIFO()), warm_up=10)
    options = {"broker": broker.address, "clients": 1, "round_interval": 0.01, "callback": records.append}
    server = started(ff.serve, remote, ff.FedAvg(step_size=0.3, local_steps=50), 2, **options)
    until(lambda: len(records) == 2)
    tap.pour([{"u": 9, "v": 0, "y": "low"}])
    summary = server.result(PATIENCE).summary
    assert "accuracy" not in records[1] and (summary["accuracy"], summary["test_rows"]) == (0, 1)


def test_one_label_in_the_warm_up_asks_for_declared_labels(broker):
    device = started(ff.join, rows(30, labels=["low"]), name="a", broker=broker.address)
    with pytest.raises(ff.InputError, match="Declare them all"):
        ff.serve(ff.RemoteLearning(label="y", stream=ff.Stream()), broker=broker.address, clients=1)
    assert "Declare them all" in str(device.exception(PATIENCE))


@pytest.mark.slow
def test_a_live_scalar_device_loads_no_heavy_library(broker, mosquitto):
    code = f"""
import sys, frugalfed as ff, frugalfed.cli, frugalfed.cli.options.fleet
ff.join(iter(["u,y", "1,a", "2,b", "3,a"]), name="a", broker={broker.address!r}, min_count=1)
print(*{{"numba", "scipy", "polars", "matplotlib", "sklearn", "torch", "ray"}} & set(sys.modules))"""
    device = started(subprocess.run, [sys.executable, "-c", code], capture_output=True, check=True)
    ff.serve(ff.RemoteLearning(label="y", stream=ff.Stream()), ff.FedRZOScalar(), 2, broker=broker.address, clients=1)
    assert device.result(PATIENCE).stdout.strip() == b""


def test_skipped_rows_raise_a_warning_on_the_device_and_in_the_servers_summary(broker):
    with pytest.warns(ff.RunWarning) as caught:
        started(ff.join, iter(["u,y", "1,a", "2,b", "1,2,3", "3,a"]), name="a", broker=broker.address, min_count=1)
        remote = ff.RemoteLearning(label="y", stream=ff.Stream())
        summary = ff.serve(remote, rounds=2, broker=broker.address, clients=1).summary
    assert summary["malformed_rows"] == 1 and "'a' has skipped rows" in summary["warnings"][0]
    assert any("cannot be split" in str(warning.message) for warning in caught)
