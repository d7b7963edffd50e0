"""A minority of liars cannot steer `Robust`."""

import numpy as np
import pytest
from support import blobs, cli

import frugalfed as ff


def combined(values, weights=None, **settings):
    values = [np.array(own, float) for own in values]
    return ff.Robust(**settings).combine(ff.Stack("x", values, weights or [1.0] * len(values)))


def test_a_round_worked_out_by_hand():
    # The liar is cut to length 4, at (-4, 0). Its four nearest average to 0.5, and each honest client's to 2.5.
    assert combined([[1, 0], [2, 0], [3, 0], [4, 0], [-1000, 0]], [1, 1, 1, 1, 1e9]) == pytest.approx([2.5, 0])
    assert combined([1, 2, 3, 4, 1e300]) == 3


def test_whatever_the_liars_send_the_answer_stays_among_the_honest():
    rng = np.random.default_rng(0)
    for size in 10.0 ** rng.uniform(-3, 300, 100):
        honest = 5 + rng.normal(size=(8, 6))
        spread = np.linalg.norm(honest - honest.mean(axis=0), axis=1).max()
        assert np.linalg.norm(combined([*honest, *size * rng.normal(size=(2, 6))]) - honest.mean(axis=0)) < spread


@pytest.mark.filterwarnings("ignore:(Diverged|The training loss rose)")
@pytest.mark.parametrize(("kind", "key"), [(ff.FedAvg, "x"), (ff.FedRZOScalar, "scalars")])
def test_a_liar_ruins_the_mean_but_is_set_aside_and_named(kind, key, tmp_path):
    class Lying(kind):
        def reply(self, state, request, client):
            state, payload = super().reply(state, request, client)
            sent = request.payload.get(key, 0)
            return state, payload | ({key: sent - 12 * (payload[key] - sent)} if client.name == liar else {})

    problem = ff.Learning(blobs(600, clients=10))
    liar, method = problem.names[3], Lying(step_size=0.02)
    with pytest.warns(ff.RunWarning, match=f"Set aside.*{liar!r}"):
        robust = ff.run(problem, method, 15, aggregator=ff.Robust(share=0.1), out=tmp_path / "run").summary
    assert robust["accuracy"] > 0.85 and list(robust["set_aside"]) == [liar]
    assert (
        cli("report", tmp_path / "run").exit_code == 0 and "Set aside" in (tmp_path / "run" / "report.html").read_text()
    )
    assert ff.run(problem, method, 15).summary["accuracy"] < 0.6


def test_it_cannot_go_with_masks():
    assert "must see each client's update" in cli("train", "digits", "--aggregator", "robust,masked").stderr
