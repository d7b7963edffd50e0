"""The ODE paper's main table, a task at a time."""

from collections.abc import Mapping
from typing import Any

import frugalfed as ff
from frugalfed.experiments import stream_tasks
from frugalfed.experiments.lab import SELECTORS, Findings, Lab, Verdict, cell, curves, mean, step_of
from frugalfed.experiments.stream_tasks import Task
from frugalfed.reports.curves import first_reaching
from frugalfed.reports.formats import figure
from frugalfed.reports.plots import Panel

_RIVALS = ("fifo", "reservoir", "high-loss", "grad-norm", "fedbalancer", "sld")
_IN_THE_PAPER = ("fifo", "high-loss", "grad-norm", "fedbalancer", "sld", "ode-exact", "ode", "full")
_PAPER = {
    "fashion": ("71.31", "51.95", "41.45", "60.43", "69.15", "72.71 (1.35×)", "72.70 (1.20×)", "71.37"),
    "activity": ("67.25", "48.16", "51.02", "48.33", "56.24", "73.63 (2.22×)", "70.39 (1.55×)", "77.54"),
    "traffic": ("89.3", "69.0", "69.3", "72.19", "72.30", "95.3 (2.51×)", "95.3 (2.50×)", "96.0"),
}
_PLOTTED = ("fifo", "reservoir", "high-loss", "sld", "ode-exact", "ode", "fresh", "full")


def speed_ups(comparison: ff.Comparison) -> dict[str, float | None]:
    """The rounds that FIFO needs for its final accuracy, over the rounds that each needs for it."""
    target = mean(comparison, "fifo", "accuracy")
    rounds = {name: first_reaching(comparison.histories(name), "accuracy", target) for name in comparison.results}
    return {name: (rounds["fifo"] or 0) / needed if needed else None for name, needed in rounds.items()}


def _table(comparison: ff.Comparison, last_header: str, last: Mapping[str, str]) -> list[list[str]]:
    rows = [
        [
            name,
            cell(comparison, name, "accuracy"),
            "never" if speed_up is None else f"{speed_up:.2f}×",
            last.get(name, ""),
            figure("bytes", mean(comparison, name, "bytes_up") + mean(comparison, name, "bytes_down")),
            cell(comparison, name, "max_stored_samples"),
        ]
        for name, speed_up in speed_ups(comparison).items()
    ]
    return [["Selector", "Test accuracy", "Speed-up", last_header, "Bytes", "Stored"], *rows]


def _verdicts(comparison: ff.Comparison, where: str) -> list[Verdict]:
    scores = {name: mean(comparison, name, "accuracy") for name in comparison.results}
    rival = max((name for name in _RIVALS if name in scores), key=scores.__getitem__)
    speed_up = speed_ups(comparison)["ode"]
    return [
        Verdict(
            f"ODE ends above every baseline {where}",
            scores["ode"] > scores[rival],
            f"{scores['ode']:.1%} against {rival}'s {scores[rival]:.1%}",
        ),
        Verdict(
            f"ODE is faster than FIFO {where}",
            (speed_up or 0) > 1,
            f"a speed-up of {speed_up:.2f}" if speed_up else "it never reaches FIFO's final accuracy",
        ),
    ]


def _findings(lab: Lab, name: str, task: Task, *, costly: bool = False) -> Findings:
    sample = 256 if costly else 1024
    selectors: dict[str, ff.Selector] = {name: SELECTORS[name] for name in _RIVALS} | {
        "ode-exact": ff.ODE(exact=True, exact_sample=sample),
        "ode": ff.ODE(),
    }
    if not costly:
        selectors |= {
            "ode, printed ĝ": ff.ODE(estimate="printed"),
            "ode-last-layer": ff.ODE(last_layer=True),
            "balanced": SELECTORS["balanced"],
        }
    selectors |= {name: SELECTORS[name] for name in ("fresh", "full")} | lab.own_selector()
    options: dict[str, Any] = {
        "method": lab.method or task.method,
        "eval_every": max(lab.rounds(task.rounds) // (20 if costly else 50), 1),
    }
    given = lab.compare(task.problem, selectors, task.rounds, **options)
    few = ("fifo", "ode", "fresh", "full", *lab.own_selector())
    chosen = {name: selectors[name] for name in few} if costly else selectors
    tuned = lab.compare(task.problem, chosen, task.rounds, task.steps, **options)
    titles = (
        f"At the paper's step, {task.method.step_size:g}",
        f"Each at its best of {', '.join(f'{step:g}' for step in task.steps)}",
    )
    plotted = {name: name for name in (*_PLOTTED, *lab.own_selector())}
    return Findings(
        f"{task.setup} The step falls by 0.95 every 100 rounds. Full data takes batches of {task.method.batch_size}, "
        f"and the oracle takes its gradient over {sample:,} rows drawn each round; both are ours. `ode` uses the "
        "round's mean as ĝ. The paper's figure for random storage stands beside FIFO.",
        {
            titles[0]: _table(given, "The paper", dict(zip(_IN_THE_PAPER, _PAPER[name], strict=True))),
            titles[1]: _table(tuned, "Step", {name: step_of(tuned, name) for name in chosen}),
        },
        [
            Panel(curves(comparison, "accuracy", plotted), "Rounds", "Test accuracy", title, percent=True)
            for comparison, title in ((given, "At the paper's step"), (tuned, "At each one's best step"))
        ],
        _verdicts(given, "at the paper's step") + _verdicts(tuned, "at the best steps"),
    )


def fashion(lab: Lab) -> Findings:
    return _findings(lab, "fashion", stream_tasks.fashion(lab), costly=True)


def activity(lab: Lab) -> Findings:
    return _findings(lab, "activity", stream_tasks.activity(lab))


def traffic(lab: Lab) -> Findings:
    return _findings(lab, "traffic", stream_tasks.traffic(lab))
