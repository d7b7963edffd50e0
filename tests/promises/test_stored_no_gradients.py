"""format-1/no-gradients has runs of release 0.3 on a user's loss, a formula and an ONNX file.

Its expected.json has each run's first predictions, and the x of an unbroken run. They are never made again.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from support import copy_of_stored

import frugalfed as ff

STORED = Path(__file__).with_name("format-1") / "no-gradients"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
@pytest.mark.parametrize("kind", EXPECTED)
def test_a_run_predicts_as_it_did_and_ends_as_an_unbroken_one(kind, tmp_path):
    folder = copy_of_stored(STORED, tmp_path / "study")
    saved, expected = ff.load(folder / kind), EXPECTED[kind]
    np.testing.assert_allclose(saved.predict(folder / "rows.csv")[:4], expected["predictions"], rtol=1e-5)
    resumed = ff.resume(folder / kind, expected["rounds"])
    np.testing.assert_allclose(resumed.x, expected["unbroken"], atol=2e-4)
    assert abs(resumed.x - saved.x).max() > 2e-3
