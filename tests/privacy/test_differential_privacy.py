"""The account is right, the noise is as large as it says, and whatever it does not cover is refused."""

import itertools
import json
import math
import types

import numpy as np
import pytest
from scipy.stats import norm
from support import blobs, cli, cli_json, client_of, sha, softmax_gradient

import frugalfed as ff
from frugalfed.core import secrets
from frugalfed.core.secrets import Secret
from frugalfed.privacy.account import Release, epsilon_of, renyi_epsilon
from frugalfed.privacy.private_rows import PrivateRows

pytestmark = pytest.mark.filterwarnings("ignore:Not scaled")


@pytest.fixture(autouse=True)
def seeded_keys(monkeypatch):
    monkeypatch.setattr(secrets, "os", types.SimpleNamespace(urandom=np.random.default_rng(0).bytes))


@pytest.mark.parametrize(
    ("noise", "rate", "count", "delta", "published"),
    [
        # From the tests of Opacus and TensorFlow Privacy.
        (1.5, 0.04, 2250, 1e-5, 7.32911),
        (1.3, 0.0025, 6000, 1e-5, 0.724223),
        (1.0, 0.001, 30000, 1e-7, 1.415499),
        (0.7, 1, 2, 1e-5, 10.8602),
    ],
)
def test_published_epsilons(noise, rate, count, delta, published):
    releases = [Release("updates", noise, rate, count)]
    assert renyi_epsilon(releases, delta) == pytest.approx(published, rel=1e-4)
    assert epsilon_of(releases, delta) < published


def test_the_account_is_as_tight_as_the_closed_form_and_the_published_bound():
    # Opacus's upper bound for these settings is 6.7774, and allows itself an error of 0.01.
    assert 6.755 < epsilon_of([Release("updates", 1.5, 0.04, 2249)], 1e-5) < 6.79
    # Balle and Wang (2018) give the Gaussian mechanism's exact δ.
    epsilon = epsilon_of([Release("updates", 2.0, 1, 3), Release("scaling", 2.0)], 1e-5)
    delta = norm.cdf(0.5 - epsilon) - math.exp(epsilon) * norm.cdf(-0.5 - epsilon)
    assert 0.98e-5 < delta <= 1e-5


@pytest.mark.parametrize("unit", ["client", "row"])
@pytest.mark.parametrize("method", [ff.FedAvg, ff.FedProx, ff.FedRZO, ff.FedRZOScalar])
@pytest.mark.slow
def test_a_private_run_learns_and_its_releases_add_up_to_its_epsilon(method, unit):
    data = blobs(3000, clients=300 if unit == "client" else 3)
    result = ff.run(
        ff.Learning(data), method(participation=0.3 if unit == "client" else 1), 20, privacy=ff.Privacy(4, 1e-5, unit)
    )
    summary, singles = result.summary, ["scaling", "evaluation", "class names"] + ["row counts"] * (unit == "row")
    assert [own["what"] for own in summary["releases"]] == ["updates", *singles]
    assert 3.98 < summary["epsilon"] == epsilon_of([Release(**own) for own in summary["releases"]], 1e-5) <= 4
    assert summary["accuracy"] > 0.75 and summary["train_rows"] is summary["test_rows"] is None
    assert not {"loss", "accuracy"} & {key for record in result.history[:-1] for key in record}


def test_the_servers_noise_and_one_clients_reach_are_in_the_stated_ratio(monkeypatch):
    monkeypatch.setattr("frugalfed.config.assembly.single_releases", lambda data: [])
    data, budget = blobs(40, classes=2, features=2000, clients=4, test=0), ff.Privacy(2)
    data.features[:] = 0

    def moved(features):
        data.features[data.rows[0]] = features
        problem = ff.Learning(data)
        result = ff.run(problem, ff.FedAvg(), 1, privacy=budget)
        return result.x - problem.start(0)["x"], result.summary["releases"][0]["noise_multiplier"]

    noise, multiplier = moved(0)
    monkeypatch.setattr(Secret, "normals", lambda self, shape: np.zeros(shape))
    reach = np.linalg.norm(moved(1e3 * np.random.default_rng(0).normal(size=(10, 2000)))[0][:-2])
    assert noise.std() / reach == pytest.approx(multiplier, rel=0.05)


@pytest.mark.slow
def test_a_cohort_is_a_poisson_sample_that_the_seed_does_not_give_away():
    def sizes():
        method = ff.FedAvg(participation=0.2, local_steps=1)
        history = ff.run(ff.Learning(blobs(400, clients=40)), method, 300, eval_every=1, privacy=ff.Privacy(3)).history
        return np.diff([record["gradient_calls"] for record in history])

    first, second = sizes(), sizes()
    assert (first.mean(), first.var()) == pytest.approx((8, 6.4), rel=0.2) and (first != second).mean() > 0.5


def test_a_rows_gradient_is_clipped_by_itself(monkeypatch):
    monkeypatch.setattr(Secret, "normals", lambda self, shape: np.zeros(shape))
    problem, x = ff.Learning(blobs(30, clients=1, test=0)), np.random.default_rng(1).normal(size=15).astype(np.float32)
    rows = zip(problem.data.features, problem.data.labels, strict=True)
    each = np.array([softmax_gradient(x, features[None], label[None], 3) for features, label in rows])
    lengths = np.linalg.norm(each, axis=1, keepdims=True)
    release = Release("updates", 1e-9)
    oracles = PrivateRows(client_of(problem), release, np.arange(30), 50, Secret(), steps=1, gradients=True)
    found = oracles.gradient(x, 0)[1]
    assert lengths.min() < 1 < lengths.max()
    assert found == pytest.approx((each / np.maximum(lengths, 1)).sum(axis=0) / 50, abs=1e-5)


