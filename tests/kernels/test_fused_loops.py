import os
import subprocess
import sys

import numpy as np
import pytest
from support import blobs, client_of

import frugalfed as ff
from frugalfed.kernels.layouts import RANK_ONE, SIGNS, SPHERE
from frugalfed.methods.local import Estimator, gradient_steps, zeroth_order_steps

MODELS = [
    ff.Linear(l2=0.1),
    ff.MLP(hidden=[70, 5]),
    ff.MLP(hidden=[6], softplus=2.0, l2=0.01),
    ff.ReLUNetwork(neurons=5),
    ff.ReLUNetwork(softplus=3.0),
]


def twins(model, task, batch_size):
    """One client twice, with weighted rows: with its kernels, and held to the plain definition."""
    problem = ff.Learning(blobs(task=task), model)
    fused, plain = (client_of(problem, 1, round=3, batch_size=batch_size) for _ in range(2))
    plain.fused = lambda: None
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.2, 1.8, len(fused.held.rows))
    for client in (fused, plain):
        client.hold(client.held.rows, weights, 1.0)
    return fused, plain, rng.normal(0, 0.3, problem.network.size).astype(np.float32)


def assert_same_move(start, fused, plain):
    assert np.linalg.norm(fused - plain) < 2e-3 * np.linalg.norm(plain - start)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(("task", "batch_size"), [("classify", 9), ("regress", 1), ("classify", 500)])
class TestAgainstTheDefinition:
    @pytest.mark.parametrize(
        "rule", [(1, SPHERE, False), (3, SIGNS, False), (2, SPHERE, True), (17, RANK_ONE, False), (3, RANK_ONE, True)]
    )
    def test_zeroth_order(self, model, task, batch_size, rule):
        fused, plain, x = twins(model, task, batch_size)
        ours, wanted = (zeroth_order_steps(c, x, range(2, 7), 1e-3, 0, Estimator(0.2, *rule)) for c in (fused, plain))
        assert_same_move(x, ours.x, wanted.x)
        assert_same_move(0, ours.differences, wanted.differences)
        assert ours.loss == pytest.approx(wanted.loss, rel=1e-4)
        assert fused.usage == plain.usage

    @pytest.mark.parametrize(("proximal", "corrected", "one_batch"), [(0, False, False), (2.0, True, True)])
    def test_descent(self, model, task, batch_size, proximal, corrected, one_batch):
        fused, plain, x = twins(model, task, batch_size)
        terms = {"proximal": proximal, "correction": x[::-1] if corrected else None, "one_batch": one_batch}
        ours, wanted = (gradient_steps(client, x, range(2, 7), 0.05, **terms) for client in (fused, plain))
        assert_same_move(x, ours[0], wanted[0])
        assert ours[1] == pytest.approx(wanted[1], rel=1e-4)
        assert fused.usage == plain.usage


READ_ONLY = """
import os, sys

def refuse(event, about):
    if event == "open" and os.environ["FRUGALFED_CACHE"] in str(about[0]) and about[2] & (os.O_WRONLY | os.O_RDWR):
        raise PermissionError(about[0])

sys.addaudithook(refuse)
"""


@pytest.mark.slow
def test_compiled_code_is_announced_then_cached_and_gives_the_same_bits(tmp_path):
    def run(cache, before=""):
        code = before + "import frugalfed as ff; problem = ff.BlackBox([lambda x, rng: x @ x], [1.0, 2.0])"
        code += "; print(ff.run(problem, ff.FedRZO(step_size=0.01), 3).x.tobytes())"
        environment = os.environ | {"FRUGALFED_CACHE": str(cache)}
        return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)

    (tmp_path / "file").touch()
    first, second, uncached = run(tmp_path / "cache"), run(tmp_path / "cache"), run(tmp_path / "file")
    assert "Compiling" in first.stderr
    assert second.stderr == ""
    assert list((tmp_path / "cache").rglob("*.nbc"))
    assert "writable folder" in uncached.stderr
    assert first.stdout == second.stdout == uncached.stdout

    for number, file in enumerate(sorted((tmp_path / "cache").rglob("*.nbc"))):
        if number % 4 in (0, 3):
            file.write_bytes(b"")
    mended, again = run(tmp_path / "cache"), run(tmp_path / "cache")
    assert ("Compiling" in mended.stderr, mended.stdout, again.stderr) == (True, first.stdout, "")
    # Root can write anywhere, so a folder that can only be read is acted out.
    assert run(tmp_path / "cache", READ_ONLY).stderr == ""
