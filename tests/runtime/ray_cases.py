"""The cases of test_ray.py, in a process of their own with one Ray for all. Each prints its name when it has passed."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from fleets import write_sites
from support import EVERY_BACKEND, SITES_PY, blobs, cli_json, sha
from texts import reviews, saved_model

import frugalfed as ff
from frugalfed.runtime.backends.ray_cluster import RayBackend

SAME = ("model_sha256", "bytes_up", "bytes_down", "exchanges", "function_calls", "gradient_calls", "stored_by_class")


def assert_same(*options, actors=1):
    local, ray = (
        cli_json("train", *options, "--backend", backend, "--threads", actors) for backend in ("local", "ray")
    )
    assert [ray.get(key) for key in SAME] == [local.get(key) for key in SAME]


def every_method():
    write_sites(Path("sites"))
    # Each actor is a new process. Clients are divided among two here and in `lost_actors`, with and without state.
    for name, options in EVERY_BACKEND.items():
        assert_same("sites", *options.split(), "--label", "ill", "--seed", 3, actors=1 + name.startswith("fedrzo"))
    assert_same("sites", "--label", "ill", "--aggregator", "masked", "--method", "fedrzo-scalar", "--rounds", 5)
    Path("sites.py").write_text(SITES_PY)
    assert_same("sites.py:bilevel", "--rounds", 8)


def lost_actors():
    import ray

    problem = ff.Learning(blobs(clients=5), stream=ff.Stream(slots=4, period=9, selector=ff.ODE(), chunk=3))
    backend, first = RayBackend(2), []

    def kill(record):
        if record["round"] == 6:
            first.append(backend.actors[1])
            os.kill(ray.get(first[0].__ray_call__.remote(lambda actor: os.getpid())), signal.SIGKILL)
        if record["round"] == 9:
            assert backend.actors[1] is not first[0]

    ff.run(problem, ff.Scaffnew(), 12, backend=backend, callback=kill, out="run")
    assert sha(ff.resume("run", 15, problem=problem)) == sha(ff.run(problem, ff.Scaffnew(), 15))

    def objective(x, rng, driver=os.getpid(), marker=Path("died").absolute()):  # noqa: B008
        if os.getpid() != driver and x[0] < 0.5 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x @ x

    box, method = ff.BlackBox([objective] * 3, np.ones(2)), ff.FedRZOScalar(step_size=0.02)
    assert sha(ff.run(box, method, 12, backend="ray")) == sha(ff.run(box, method, 12)) and Path("died").exists()
    sites = ff.BlackBox([lambda x, rng: ff.Evaluation(x @ x + rng.random(), [x[0] - 1])] * 4, np.ones(2))
    np.testing.assert_equal(ff.run(sites, ff.FedBayes(), 5, backend="ray").log, ff.run(sites, ff.FedBayes(), 5).log)


def a_busy_cluster():
    """Others hold some of the processors, and then all, so that a lost actor leaves no room for a new one."""
    import ray

    holder, problem = ray.remote(num_cpus=1)(type("Holder", (), {})), ff.Learning(blobs(clients=5))
    holders = [holder.remote()]
    ray.get(holders[0].__ray_ready__.remote())

    def crowd(record):
        assert (
            ray.get(backend.actors[0].__ray_call__.remote(lambda actor: len(actor._parts.problem.data.labels))) == rows
        )
        if record["round"] == 3:
            holders.append(holder.remote())
            ray.kill(backend.actors[0])
            ray.get(holders[1].__ray_ready__.remote())

    assert sha(ff.run(problem, ff.FedAvg(), 2, backend="ray")) == sha(ff.run(problem, ff.FedAvg(), 2))
    backend, rows = RayBackend(2), sum(map(len, problem.data.rows[::2]))
    assert sha(ff.run(problem, ff.FedAvg(), 6, backend=backend, callback=crowd)) == sha(ff.run(problem, ff.FedAvg(), 6))


def a_file_with_neighbours():
    Path("sims").mkdir()
    Path("sims/helper.py").write_text("def cost(x, rng):\n    return x @ x\n")
    Path("sims/plant.py").write_text(
        "import frugalfed, helper\nproblem = frugalfed.BlackBox([helper.cost] * 2, [1.0])\n"
    )
    assert_same("sims/plant.py:problem", "--rounds", 3)


def a_module():
    from torch import nn

    module = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(0.2), nn.Linear(5, 3))
    problem, method = ff.Learning(blobs(), ff.TorchModel(module)), ff.FedAvg(step_size=0.1)
    assert sha(ff.run(problem, method, 3, backend="ray", threads=1)) == sha(ff.run(problem, method, 3))


def private_text():
    """The noise is the folder's own, so a copy of the folder must end with the same model."""
    model = ff.Pretrained(saved_model(Path("tiny").absolute()))
    problem = ff.Learning(ff.read_table(reviews(), "liked", text="review", clients=3), model)
    parts = {"privacy": ff.Privacy(9, unit="row"), "aggregator": ff.Robust(), "eval_every": 1}
    ff.run(problem, ff.FedAvg(), 4, out="private", callback=lambda record: record["round"] == 1, **parts)
    shutil.copytree("private", "twin")
    on_ray = ff.resume("private", problem=problem, backend="ray", threads=1)
    assert sha(on_ray) == sha(ff.resume("twin", problem=problem))


def errors():
    def failing(x, rng):
        raise OSError(os.environ["HOME"])

    with pytest.raises(ff.RunFailed, match=f"Client '0' failed in round 1: OSError: {Path.home()}$"):
        ff.run(ff.BlackBox([failing], [0.0]), backend="ray")
    lock = threading.Lock()
    with pytest.raises(ff.InputError, match="cannot be sent to Ray"):
        ff.run(ff.BlackBox([lambda x, rng: lock and 0.0], [0.0]), backend="ray")


def a_cluster_by_address():
    import ray

    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    address = {"RAY_ADDRESS": ray.get_runtime_context().gcs_address, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    code = (
        "import frugalfed as ff, ray; ff.run(ff.BlackBox([lambda x, rng: x[0]], [0.0]), rounds=2, backend='ray');"
        "print(ray.nodes()[0]['NodeID'])"
    )
    joined = subprocess.run([sys.executable, "-c", code], env=os.environ | address, stdout=subprocess.PIPE, check=True)
    assert ray.nodes()[0]["NodeID"] in joined.stdout.decode()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for case in (
        every_method,
        lost_actors,
        a_busy_cluster,
        a_file_with_neighbours,
        a_module,
        private_text,
        errors,
        a_cluster_by_address,
    ):
        case()
        assert signal.getsignal(signal.SIGTERM) is signal.default_int_handler
        print("passed", case.__name__, flush=True)
