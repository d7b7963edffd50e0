"""format-1/visits has runs of release 0.2, which read a table by earlier rules, and of each kind that 0.3 added.

Its expected.json has each run's first predictions, and the x of an unbroken run. They are never made again.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fleets import served
from support import copy_of_stored

import frugalfed as ff

STORED = Path(__file__).with_name("format-1") / "visits"
EXPECTED = json.loads((STORED / "expected.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")


@pytest.fixture
def visits(tmp_path):
    return copy_of_stored(STORED, tmp_path / "visits")


@pytest.mark.parametrize("kind", EXPECTED)
def test_a_run_predicts_as_it_did_and_keeps_its_split(kind, visits):
    saved, expected = ff.load(visits / kind), EXPECTED[kind]
    np.testing.assert_allclose(saved.predict(visits / "visits.csv")[:4], expected["predictions"], rtol=1e-5)
    assert set(expected["terms"]) <= set(saved.model.coefficients())
    given = {}
    if kind == "frame-0.2":
        frame = pd.read_csv(visits / "visits.csv").astype({"stays": "category"})
        given["problem"] = ff.Learning(ff.read_table(frame, "days", "site", time="t", drop="patient", task="regress"))
    resumed = ff.resume(visits / kind, 9, **given)
    np.testing.assert_allclose(resumed.x, expected["unbroken"], atol=1e-4)
    assert resumed.summary["test_rows"] == saved.summary["test_rows"] and not np.array_equal(resumed.x, saved.x)
    assert ("estimates" in resumed.summary) == kind.startswith("newton")


def test_a_fleet_that_names_no_edition_keeps_its_random_split(broker, visits):
    def fleet(out, rounds, **earlier):
        problem = ff.RemoteLearning(label="days", client="site", time="t", task="regress", **earlier)
        sources = dict.fromkeys("ab", visits / "visits.csv")
        return served(type(broker)(None), sources, problem, ff.FedAvg(step_size=0.1), rounds, out=visits / out).x

    fleet("old", 2, edition=1)
    description = json.loads((path := visits / "old" / "run.json").read_text())
    del description["edition"], description["problem"]["edition"]
    path.write_text(json.dumps(description))
    fleet("old", 3)
    assert fleet("old", 4).tolist() == fleet("whole", 4, edition=1).tolist() != fleet("new", 4).tolist()
