"""Evaluation without data: what a device counts for a model, and the figures that the server makes of it."""

import math
from collections.abc import Mapping

import numpy as np

from frugalfed.core.types import Metrics, Payload, State
from frugalfed.problems import scoring
from frugalfed.problems.base import Problem
from frugalfed.problems.learning import Learning
from frugalfed.problems.tune_l2 import TuneL2

# A device's part of each of these figures, by how the parts are put together.
_AVERAGED = ("loss", "held_out_loss", "l2")
_ADDED = ("arrivals", "malformed_rows", "unknown_labels")
_LARGEST = ("constraint_violation", "max_stored_samples")


def own_tally(problem: Problem, state: State, buffers: State, *, final: bool) -> tuple[Payload, float]:
    """For a device that has all its rows or its objective: the tally, and its weight."""
    if not isinstance(problem, Learning):
        return problem.evaluate(state, buffers, final=final), 1.0
    w, groups = state[problem.model_key], scoring.class_groups(problem.network.head, problem.data.schema)
    figures = {"loss": problem.training_loss(w, buffers, final=final)}
    if isinstance(problem, TuneL2):
        figures["l2"] = math.exp(state["x"][problem.first_seat])
        figures |= {"held_out_loss": problem.held_out_loss(w, buffers)} if len(problem.held[0]) else {}
    tally: Payload = {name: value for name, value in figures.items() if math.isfinite(value)}
    tally["by_class"] = scoring.tally(*problem.test_marks(w, buffers), len(groups))
    return tally, problem.client_weight(problem.data.train_rows)


def example(problem: Problem) -> Payload:
    """What every tally must hold."""
    if not isinstance(problem, Learning):
        return {}
    return {"by_class": np.zeros((2, len(scoring.class_groups(problem.network.head, problem.data.schema))))}


def shapes(problem: Problem) -> dict[str, tuple[int, ...]]:
    """Of what a tally may hold."""
    classes = max(problem.data.classes, 1) if isinstance(problem, Learning) else 0
    return dict.fromkeys((*_AVERAGED, *_ADDED, *_LARGEST), ()) | {"stored": (classes,)}


def figures_of(problem: Problem, tallies: Mapping[str, tuple[Payload, float]], *, final: bool) -> Metrics:
    figures: Metrics = {}
    for name in (*_AVERAGED, *_ADDED, *_LARGEST):
        parts = [(tally[name], weight) for tally, weight in tallies.values() if name in tally]
        values, weights = [value for value, _ in parts], [weight for _, weight in parts]
        if name in _AVERAGED and any(weights):
            figures[name] = float(np.average(values, weights=weights))
        elif name not in _AVERAGED and parts:
            figures[name] = sum(values) if name in _ADDED else max(values)
    if not (isinstance(problem, Learning) and tallies):
        return figures
    schema, by_class = problem.data.schema, np.array([tally["by_class"] for tally, _ in tallies.values()])
    by_client = (by_class.sum(axis=2).T, list(tallies)) if final else None
    if stored := [tally["stored"] for tally, _ in tallies.values() if "stored" in tally and final]:
        figures["stored_by_class"] = dict(zip(schema.classes or ["all"], np.sum(stored, axis=0).tolist(), strict=True))
    figures |= {"test_rows": int(by_class[:, 0].sum())} if final else {}
    return figures | scoring.scores(problem.network.head, schema, by_class.sum(axis=0), by_client)
