"""Streams that change half-way, with each row scored before it is learnt from."""

from dataclasses import replace
from typing import Any

import numpy as np

import frugalfed as ff
from frugalfed.experiments.lab import SELECTORS, Findings, Lab, step_of
from frugalfed.reports.curves import Band
from frugalfed.reports.plots import Panel

_ROUNDS = 400
_EVERY = 2
_SMOOTHED_OVER = 5
_RECOVERED = 0.95
_KINDS = ("Label shares", "Inputs", "Rule")


def changing(data: ff.Dataset, kind: str) -> ff.Dataset:
    """Each client's rows in an order whose second half differs from the first."""
    rng = np.random.default_rng(0)
    features = data.features.copy()
    labels = data.labels.copy()
    rows = []
    for order in map(rng.permutation, data.rows):
        if kind == "Label shares":
            # Nine in ten rows of the upper five classes come late, and one in ten of the others.
            late = (labels[order] >= 5) != (rng.random(len(order)) < 0.1)
            order = order[np.argsort(late, kind="stable")]
        second = order[len(order) // 2 :]
        if kind == "Inputs":
            side = int(features.shape[1] ** 0.5)
            features[second] = features[second].reshape(-1, side, side).transpose(0, 2, 1).reshape(len(second), -1)
        elif kind == "Rule":
            labels[second] = (labels[second] + 1) % 10
        rows.append(order)
    few = {name: getattr(data, name)[:10] for name in ("test_features", "test_labels", "test_clients")}
    return replace(data, features=features, labels=labels, rows=rows, timed=True, **few)


def _curve(comparison: ff.Comparison, name: str) -> Band:
    """Each point is the mean of the latest few evaluations."""
    scores = [
        [record.get("arrival_accuracy", np.nan) for record in history[:-1]] for history in comparison.histories(name)
    ]
    over = min(_SMOOTHED_OVER, len(scores[0]))
    smooth = [np.convolve(seed_scores, np.ones(over) / over, "valid") for seed_scores in scores]
    return Band.of([record["round"] for record in comparison.histories(name)[0][over - 1 : -1]], np.array(smooth))


def _recovery(curve: Band, target: float, change: int) -> float:
    after = curve.x >= change + _EVERY * (_SMOOTHED_OVER - 1)
    return float(min(curve.x[after & (curve.mean >= target)] - change, default=np.inf))


def recovery(lab: Lab) -> Findings:
    data = lab.images("fashion-mnist", clients=50)
    rounds = lab.rounds(_ROUNDS)
    selectors = {name: SELECTORS[name] for name in ("fifo", "fresh", "rehearsal")} | lab.own_selector()
    stream = ff.Stream(slots=5, period=rounds, prequential=True)
    method = ff.FedAvg(local_steps=5, participation=0.1)
    rows = []
    panels = []
    for kind in _KINDS:
        problem = ff.Learning(changing(data, kind), ff.MLP(hidden=[32]), stream=stream)
        options: dict[str, Any] = {"method": lab.method or method, "eval_every": _EVERY, "tune_on": "arrival_accuracy"}
        comparison = lab.compare(problem, selectors, _ROUNDS, (0.01, 0.03, 0.1), **options)
        curves = {name: _curve(comparison, name) for name in selectors}
        target = _RECOVERED * curves["fifo"].mean[-25:].mean()
        taken = {name: _recovery(curve, target, rounds // 2) for name, curve in curves.items()}
        for name, curve in curves.items():
            halves = np.array_split(np.resize(curve.mean, max(len(curve.mean), 2)), 2)
            means = [f"{half.mean():.1%}" for half in halves]
            to_recover = "never" if taken[name] == np.inf else f"{taken[name]:.0f}"
            rows.append([kind, name, step_of(comparison, name), *means, to_recover])
        panels.append(Panel(curves, "Rounds", "Accuracy on arrivals", kind, percent=True))
    return Findings(
        "All settings are ours: Fashion-MNIST over 50 clients, FedAvg with 10% a round and 5 local steps, 32 hidden "
        f"units, 5 slots, and one pass in {_ROUNDS} rounds. Half-way, the upper five classes go from a tenth of the "
        "rows to nine tenths; or each image is transposed; or each label becomes the next. Every second round, the "
        "served model is scored on the rows that arrive next. A selector has recovered when the mean of its latest "
        "five scores, all from after the change, reaches 95% of FIFO's level in the last 50 rounds.",
        {
            "Accuracy on arrivals": [
                ["Change", "Selector", "Step", "First half", "Second half", "Rounds to recover"],
                *rows,
            ]
        },
        panels,
        [],
    )
