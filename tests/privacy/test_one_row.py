"""In a private run, nothing that is published depends on a row except through a paid release."""

import types

import numpy as np
import pytest
from support import blobs, sha

import frugalfed as ff
from frugalfed.core import secrets
from frugalfed.core.secrets import Secret
from frugalfed.data.holders import Site
from frugalfed.data.options import ReadOptions
from frugalfed.data.schema import Number, Schema
from frugalfed.privacy.planning import fleet_releases, plan_account, policy_of
from frugalfed.privacy.reading import agreement

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")


@pytest.fixture(autouse=True)
def seeded_keys(monkeypatch):
    monkeypatch.setattr(secrets, "os", types.SimpleNamespace(urandom=np.random.default_rng(0).bytes))


def patients(rows=600, last=None):
    rng = np.random.default_rng(0)
    heat = rng.normal(60, 10, rows)
    table = {
        "heat": [f"{value:.1f}" for value in heat],
        "ward": rng.choice(["icu", "general"], rows).tolist(),
        "seen": [f"2020-03-{day:02}" for day in rng.integers(1, 28, rows)],
        "patient": [str(row // 3) for row in range(rows)],
        "ill": np.where(heat > 60, "yes", "no").tolist(),
    }
    for extra in last or ():
        table = {
            name: [*cells, extra.get(name, "new" if name == "patient" else cells[0])] for name, cells in table.items()
        }
    return table


def site_table(table, unit, key=0, **reading):
    account = plan_account(ff.Privacy(2, unit=unit), ff.FedAvg(), 2, fleet_releases(knows_classes=False))
    options = ReadOptions(label="ill", group="patient", **{"min_count": 5} | reading)
    return policy_of(account, Secret(bytes([key]))).site_table(table, options, Site("a", strict=True), 0), options


def sketches(table, unit, key=0, **reading):
    site, options = site_table(table, unit, key, **reading)
    summary = site.summary()
    return agreement.sketches_in(summary, agreement.sketched_columns(summary, options)), summary


ODD_ROWS = [
    {"heat": "99999999999"},
    {"heat": "n/a, see note"},
    {"heat": "1,5"},
    {"heat": ""},
    {"heat": "12 kg"},
    {"ward": "17"},
    {"seen": "31/12/1999"},
    {"ill": "a rare illness"},
    {"ill": "3.5"},
]


@pytest.mark.parametrize("odd", ODD_ROWS, ids=str)
@pytest.mark.parametrize(("unit", "rows"), [("row", 1), ("group", 40)])
def test_one_odd_unit_moves_each_columns_sketch_by_at_most_one(odd, unit, rows, monkeypatch):
    monkeypatch.setattr(Secret, "normals", lambda self, shape: np.zeros(shape))
    (without, plain), (with_it, told) = (sketches(patients(last=last), unit, test=0) for last in (None, [odd] * rows))
    assert 0.5 < np.linalg.norm(with_it - without, axis=1).max() <= 1 + 1e-6
    assert told.inputs == plain.inputs and told.rows == plain.rows and told.notation == plain.notation
    assert told.label.classes.keys() == plain.label.classes.keys() == {"no", "yes"}


def test_the_split_follows_from_the_sites_key_and_keeps_a_group_together():
    schema = Schema(columns=[Number("heat")], label=Number("ill"), classes=["no", "yes"])

    def tested(key):
        return set(site_table(patients(), "group", key)[0].dataset(schema).test_groups)

    data = site_table(patients(), "group")[0].dataset(schema)
    assert not set(data.groups) & set(data.test_groups) and 20 < len(tested(0)) < 60
    assert tested(0) == tested(0) and len(tested(0) & tested(1)) < 20


def test_two_summaries_under_one_key_share_no_noise():
    first, second = (sketches(patients(), "row", test=share)[0] for share in (0, 0.01))
    empty = abs(first) < 30
    assert abs(np.corrcoef(first[empty], second[empty])[0, 1]) < 0.15


@pytest.mark.slow
def test_one_row_does_not_change_a_simulations_columns_or_scaling():
    def schema(last):
        problem = ff.Learning(ff.read_table(patients(3000, last), "ill", drop=["patient"], clients=2))
        return ff.run(problem, ff.FedAvg(), 1, privacy=ff.Privacy(3, unit="row")).model.schema

    for last in (None, [{"heat": "99999999999", "ward": "attic", "ill": "a rare illness"}]):
        heat, ward, _ = (found := schema(last)).columns
        assert (heat.mean, heat.scale) == pytest.approx((60, 10), abs=4)
        assert (ward.categories, ward.width, found.classes) == ([], 16, ["no", "yes"])


@pytest.mark.slow
def test_as_epsilon_grows_narrow_columns_cost_no_accuracy():
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(6000, 4))
    values = [7.4, 140, 37, 2010] + normal * [0.07, 4, 0.6, 5]
    table = dict(zip(["ph", "sodium", "heat", "year"], values.T, strict=True))
    table["y"] = (2 * normal.sum(axis=1) + rng.logistic(size=6000) > 0).astype(int)
    train, test = ({name: cells[part] for name, cells in table.items()} for part in (slice(4000), slice(4000, None)))
    problem = ff.Learning(ff.read_table(train, "y", clients=3, test=0))
    runs = [ff.run(problem, ff.FedAvg(), 50, privacy=privacy) for privacy in (None, ff.Privacy(1000, unit="row"))]
    plain, private = (np.mean(run.model.predict(test) == test["y"]) for run in runs)
    assert private > plain - 0.01 and plain > 0.85


@pytest.mark.slow
def test_privacy_by_group_learns_and_needs_its_column():
    table = patients(3000)
    problem = ff.Learning(ff.read_table(table, "ill", group="patient", clients=2))
    summary = ff.run(problem, ff.FedAvg(), 20, privacy=ff.Privacy(8, unit="group")).summary
    assert summary["accuracy"] > 0.85 and summary["privacy_unit"] == "group"
    with pytest.raises(ff.InputError, match="group"):
        ff.run(ff.Learning(blobs()), ff.FedAvg(), 2, privacy=ff.Privacy(8, unit="group"))


@pytest.mark.parametrize("method", [ff.FedAvgM(), ff.FedAdam()])
@pytest.mark.slow
def test_a_server_step_learns_under_privacy(method):
    assert ff.run(ff.Learning(blobs(3000)), method, 30, privacy=ff.Privacy(4, unit="row")).summary["accuracy"] > 0.8


@pytest.mark.parametrize("mixing", ["attention", "centring", "softmax"])
def test_a_module_that_mixes_rows_is_refused(mixing):
    from torch import nn

    class Centring(nn.Module):
        def forward(self, rows):
            return rows - rows.mean(dim=0)

    layer = {
        "attention": nn.TransformerEncoderLayer(4, 1, 8, dropout=0.0),
        "centring": Centring(),
        "softmax": nn.Softmax(0),
    }
    problem = ff.Learning(blobs(), ff.TorchModel(nn.Sequential(layer[mixing], nn.Linear(4, 3))))
    with pytest.raises(ff.InputError, match="row"):
        ff.run(problem, ff.FedAvg(), 2, privacy=ff.Privacy(1, unit="row"))


def test_the_seed_does_not_fix_a_private_run(monkeypatch):
    problem = ff.Learning(blobs(600))
    assert len({sha(ff.run(problem, ff.FedAvg(), 1, privacy=ff.Privacy(3, unit="row"))) for _ in range(2)}) == 2
