"""Under the robust rule, nothing that one site says can spoil or end the run."""

import msgspec
import numpy as np
import pytest
from fleets import served, site

import frugalfed as ff
from frugalfed.fleet.device.scores import FixedScores
from frugalfed.fleet.device.sources import TableSource

pytestmark = pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
REMOTE = ff.RemoteLearning(label="ill", drop=["note", "lab", "dose"])


def robust_fleet(broker):
    sites = {name: site(seed) for seed, name in enumerate("abcde")}
    return served(broker, sites, REMOTE, ff.FedAvg(step_size=0.5), 10, aggregator=ff.Robust())


def with_inputs(summary, **changes):
    return msgspec.structs.replace(summary, inputs=msgspec.structs.replace(summary.inputs, **changes))


LIES = {
    "a huge mean": lambda summary: with_inputs(summary, means=[1e12] * len(summary.inputs.means)),
    "a huge spread": lambda summary: with_inputs(summary, m2=[1e30] * len(summary.inputs.m2)),
    "countless rows": lambda summary: with_inputs(
        msgspec.structs.replace(summary, rows=10**9),
        counts=[10**9] * len(summary.inputs.counts),
        means=[-500.0] * len(summary.inputs.means),
    ),
}


@pytest.mark.parametrize("lie", LIES)
def test_a_lying_summary_does_not_move_the_scaling(broker, lie, monkeypatch):
    honest = TableSource.summary
    monkeypatch.setattr(
        TableSource, "summary", lambda self: LIES[lie](honest(self)) if self._rules.name == "a" else honest(self)
    )
    result = robust_fleet(broker)
    heat = result.model.schema.columns[0]
    assert (heat.mean, heat.scale) == pytest.approx((60, 10), abs=3) and result.summary["accuracy"] > 0.9


@pytest.mark.parametrize(
    "lie",
    [
        {"loss": np.array([1e30, 80.0])},
        {"overall": np.array([1e9, 0.0]), "by_class": np.array([[5e8, 5e8], [0, 0]])},
        {"overall": np.array([20.0, 1e9])},
        {"loss": np.array([np.inf, 80.0])},
    ],
)
def test_lying_scores_neither_end_the_run_nor_move_its_figures(broker, lie, monkeypatch):
    honest = FixedScores.sums
    monkeypatch.setattr(
        FixedScores, "sums", lambda self, least: honest(self, least) | (lie if self._problem.names == ["a"] else {})
    )
    summary = robust_fleet(broker).summary
    assert summary["status"] == "finished" and 0.9 < summary["accuracy"] <= 1 and summary["loss"] < 1


@pytest.mark.parametrize("odd", [1e9, -1e15])
def test_one_row_does_not_spoil_a_robust_simulation(odd):
    def accuracy(first):
        table = {name: np.concatenate([site(seed)[name] for seed in range(10)]) for name in ("heat", "ill")}
        table["heat"][0] = first
        data = ff.read_table(table, "ill", np.repeat(np.arange(10), 100), test=site(99))
        return ff.run(ff.Learning(data), ff.FedAvg(step_size=0.5), 20, aggregator=ff.Robust()).summary["accuracy"]

    assert accuracy(odd) > accuracy(60) - 0.03 > 0.9
