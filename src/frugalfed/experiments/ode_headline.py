"""The ODE paper's first result, on synthetic data: what its gains are made of, and where its weights mislead."""

from dataclasses import replace
from typing import Any

import numpy as np

import frugalfed as ff
from frugalfed.experiments import stream_tasks
from frugalfed.experiments.lab import SELECTORS, Entry, Findings, Lab, Verdict, cell, curves, mean, step_of
from frugalfed.experiments.ode_tables import speed_ups
from frugalfed.reports.plots import Panel

_BY_RATES = {"ode": ff.ODE(), "ode-rates": ff.ODE(weighting="rates")}
_PAPER = {"fifo": "79.56", "ode": "82.80 (5.88×)", "full, 5 epochs": "88.14"}
_STEPS = 80


def _table(comparison: ff.Comparison, header: str, last: dict[str, str]) -> list[list[str]]:
    rows = [
        [
            name,
            cell(comparison, name, "accuracy"),
            "never" if speed_up is None else f"{speed_up:.2f}×",
            last.get(name, ""),
        ]
        for name, speed_up in speed_ups(comparison).items()
    ]
    return [["Selector", "Test accuracy", "Speed-up", header], *rows]


def _steps(comparison: ff.Comparison) -> dict[str, str]:
    return {name: step_of(comparison, name) for name in comparison.results}


def _lead(comparison: ff.Comparison, name: str, claim: str, by: float = 0.0) -> Verdict:
    accuracy = mean(comparison, name, "accuracy")
    fifo = mean(comparison, "fifo", "accuracy")
    return Verdict(claim, accuracy > fifo + by, f"{accuracy:.1%} against {fifo:.1%}")


def _panels(titled: dict[str, ff.Comparison]) -> list[Panel]:
    return [
        Panel(curves(comparison, "accuracy"), "Rounds", "Test accuracy", title, percent=True)
        for title, comparison in titled.items()
    ]


def leaf(lab: Lab) -> Findings:
    task = stream_tasks.synthetic(lab, "synthetic-leaf", (0.03, 0.1, 0.3, 1.0))
    selectors = {name: SELECTORS[name] for name in ("fifo", "full")} | _BY_RATES | lab.own_selector()
    # Five epochs of single rows over ten slots are 50 steps.
    method = replace(task.method, local_steps=50, batch_size=1)
    # Over all of a client's rows, fewer and larger steps on batches stand in for them.
    passed = 5 * np.mean([len(rows) for rows in task.problem.data.rows])
    epochs = replace(method, local_steps=_STEPS, batch_size=32, step_size=1e-4 * passed / _STEPS)
    more: dict[str, Entry] = {
        "ode, no coordination": ff.ODE(coordinate=False),
        "full, 5 epochs": (ff.FullData(), epochs),
    }
    options: dict[str, Any] = {"method": lab.method or method, "eval_every": max(lab.rounds(task.rounds) // 20, 1)}
    given = lab.compare(task.problem, selectors | more, task.rounds, **options)
    without_full = {name: selector for name, selector in selectors.items() if name != "full"}
    tuned = lab.compare(task.problem, without_full, task.rounds, task.steps, **options)
    return Findings(
        f"{task.setup} The data is from LEAF's generator, with one cluster; the authors' own file cannot be had. Their "
        "code trains for five epochs of minibatches, whose size is not published. Single rows, and so 50 steps on ten "
        "slots, give about the paper's figure for random storage. `full` takes those 50 steps too. A client with all "
        f"its rows would take about {passed:,.0f}, and `full, 5 epochs` stands for that, with {_STEPS} batches of 32 "
        "and the same sum of step sizes. "
        "A speed-up is the rounds that FIFO needs for its final accuracy, over those that a selector needs for it.",
        {
            "At the paper's step, 0.0001": _table(given, "The paper", _PAPER),
            "Each at its best step": _table(tuned, "Step", _steps(tuned)),
        },
        _panels({"At the paper's step": given, "At each one's best step": tuned}),
        [
            _lead(
                given,
                "full, 5 epochs",
                "Full data is over 5 points above random storage when it takes more steps",
                0.05,
            ),
            _lead(given, "full", "Full data is over a point above random storage at equal steps", 0.01),
            _lead(given, "ode", "ODE ends above random storage at the paper's step"),
            _lead(given, "ode-rates", "ODE with weights by rates ends above random storage at the paper's step"),
            _lead(
                given, "ode, no coordination", "ODE without coordination ends above random storage at the paper's step"
            ),
            _lead(tuned, "ode-rates", "ODE with weights by rates ends above random storage at the best steps"),
        ],
    )


def weights(lab: Lab) -> Findings:
    task = stream_tasks.synthetic(lab, "synthetic", (0.003, 0.01, 0.03))
    selectors = {name: SELECTORS[name] for name in ("fifo", "full")} | _BY_RATES | lab.own_selector()
    options: dict[str, Any] = {"method": lab.method or task.method, "eval_every": max(lab.rounds(task.rounds) // 20, 1)}
    comparison = lab.compare(task.problem, selectors, task.rounds, task.steps, **options)
    return Findings(
        f"{task.setup} A client takes 5 steps on all its slots, or on 128 of all its rows. The data is FedProx's "
        "synthetic(1, 1), in which each client labels by a rule of its own.",
        {"Each at its best step": _table(comparison, "Step", _steps(comparison))},
        _panels({"": comparison}),
        [],
    )
