"""ODE's ablations and sweeps, and five slots against full data."""

from dataclasses import replace
from typing import Any

import frugalfed as ff
from frugalfed.experiments import stream_tasks
from frugalfed.experiments.lab import SELECTORS, Findings, Lab, Verdict, cell, curves, mean, step_of
from frugalfed.reports.curves import Band
from frugalfed.reports.plots import Panel

_WHERE = ("at the paper's step", "at the best steps")
_FULL = "full, averaged"
_SWEEPS = {"slots": (2, 5, 20), "local_steps": (1, 5, 10), "participation": (0.1, 0.2, 0.5)}


def _both(lab: Lab, task: stream_tasks.Task, selectors: dict[str, Any], **changes: Any) -> list[ff.Comparison]:
    """Two comparisons: one at the paper's step, and one with each selector at its best step."""
    problem = task.problem.but(stream=replace(task.problem.stream, slots=changes.pop("slots", 5)))  # type: ignore[type-var]
    method = replace(lab.method or task.method, **changes)  # type: ignore[type-var]
    return [
        lab.compare(problem, selectors | lab.own_selector(), task.rounds, steps, method=method)
        for steps in ((), task.steps)
    ]


def ablations(lab: Lab) -> Findings:
    task = stream_tasks.activity(lab)
    parts = {
        "no value": SELECTORS["balanced"],
        "no coordination": ff.ODE(coordinate=False),
        "estimate from stored samples": ff.ODE(local_estimate="stored"),
    }
    both = _both(lab, task, {"ode": ff.ODE()} | parts | {"fifo": SELECTORS["fifo"]})
    given, tuned = both
    rows = [
        [name, cell(given, name, "accuracy"), cell(tuned, name, "accuracy"), step_of(tuned, name)]
        for name in given.results
    ]
    verdicts = []
    for comparison, where in zip(both, _WHERE, strict=True):
        whole = mean(comparison, "ode", "accuracy")
        for name in parts:
            ablated = mean(comparison, name, "accuracy")
            evidence = f"{ablated:.1%} against {whole:.1%}"
            verdicts.append(Verdict(f"ODE is worse with {name} {where}", ablated < whole, evidence))
    return Findings(
        f"{task.setup} Without its value, ODE fills its queues at random, which is `balanced`.",
        {"Test accuracy": [["", "At the paper's step", "At the best step", "Best step"], *rows]},
        [
            Panel(curves(comparison, "accuracy"), "Rounds", "Test accuracy", where.capitalize(), percent=True)
            for comparison, where in zip(both, _WHERE, strict=True)
        ],
        verdicts,
    )


def sweeps(lab: Lab) -> Findings:
    task = stream_tasks.activity(lab)
    selectors = {name: SELECTORS[name] for name in ("fifo", "ode", "fresh")}
    names = [*selectors, *lab.own_selector()]
    tables = {}
    panels = []
    leads = []
    for setting, values in _SWEEPS.items():
        values = lab.some(values)
        title = setting.replace("_", " ").capitalize()
        pairs = [_both(lab, task, selectors, **{setting: value}) for value in values]
        tables[f"{title}: test accuracy at the paper's step, then at the best"] = [
            [title, *names, *(f"{name}, best" for name in names)],
            *[
                [value, *(cell(comparison, name, "accuracy") for comparison in pair for name in names)]
                for value, pair in zip(values, pairs, strict=True)
            ],
        ]
        bands = {
            name: Band.of(values, list(zip(*(pair[1].values(name, "accuracy") for pair in pairs), strict=True)))
            for name in names
        }
        panels.append(Panel(bands, title, "Test accuracy at the best step", percent=True))
        for pair in pairs:
            leads.append(
                [mean(comparison, "ode", "accuracy") - mean(comparison, "fifo", "accuracy") for comparison in pair]
            )
    return Findings(
        f"{task.setup} One setting changes at a time; the values are ours.",
        tables,
        panels,
        [
            Verdict(
                f"ODE beats FIFO at every setting {where}",
                min(by_setting) > 0,
                f"its lead runs from {100 * min(by_setting):.1f} to {100 * max(by_setting):.1f} points",
            )
            for by_setting, where in zip(zip(*leads, strict=True), _WHERE, strict=True)
        ],
    )


def default_selector(lab: Lab) -> Findings:
    clothes = lab.images("fashion-mnist", clients=50, partition="labels:5")
    flows = stream_tasks.traffic(lab).problem.data
    streams = {
        "Activity": (stream_tasks.activity_data(lab), ff.Stream(slots=5, period=50), 0.2),
        "Fashion, bursts": (clothes, ff.Stream(slots=5, period=100, order="bursts:60"), 0.1),
        "Fashion, shuffled": (clothes, ff.Stream(slots=5, period=500), 0.1),
        "Traffic": (flows, ff.Stream(slots=5, period=500), 0.2),
    }
    names = ["fifo", "ode", "fresh", "rehearsal", "full", _FULL, *lab.own_selector()]
    comparisons = {}
    for title, (data, stream, share) in streams.items():
        problem = ff.Learning(data, ff.MLP(hidden=[32]), stream=stream)
        method = lab.method or ff.FedAvg(local_steps=5, participation=share)
        helped = problem.but(stream=replace(stream, selector=ff.FullData(), average=ff.Rehearsal.average))
        every = SELECTORS | lab.own_selector() | {_FULL: (helped, method)}
        entries = {name: every[name] for name in names}
        comparisons[title] = lab.compare(problem, entries, 600, (0.01, 0.03, 0.1, 0.3), method=method, eval_every=30)
    rows = []
    for name in names:
        cells = [
            f"{cell(comparison, name, 'accuracy')} ({step_of(comparison, name)})" for comparison in comparisons.values()
        ]
        rows.append([name, *cells])
    gaps = []
    for name in ("full", _FULL):
        differences = [
            mean(comparison, name, "accuracy") - mean(comparison, "rehearsal", "accuracy")
            for comparison in comparisons.values()
        ]
        gaps.append([f"Below {name}", *(f"{100 * difference:.1f}" for difference in differences)])
    return Findings(
        "All settings are ours: FedAvg with 5 local steps, 32 hidden units, 5 slots, 600 rounds and a constant step. "
        "Activity has 24 clients, 20% a round and a pass in 50 rounds. Fashion-MNIST has 50 clients with 5 labels "
        "each and 10% a round, and comes in bursts of 60 rows of one label with a pass in 100 rounds, or shuffled "
        "with a pass in 500. Traffic has 48 senders, 20% a round and a pass in 500. Full data takes batches of 32, "
        "and is also given the running average that `rehearsal` serves. That selector was designed on validation "
        "rows of the first two streams, and its average's answer to a change also on those of traffic. The shuffled "
        "stream only confirms it.",
        {
            "Test accuracy at each selector's best step, which is in brackets": [["Selector", *comparisons], *rows],
            "The points by which `rehearsal` ends below full data": [["", *comparisons], *gaps],
        },
        [
            Panel(curves(comparison, "accuracy"), "Rounds", "Test accuracy", title, percent=True)
            for title, comparison in comparisons.items()
        ],
        [],
    )
