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
    given, tuned = both = _both(lab, task, {"ode": ff.ODE()} | parts | {"fifo": SELECTORS["fifo"]})
    rows = [
        [name, cell(given, name, "accuracy"), cell(tuned, name, "accuracy"), step_of(tuned, name)]
        for name in given.results
    ]
    return Findings(
        f"{task.setup} Without its value, ODE fills its queues at random, which is `balanced`.",
        {"Test accuracy": [["", "At the paper's step", "At the best step", "Best step"], *rows]},
        [
            Panel(curves(found, "accuracy"), "Rounds", "Test accuracy", where.capitalize(), percent=True)
            for found, where in zip(both, _WHERE, strict=True)
        ],
        [
            Verdict(
                f"ODE is worse with {name} {where}",
                (own := mean(found, name, "accuracy")) < (whole := mean(found, "ode", "accuracy")),
                f"{own:.1%} against {whole:.1%}",
            )
            for found, where in zip(both, _WHERE, strict=True)
            for name in parts
        ],
    )


def sweeps(lab: Lab) -> Findings:
    task, selectors = stream_tasks.activity(lab), {name: SELECTORS[name] for name in ("fifo", "ode", "fresh")}
    names = [*selectors, *lab.own_selector()]
    tables, panels, leads = {}, [], []
    for setting, values in _SWEEPS.items():
        values, title = lab.some(values), setting.replace("_", " ").capitalize()
        found = [_both(lab, task, selectors, **{setting: value}) for value in values]
        tables[f"{title}: test accuracy at the paper's step, then at the best"] = [
            [title, *names, *(f"{name}, best" for name in names)],
            *[
                [value, *(cell(own, name, "accuracy") for own in pair for name in names)]
                for value, pair in zip(values, found, strict=True)
            ],
        ]
        bands = {
            name: Band.of(values, list(zip(*(pair[1].values(name, "accuracy") for pair in found), strict=True)))
            for name in names
        }
        panels.append(Panel(bands, title, "Test accuracy at the best step", percent=True))
        leads += [[mean(own, "ode", "accuracy") - mean(own, "fifo", "accuracy") for own in pair] for pair in found]
    return Findings(
        f"{task.setup} One setting changes at a time; the values are ours.",
        tables,
        panels,
        [
            Verdict(
                f"ODE beats FIFO at every setting {where}",
                min(own) > 0,
                f"its lead runs from {100 * min(own):.1f} to {100 * max(own):.1f} points",
            )
            for own, where in zip(zip(*leads, strict=True), _WHERE, strict=True)
        ],
    )


def default_selector(lab: Lab) -> Findings:
    clothes, flows = (
        lab.images("fashion-mnist", clients=50, partition="labels:5"),
        stream_tasks.traffic(lab).problem.data,
    )
    streams = {
        "Activity": (stream_tasks.activity_data(lab), ff.Stream(slots=5, period=50), 0.2),
        "Fashion, bursts": (clothes, ff.Stream(slots=5, period=100, order="bursts:60"), 0.1),
        "Fashion, shuffled": (clothes, ff.Stream(slots=5, period=500), 0.1),
        "Traffic": (flows, ff.Stream(slots=5, period=500), 0.2),
    }
    names, found = ["fifo", "ode", "fresh", "rehearsal", "full", _FULL, *lab.own_selector()], {}
    for title, (data, stream, share) in streams.items():
        problem = ff.Learning(data, ff.MLP(hidden=[32]), stream=stream)
        method = lab.method or ff.FedAvg(local_steps=5, participation=share)
        helped = problem.but(stream=replace(stream, selector=ff.FullData(), average=ff.Rehearsal.average))
        every = SELECTORS | lab.own_selector() | {_FULL: (helped, method)}
        entries = {name: every[name] for name in names}
        found[title] = lab.compare(problem, entries, 600, (0.01, 0.03, 0.1, 0.3), method=method, eval_every=30)
    rows = [
        [name, *(f"{cell(own, name, 'accuracy')} ({step_of(own, name)})" for own in found.values())] for name in names
    ]
    gaps = [
        [
            f"Below {name}",
            *(
                f"{100 * (mean(own, name, 'accuracy') - mean(own, 'rehearsal', 'accuracy')):.1f}"
                for own in found.values()
            ),
        ]
        for name in ("full", _FULL)
    ]
    return Findings(
        "All settings are ours: FedAvg with 5 local steps, 32 hidden units, 5 slots, 600 rounds and a constant step. "
        "Activity has 24 clients, 20% a round and a pass in 50 rounds. Fashion-MNIST has 50 clients with 5 labels "
        "each and 10% a round, and comes in bursts of 60 rows of one label with a pass in 100 rounds, or shuffled "
        "with a pass in 500. Traffic has 48 senders, 20% a round and a pass in 500. Full data takes batches of 32, "
        "and is also given the running average that `rehearsal` serves. That selector was designed on validation "
        "rows of the first two streams, and its average's answer to a change also on those of traffic. The shuffled "
        "stream only confirms it.",
        {
            "Test accuracy at each selector's best step, which is in brackets": [["Selector", *found], *rows],
            "The points by which `rehearsal` ends below full data": [["", *found], *gaps],
        },
        [
            Panel(curves(own, "accuracy"), "Rounds", "Test accuracy", title, percent=True)
            for title, own in found.items()
        ],
        [],
    )
