"""format-1/ has a server's and two devices' folders as a release left them. They are never made again."""

import shutil
from pathlib import Path

import numpy as np
from fleets import PATIENCE, started

import frugalfed as ff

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
    folder = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "fleet")
    for name in ("server", "table", "live"):
        assert list(ff.load(folder / name).predict(ROWS)) == [row["y"] for row in ROWS]
    before = ff.load(folder / "server").summary
    result, (_, live) = run_fleet(folder, broker, ROWS[:1], 9)
    assert [record["round"] for record in result.history] == list(range(10))
    assert result.summary["loss"] < before["loss"] and "not the one that the server knows" not in caplog.text
    assert (live.summary["arrivals"], live.summary["max_stored_samples"]) == (41, 4)