def test_a_secrets_normals_are_normal_and_differ_by_purpose():
    first, second = (Secret().child(*purposes).normals((20000,)) for purposes in (("ab", "c"), ("a", "bc")))
    assert np.quantile(first, [0.01, 0.5, 0.99]) == pytest.approx(norm.ppf([0.01, 0.5, 0.99]), abs=0.08)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


@pytest.mark.parametrize(("unit", "method"), [("client", ff.FedRZOScalar(participation=0.5)), ("row", ff.FedAvg())])
@pytest.mark.slow
def test_a_resumed_run_draws_the_same_noise_and_gets_no_more_rounds(unit, method, tmp_path, monkeypatch):
    problem, budget = ff.Learning(blobs(600, clients=6)), ff.Privacy(3, unit=unit)

    def run(**options):
        monkeypatch.setattr(secrets, "os", types.SimpleNamespace(urandom=np.random.default_rng(5).bytes))
        return ff.run(problem, method, 10, privacy=budget, eval_every=1, **options)

    whole, half = run(), run(out=tmp_path / "run", callback=lambda record: record["round"] == 4)
    assert "accuracy" not in half.summary and (tmp_path / "run" / "secret.key").stat().st_mode & 0o077 == 0
    for _ in range(2):
        resumed = ff.resume(tmp_path / "run", problem=problem)
        assert (sha(resumed), resumed.summary["accuracy"]) == (sha(whole), whole.summary["accuracy"])
    assert sha(ff.run(problem, method, 10, privacy=budget)) != sha(whole)
    with pytest.raises(ff.InputError, match="at most the 10"):
        ff.resume(tmp_path / "run", rounds=11, problem=problem)
    (tmp_path / "run" / "secret.key").unlink()
    with pytest.raises(ff.InputError, match="key is missing"):
        ff.resume(tmp_path / "run", problem=problem)


@pytest.mark.slow
def test_a_folder_holds_no_exact_mean_and_no_category(tmp_path):
    heat, wards = np.random.default_rng(0).normal(60, 10, 2000), itertools.cycle(["icu", "secret ward"])
    rows = (f"{value},{ward},{'ab'[int(value > 60)]}" for value, ward in zip(heat, wards, strict=False))
    (table := tmp_path / "a.csv").write_text("\n".join(["heat,ward,ill", *rows]))
    flags = ["--label", "ill", "--method", "fedavg", "--rounds", 20, "--epsilon", 3, "--privacy-unit", "row"]
    assert cli_json("train", table, *flags, "--clients", 3, "--out", tmp_path / "run")["accuracy"] > 0.85
    assert cli("report", tmp_path / "run").exit_code == 0 and "ε = 3" in (tmp_path / "run" / "report.html").read_text()
    assert not any(b"secret ward" in path.read_bytes() for path in (tmp_path / "run").iterdir())
    column = json.loads((tmp_path / "run" / "run.json").read_text())["schema"]["columns"][0]
    assert 1e-3 < abs(column["mean"] - heat.mean()) < 10
    assert cli("predict", tmp_path / "run", table).stdout.count("\n") == 2001


def module_with(layer):
    from torch import nn

    return ff.TorchModel(nn.Sequential(nn.Linear(4, 5), getattr(nn, layer[0])(layer[1]), nn.Linear(5, 3)))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"method": ff.Scaffnew()}, "Scaffnew"),
        ({"method": ff.FedRZO(output="random")}, "last model"),
        ({"aggregator": ff.Masked()}, "by client cannot go with Masked"),
        ({"aggregator": ff.Robust()}, "by client cannot go with Robust"),
        ({"stream": ff.Stream(slots=3, selector=ff.ODE())}, "selector ode"),
        ({"stream": ff.Stream(slots=3), "unit": "row"}, "by row cannot go with a stream"),
        ({"layer": ("BatchNorm1d", 5)}, "buffers"),
        ({"layer": ("Dropout", 0.5), "unit": "row"}, "dropout"),
        ({"diagnostics": True}, "diagnostics"),
        ({"rounds": None, "max_seconds": 1}, "rounds"),
    ],
)
def test_what_is_not_paid_for_is_refused_by_name(changes, words):
    options = {"method": ff.FedAvg(), "rounds": 2} | changes
    model = module_with(options.pop("layer")) if "layer" in options else None
    problem = ff.Learning(blobs(), model, stream=options.pop("stream", None))
    with pytest.raises(ff.InputError, match=words):
        ff.run(problem, privacy=ff.Privacy(3, unit=options.pop("unit", "client")), **options)


def test_a_black_box_and_bad_budgets_are_refused():
    with pytest.raises(ff.InputError, match="black box"):
        ff.run(ff.BlackBox([lambda x, rng: x @ x], np.ones(2)), rounds=2, privacy=ff.Privacy(1))
    for settings in [(0,), (math.inf,), (1, 0), (1, 1), (1, 1e-5, "site")]:
        with pytest.raises(ff.InputError):
            ff.Privacy(*settings)
    assert "--epsilon" in cli("train", "digits", "--delta", 1e-6).stderr


def test_compare_says_that_every_run_spends_the_budget():
    with pytest.warns(ff.RunWarning, match="spends the whole ε of 3"):
        ff.compare(
            ff.Learning(blobs()), {"a": ff.FedAvg(), "b": ff.FedProx()}, rounds=2, seeds=1, privacy=ff.Privacy(3)
        )
