"""format-1/devices-0.3 has runs with sleeping clients and with privacy by group, and a fleet that follows a file."""

import json
from pathlib import Path

import numpy as np
import pytest
from fleets import PATIENCE, started
from support import copy_of_stored

import frugalfed as ff

STORED = Path(__file__).with_name("format-1") / "devices-0.3"
EXPECTED = json.loads((STORED / "expected.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")


@pytest.fixture
def stored(tmp_path):
    return copy_of_stored(STORED, tmp_path / "stored")


@pytest.mark.parametrize("kind", EXPECTED)
def test_a_run_predicts_as_it_did_and_goes_on(kind, stored):
    expected = EXPECTED[kind]
    found = ff.load(stored / kind).probabilities(stored / "rows.csv")[:4, 1]
    np.testing.assert_allclose(found, expected["probabilities"], rtol=1e-5)
    resumed = ff.resume(stored / kind)
    assert [record["round"] for record in resumed.history] == [0, 3, 6, 9]
    if "unbroken" in expected:
        np.testing.assert_allclose(resumed.x, expected["unbroken"], atol=1e-2)
    else:
        assert resumed.summary["privacy_unit"] == "group" and resumed.summary["epsilon"] <= 50


def test_a_device_goes_on_at_its_place_with_the_row_that_waited_for_its_label(stored, broker):
    with (stored / "log.csv").open("a") as log:
        log.write("late,,yes\n")
    problem = ff.RemoteLearning(label="y", labels=["no", "yes"], warm_up=10, stream=ff.Stream(slots=5))
    server = started(ff.serve, problem, ff.FedRZOScalar(), 4, broker=broker.address, gather=1, out=stored / "server")
    started(ff.join, stored / "log.csv", name="a", broker=broker.address, follow=True, id="id", out=stored / "device")
    summary = server.result(PATIENCE).summary
    assert (summary["rounds"], summary["arrivals"], summary["malformed_rows"]) == (4, 31, 0)
