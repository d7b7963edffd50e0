import runpy
from dataclasses import dataclass

import numpy as np
import pytest
from fleets import served
from support import ROOT, blobs, cli_json, sha

import frugalfed as ff

EXAMPLE = ROOT / "examples" / "own_aggregator.py"
Cautious = runpy.run_path(EXAMPLE)["Cautious"]


def test_both_halves_shape_a_round():
    # One step of 1 moves the clients by -0.5, -1.5 and -30. The limit leaves -0.5, -1 and -1.
    problem = ff.BlackBox([lambda x, rng, slope=slope: slope * x[0] for slope in (0.5, 1.5, 30)], [7.0])
    method = ff.FedRZO(step_size=1, local_steps=1)
    assert ff.run(problem, method, 1, aggregator=Cautious()).x == pytest.approx(6)
    assert ff.run(problem, method, 1, aggregator=Cautious(limit=9)).x == pytest.approx(5.5)
    assert ff.run(problem, method, 1).x == pytest.approx(7 - 32 / 3)


@pytest.mark.slow
def test_buffers_uploads_and_a_fleets_evaluation_go_through_it(broker, sites):
    from torch import nn

    seen = set()

    @dataclass(frozen=True)
    class Watching(ff.Mean):
        def combine(self, stack):
            seen.add(stack.key)
            return super().combine(stack)

        def total(self, stack):
            seen.add(stack.key)
            return super().total(stack)

    model = ff.TorchModel(nn.Sequential(nn.BatchNorm1d(9), nn.Linear(9, 3)))
    remote = ff.RemoteLearning(label="ill", model=model, stream=ff.Stream(slots=4, period=2, selector=ff.ODE()))
    own = {"aggregator": Watching()}
    served(broker, sites, remote, ff.FedAvg(step_size=0.1), 3, joining=own | {"model": model}, **own)
    assert {"x", "loss", "b.0.running_mean", "s.estimate", "by_class"} <= seen


def test_it_gives_one_model_on_threads_on_devices_and_after_a_resume(broker, sites, tmp_path):
    options = [
        "--label",
        "ill",
        "--method",
        "fedavg",
        "--aggregator",
        f"{EXAMPLE}:Cautious",
        "--set",
        "aggregator.limit=0.1",
    ]
    cli_json("train", sites["a"].parent, *options, "--rounds", 4, "--out", tmp_path / "run")
    resumed = ff.resume(tmp_path / "run", 8)
    remote, own = ff.RemoteLearning(label="ill"), {"aggregator": Cautious()}
    assert sha(served(broker, sites, remote, ff.FedAvg(), 8, joining=own, aggregator=Cautious(limit=0.1))) == sha(
        resumed
    )
    with pytest.raises(ff.InputError, match="aggregator"):
        ff.resume(tmp_path / "run", 9, aggregator=ff.Mean())


def test_what_is_not_an_aggregator_is_refused():
    with pytest.raises(ff.InputError, match="aggregator must be like"):
        ff.run(ff.Learning(blobs()), aggregator=np.median)
