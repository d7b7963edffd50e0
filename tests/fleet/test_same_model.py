"""Devices give the model that the simulator gives."""

import runpy
from dataclasses import replace

import fleets
import numpy as np
import pytest
from fleets import write_sites
from support import EVERY_BACKEND, ROOT, SITES_PY, cli, cli_json, sha

import frugalfed as ff

SAME = ("model_sha256", "bytes_up", "bytes_down", "exchanges", "function_calls", "gradient_calls", "step_size")
CLOSE = ("loss", "accuracy", "balanced_accuracy", "rmse", "held_out_loss", "l2", "constraint_violation")
SIZES = ("clients", "train_rows", "test_rows", "features", "parameters", "max_stored_samples", "stored_by_class")


def served(*arguments, joining=None, **options):
    """With every figure told, since these sites are small."""
    rows = any(isinstance(own, ff.RemoteLearning) for own in arguments)
    return fleets.served(*arguments, joining=(joining or {}) | ({"min_count": 1} if rows else {}), **options)


def assert_same(fleet, local):
    assert set(local) <= set(fleet) and {*SAME, "clients", "parameters", "loss"} <= set(local)
    for key in set(local) & {*SAME, *SIZES, *CLOSE}:
        assert fleet[key] == (pytest.approx(local[key], abs=1e-6) if key in CLOSE else local[key]), key


@pytest.mark.parametrize("name", EVERY_BACKEND)
def test_separate_processes(name, command, sites, tmp_path):
    options = [*EVERY_BACKEND[name].split(), "--label", "ill", "--seed", 3]
    devices = [command("join", path, "--out", site, "--min-count", 1) for site, path in sites.items()]
    fleet = command("serve", *options, "--clients", 3, "--json", "--out", "server").ends()
    local = cli_json("train", tmp_path / "sites", *options)
    assert_same(fleet, local)
    assert fleet["by_class"] == local["by_class"]
    for entries in zip(fleet["by_client"], local["by_client"], strict=True):
        there, here = ({key: own for key, own in entry.items() if not isinstance(own, dict)} for entry in entries)
        assert there == pytest.approx(here, abs=1e-5)
    for device in devices:
        device.ends()
    assert ff.load(tmp_path / "a").summary["model_sha256"] == local["model_sha256"]
    predicted = [cli("predict", tmp_path / folder, sites["b2"]).stdout for folder in ("a", "server")]
    assert predicted[0] == predicted[1] and predicted[0].count("\n") == 68
    assert cli("report", tmp_path / "server").exit_code == cli("report", tmp_path / "a").exit_code == 0


def test_a_bilevel_black_box_in_each_devices_own_file(command, tmp_path):
    (tmp_path / "sites.py").write_text(SITES_PY)
    for name in ("north", "south"):
        command("join", "sites.py:bilevel", "--name", name)
    fleet = command("serve", "--clients", 2, "--rounds", 15, "--json").ends()
    assert_same(fleet, cli_json("train", f"{tmp_path}/sites.py:bilevel", "--rounds", 15))


@pytest.mark.parametrize(
    ("method", "remote"),
    [
        (ff.Scaffnew(), {"stream": ff.Stream(slots=4, period=9, selector=ff.ODE(estimate="printed"), chunk=3)}),
        (
            ff.FedProx(participation=0.67),
            {"settings": {"weighting": "equal"}, "stream": ff.Stream(slots=3, period=200)},
        ),
        (ff.FedRZO(output="random", local_steps=lambda round: 1 + round % 3), {"label": "dose"}),
        (ff.FedRZOScalar(), {"label": "stamp", "task": "regress", "drop": ["ward"], "test": 0.0}),
        (ff.FedRZOBilevel(lower=ff.FedAc()), {"objective": "worst-class", "settings": {"weighting": "equal"}}),
    ],
)
def test_other_methods_and_problems(broker, sites, method, remote):
    remote = ff.RemoteLearning(**{"label": "ill"} | remote)
    data = ff.read_table(sites["a"].parent, remote.label, task=remote.task, drop=remote.drop, test=remote.test)
    assert_same(served(broker, sites, remote, method, 14).summary, ff.run(remote.problem(data), method, 14).summary)


@pytest.mark.parametrize("kind", [ff.Scaffnew, ff.FedRZOScalar])
def test_a_retreat_of_the_automatic_step_reaches_the_devices(broker, sites, kind):
    class Stumbling(kind):
        def round(self, state, server):
            following = super().round(state, server)
            return following | {"x": following["x"] * np.nan} if server.round == 7 else following

    remote = ff.RemoteLearning(label="ill", model=ff.MLP(hidden=[40]))
    local = ff.run(remote.problem(ff.read_table(sites["a"].parent, "ill")), Stumbling(), 12)
    assert local.history[8]["went_back"]
    assert_same(served(broker, sites, remote, Stumbling(), 12, joining={"method": Stumbling()}).summary, local.summary)


def test_constraints_stay_on_their_devices_and_hold_in_the_answer(broker):
    def site(target, constraint):
        return ff.BlackBox([lambda x, rng: np.abs(x - target).sum()], np.zeros(3), [constraint], bounds=(-9, np.inf))

    sites = {"1": site(1, ff.Box(3, 5)), "0": site(2, None), "2": site(9, None)}
    result = served(broker, sites, rounds=60)
    assert result.x == pytest.approx(3, abs=0.05) and result.summary["constraint_violation"] < 1e-9


def test_a_budget_of_calls_holds(broker):
    calls = []
    objectives = dict.fromkeys("ab", lambda x, rng: calls.append(1) or x @ x)
    problem = ff.BlackBox(objectives, np.ones(3))
    result = served(broker, objectives, problem, max_calls=777)
    assert result.summary["function_calls"] == len(calls) <= 777
    assert sha(result) == sha(ff.run(problem, max_calls=777))


def test_a_module_with_buffers_and_own_parts_come_from_the_device(broker, tmp_path):
    from torch import nn

    sites, own = write_sites(tmp_path / "two", ("a", "b")), {}
    for part in ("method", "selector"):
        own |= runpy.run_path(ROOT / "examples" / f"own_{part}.py")
    model = ff.TorchModel(nn.Sequential(nn.Linear(8, 5), nn.BatchNorm1d(5), nn.Dropout(0.2), nn.Linear(5, 3)))
    method, selector = own["SignVote"](step_size=0.02), own["Typical"](caution=2.0)
    remote = ff.RemoteLearning(label="ill", model=model, stream=ff.Stream(slots=6, period=5, selector=selector))
    brought = {"model": model, "method": replace(method, step_size=9.0), "selector": replace(selector, caution=0.0)}
    fleet = served(broker, sites, remote, method, 8, joining=brought)
    assert sha(fleet) == sha(ff.run(remote.problem(ff.read_table(tmp_path / "two", "ill")), method, 8))


def test_devices_may_share_a_file_with_a_client_column(broker, sites, tmp_path):
    rows = [f"{name},{line}" for name, path in sites.items() for line in path.read_text().splitlines()[1:]]
    pooled = tmp_path / "all.csv"
    pooled.write_text("\n".join(["site,patient_id,dose,stamp,ward,age,ill", *rows]))
    fleet = served(broker, dict.fromkeys(sites, pooled), ff.RemoteLearning(label="ill", client="site"), rounds=5)
    assert sha(fleet) == sha(ff.run(ff.Learning(ff.read_table(pooled, "ill", "site")), rounds=5))
