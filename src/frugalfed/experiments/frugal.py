"""Our own headline: no gradients, five samples and scalars only, all at once."""

from dataclasses import replace

import frugalfed as ff
from frugalfed.experiments import stream_tasks
from frugalfed.experiments.lab import Entry, Findings, Lab, cell, curves, mean
from frugalfed.reports.curves import band
from frugalfed.reports.plots import Panel

_SHARE = 0.2
_OURS = "fedrzo-scalar"


def activity(lab: Lab) -> Findings:
    problem = ff.Learning(stream_tasks.activity_data(lab), ff.MLP(hidden=[32]), stream=ff.Stream(slots=5, period=50))
    scalar = ff.FedRZOScalar(participation=_SHARE)
    methods = {
        _OURS: scalar,
        "fedrzo": ff.FedRZO(participation=_SHARE, local_steps=scalar.local_steps, directions=scalar.directions),
        "fedavg (backpropagates)": ff.FedAvg(participation=_SHARE, local_steps=scalar.local_steps),
    } | lab.own_method()
    entries: dict[str, Entry] = {name: (ff.Fresh(), method) for name, method in methods.items()}
    others = {"rehearsal": ff.Rehearsal(), "fifo": ff.FIFO()} | lab.own_selector()
    entries |= {f"{_OURS} with {name}": (selector, scalar) for name, selector in others.items()}
    entries["fedavg with full data"] = ff.FullData(), methods["fedavg (backpropagates)"]
    comparison = lab.compare(problem, entries, 1500, eval_every=None)
    turns = lab.rounds(1500) * round(_SHARE * len(problem.names))
    bytes_a_turn = {
        name: [mean(comparison, name, key) / turns for key in ("bytes_up", "bytes_down")] for name in entries
    }
    calls = {name: [cell(comparison, name, key) for key in ("function_calls", "gradient_calls")] for name in entries}
    rows = [
        [name, cell(comparison, name, "accuracy"), *map("{:,.0f}".format, bytes_a_turn[name]), *calls[name]]
        for name in entries
    ]
    header = ["", "Test accuracy", "Bytes up", "Bytes down", "Function calls", "Gradient calls"]
    by_bytes = {}
    for name in methods:
        curve = band([history[1:] for history in comparison.histories(name)], "accuracy", "bytes_up")
        if curve:
            by_bytes[name] = replace(curve, x=curve.x / len(problem.names))
    by_round = curves(comparison, "accuracy", {name: name for name in methods})
    return Findings(
        f"All settings are ours: phone motion of 24 people in recorded order, with 6 others as the test; 32 hidden "
        f"units ({problem.network.size:,} parameters); 5 slots, a pass in 50 rounds, 20% of the clients a round, 5 "
        "local steps and 1,500 rounds. Every method has its automatic step, and the selector `fresh` unless one is "
        "named. Bytes are for each client that takes part in a round, with tuning included.",
        {"After the last round": [header, *rows]},
        [
            Panel(by_round, "Rounds", "Test accuracy", percent=True),
            Panel(by_bytes, "Bytes that a phone has sent", "Test accuracy", log_x=True, percent=True),
        ],
        [],
    )
