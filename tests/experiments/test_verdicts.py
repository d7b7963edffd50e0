"""A verdict follows from the figures. Made-up figures stand in for the long runs."""

from dataclasses import dataclass

import pytest

import frugalfed as ff
from frugalfed.experiments import catalogue, hierarchical, ode_tables, relu_network
from frugalfed.experiments.lab import Findings, Lab, Verdict


def lab_with(figure):
    """Each entry climbs evenly, over ten rounds, to `figure(its name)`."""

    @dataclass(frozen=True)
    class Scripted(Lab):
        def compare(self, problem, entries, *arguments, **options):
            results = {}
            for name in entries:
                keys = ("accuracy", "worst_class_accuracy", "loss")
                history = [{"round": round} | dict.fromkeys(keys, figure(name) * round / 10) for round in range(11)]
                costs = dict.fromkeys(
                    ("bytes_up", "bytes_down", "max_stored_samples", "function_calls", "exchanges"), 1
                )
                results[name] = [
                    ff.Result(x=None, summary=history[-1] | costs | {"status": "finished"}, history=history)
                ]
            return ff.Comparison(results, {name: {} for name in entries}, None)

    return Scripted(True, 1, None, None, None, None)


@pytest.mark.parametrize(
    ("ode", "sld", "held", "evidence"),
    [
        (0.8, 0.5, [True, True], "speed-up of 2.00"),
        (0.8, 0.9, [False, True], "sld's 90.0%"),
        (0.3, 0.2, [False, False], "never"),
    ],
)
def test_ode_must_beat_every_baseline_and_reach_fifo_sooner(ode, sld, held, evidence):
    verdicts = ode_tables.activity(lab_with(lambda name: {"ode": ode, "sld": sld, "full": 1.0}.get(name, 0.4))).verdicts
    assert [verdict.held for verdict in verdicts] == held * 2 and evidence in str(verdicts)


@pytest.mark.parametrize(("odd", "held"), [(None, True), ("η 0.001, H 20", False)])
def test_more_local_steps_must_help_at_every_radius(odd, held):
    lab = lab_with(lambda name: 0.5 if name.endswith("H 1") or name == odd else 0.4)
    assert relu_network.mnist(lab).verdicts[0].held == held


def test_each_fair_method_is_judged_against_plain_training():
    lab = lab_with({"Plain FedRZO": 0.5, "Fair, as in the paper": 0.4, "Fair, own directions": 0.6}.get)
    assert [verdict.held for verdict in hierarchical.fairness(lab).verdicts] == [False, True]


def test_the_page_states_each_verdict(tmp_path, monkeypatch):
    findings = Findings("", {}, [], [Verdict("Up", True, "3 against 2"), Verdict("Down", False, "1 against 2")])
    monkeypatch.setitem(catalogue.EXPERIMENTS, "made-up", ("A test", lambda lab: findings))
    monkeypatch.setattr(catalogue, "draw", lambda *arguments: b"")
    assert "**Held.** Up: 3 against 2.\n- **Did not hold.** Down: 1 against 2." in catalogue.reproduce(
        "made-up", tmp_path
    )
