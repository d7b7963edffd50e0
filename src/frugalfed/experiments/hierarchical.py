"""Hyperparameter learning and fair classification, by FedRZObl."""

import numpy as np

import frugalfed as ff
from frugalfed.core.types import Array
from frugalfed.experiments.lab import Entry, Findings, Lab, Verdict, cell, curves, mean
from frugalfed.reports.plots import Panel

SOLVERS = {"Local SGD": ff.LocalSGD(), "FedAc": ff.FedAc(), "LFD": ff.LFD()}


def _central_loss(problem: ff.TuneL2, l2: float) -> float:
    """The held-out loss of the pooled model for one weight, solved to convergence."""
    from scipy.optimize import minimize

    rows = np.concatenate(problem.data.rows)
    batch = problem.data.features[rows].astype(np.float64), problem.data.labels[rows], np.ones(len(rows))

    def objective(w: Array) -> tuple[float, Array]:
        loss, gradient = problem.network.gradient(w, *batch, 0)
        return loss + l2 / 2 * float(w @ w), gradient + l2 * w

    solved = minimize(objective, np.zeros(problem.network.size), jac=True, method="L-BFGS-B")
    return problem.held_out_loss(solved.x.astype(np.float32))


def hyperparameters(lab: Lab) -> Findings:
    data = ff.load_dataset("digits", clients=5)
    starts = (1e-5, 1.0)
    problems = {start: ff.TuneL2(data, start=start) for start in starts}
    methods = {
        name: ff.FedRZOBilevel(lower=solver, lower_iterations=4 if lab.quick else None)
        for name, solver in SOLVERS.items()
    }
    entries: dict[str, Entry] = {
        f"{name}, from {start:g}": (problem, method)
        for start, problem in problems.items()
        for name, method in (methods | lab.own_method()).items()
    }
    comparison = lab.compare(problems[1.0], entries, 120)
    line = {l2: _central_loss(problems[1.0], l2) for l2 in np.logspace(-5, 0, 3 if lab.quick else 51)}
    best = min(line, key=line.__getitem__)
    gaps = {name: mean(comparison, name, "held_out_loss") / line[best] - 1 for name in comparison.results}
    cells = {name: [cell(comparison, name, key) for key in ("l2", "held_out_loss", "exchanges")] for name in gaps}
    rows = [[name, l2, loss, f"{gaps[name]:+.1%}", exchanges] for name, (l2, loss, exchanges) in cells.items()]
    rows.append(["Line search, pooled", f"{best:.4g}", f"{line[best]:.4g}", "", ""])
    rows += [
        [f"Left at {start:g}", f"{start:g}", f"{line[start]:.4g}", f"{line[start] / line[best] - 1:+.1%}", ""]
        for start in (min(line), max(line))
    ]
    worst = {name: max(gaps[f"{name}, from {start:g}"] for start in starts) for name in SOLVERS}
    return Findings(
        "Softmax regression on digits with one L2 weight for each of 5 clients, which hold out a quarter of their "
        "rows for the upper level; 120 rounds with default settings, from a weight far too small and one far too "
        "large. All of this set-up is ours. The line search solves the pooled problem by L-BFGS for 51 weights.",
        {"The learned weight": [["", "Mean weight", "Held-out loss", "Against the line search", "Exchanges"], *rows]},
        [
            Panel(curves(comparison, "l2"), "Rounds", "Mean L2 weight", log_y=True),
            Panel(curves(comparison, "held_out_loss"), "Rounds", "Held-out loss", log_y=True),
        ],
        [
            Verdict(
                f"FedRZObl over {name} learns the weight (to 1% of the best held-out loss)",
                worst[name] < 0.01,
                f"the worse start ends {worst[name]:+.1%} from it",
            )
            for name in SOLVERS
        ],
    )


def fairness(lab: Lab) -> Findings:
    data = lab.images("fashion-mnist", clients=10)
    plain = ff.Learning(data)
    fair = ff.WorstClass(data)
    entries: dict[str, Entry] = {
        "Plain FedRZO": (plain, ff.FedRZO(local_steps=5)),
        "Fair, as in the paper": (fair, ff.FedRZOBilevel(own_directions=False)),
        "Fair, own directions": (fair, ff.FedRZOBilevel()),
    }
    entries |= {
        name: (fair if method.needs.lower_level else plain, method) for name, method in lab.own_method().items()
    }
    comparison = lab.compare(plain, entries, 2000)
    keys = ("worst_class_accuracy", "accuracy", "function_calls", "exchanges")
    worst = {name: mean(comparison, name, keys[0]) for name in comparison.results}
    return Findings(
        "Softmax regression on Fashion-MNIST (7,850 parameters), 10 clients, 2,000 rounds of 5 local steps with the "
        "automatic step, and λ = 2. All of this set-up is ours. The paper's method has one shared direction a round; "
        "with own directions, which is our change, every step has one.",
        {
            "Test accuracy": [
                ["", "Worst class", "All classes", "Function calls", "Exchanges"],
                *[[name, *(cell(comparison, name, key) for key in keys)] for name in comparison.results],
            ]
        },
        [
            Panel(curves(comparison, key), "Rounds", label, percent=True)
            for key, label in zip(keys, ("Worst class", "All classes"), strict=False)
        ],
        [
            Verdict(
                f"{name}: the worst class beats plain training",
                worst[name] > worst["Plain FedRZO"],
                f"{worst[name]:.1%} against {worst['Plain FedRZO']:.1%}",
            )
            for name in list(entries)[1:3]
        ],
    )
