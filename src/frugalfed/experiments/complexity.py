"""The FedRZO paper's orders of growth, measured on problems with known answers."""

import dataclasses
import math

import numpy as np

import frugalfed as ff
from frugalfed.core.types import Array, Metrics, State
from frugalfed.experiments.hierarchical import SOLVERS
from frugalfed.experiments.lab import Findings, Lab, Verdict
from frugalfed.reports.curves import Band
from frugalfed.reports.plots import Panel

_TARGET = 0.05
# For each solver, the order of its exchanges in all, and their power of m at a fixed error, where mK is fixed.
_ORDERS = {"Local SGD": ("m^(7/4) K^(3/4)", 1.0), "FedAc": ("m^(13/12) K^(3/4)", 1 / 3), "LFD": ("(mK)^(11/12)", 0.0)}


class _Quadratic(ff.Bilevel):
    """A bilevel problem with h = ½‖y − Ax‖² and f = ½‖y − t‖² at every client, and noise in t and in the gradient."""

    def __init__(self, clients: int) -> None:
        a = np.array([[1.0, 0.3, 0.0], [0.0, 1.2, 0.3], [0.3, 0.0, 0.8]])
        t = np.array([1.0, -1.0, 0.5])
        super().__init__(
            [lambda x, y, rng: np.square(y - t - 0.3 * rng.normal(size=3)).sum() / 2] * clients,
            [lambda x, y, rng: y - a @ x + 0.3 * rng.normal(size=3)] * clients,
            np.zeros(3),
            np.zeros(3),
        )
        self._answer = np.linalg.solve(a, t)

    def evaluate(self, state: State, buffers: State, *, final: bool) -> Metrics:
        return {"error": float(np.linalg.norm(state["x"] - self._answer))}


def exchanges(lab: Lab) -> Findings:
    sizes = lab.some((2, 4, 8, 16, 32))
    rounds = 2 if lab.quick else 3000
    methods = {
        name: ff.FedRZOBilevel(lower=solver, step_size=0.004, lower_floor=32) for name, solver in SOLVERS.items()
    }
    bands = {}
    rows = []
    powers = {}
    missed = 0
    for name, method in (methods | lab.own_method()).items():
        counts = np.zeros((lab.seeds, len(sizes)))
        for seed, place in np.ndindex(counts.shape):
            problem = _Quadratic(sizes[place])
            result = ff.run(
                problem, method, rounds, seed=seed, callback=lambda now: now["error"] <= _TARGET, threads=lab.threads
            )
            # The last record also counts the final solve for y, which comes after the target.
            counts[seed, place] = result.history[-2]["exchanges"]
            missed += result.summary["stopped_by"] != "callback"
        bands[name] = Band.of(sizes, counts)
        powers[name] = float(np.polyfit(np.log(sizes), np.log(bands[name].mean), 1)[0])
        order, power = _ORDERS.get(name, ("", math.nan))
        rows.append(
            [name, *(f"{count:,.0f}" for count in bands[name].mean), f"{powers[name]:.2f}", order, f"{power:.2f}"]
        )
    return Findings(
        f"Exchanges until x is within {_TARGET} of the answer of a three-dimensional quadratic bilevel problem with "
        "noisy, i.i.d. clients. The problem, the step of 0.004, H = 5 and the floor of 32 lower iterations are ours; "
        "the exchanges of a solve follow the paper. At a fixed error the paper's mK is fixed, which gives its power "
        "of m. Our floor keeps T from falling with m as the paper's does, which by itself gives LFD a power of 1/3. "
        f"Runs that missed the target: {missed}.",
        {
            "Exchanges": [
                ["", *(f"m = {size}" for size in sizes), "Measured power of m", "Paper's order", "Paper's power"],
                *rows,
            ]
        },
        [Panel(bands, "Clients", "Exchanges to the target", log_x=True, log_y=True)],
        [
            Verdict(
                f"{name}'s exchanges grow as m^{power:.2f} (to within 0.2)",
                abs(powers[name] - power) <= 0.2,
                f"the measured power is {powers[name]:.2f}",
            )
            for name, (_, power) in _ORDERS.items()
        ],
    )


class _NoisyMedian(ff.BlackBox):
    """A black box with f = ‖x − ξ‖₁ and ξ standard normal. The mean of f has the gradient erf(x / √2)."""

    def __init__(self, clients: int) -> None:
        super().__init__([lambda x, rng: np.abs(x - rng.normal(size=2)).sum()] * clients, [2.0, -2.0])

    def evaluate(self, state: State, buffers: State, *, final: bool) -> Metrics:
        return {"square": sum(math.erf(entry / math.sqrt(2)) ** 2 for entry in state["x"])}


def _errors(lab: Lab, clients: int, steps: int, users_method: bool) -> Array:
    """For each seed, ‖∇F‖² averaged over the rounds: its expectation at a randomly drawn iterate."""
    step, local_steps, rounds = ff.theory_settings(clients, steps)
    method = dataclasses.replace(lab.method if users_method else ff.FedRZO(), step_size=step, local_steps=local_steps)  # type: ignore[type-var]
    histories = [
        ff.run(_NoisyMedian(clients), method, rounds, seed=seed, threads=lab.threads).history
        for seed in range(lab.seeds)
    ]
    return np.array([np.mean([record["square"] for record in history]) for history in histories])


def rate(lab: Lab) -> Findings:
    sizes = (1, 2) if lab.quick else (1, 4, 16)
    lengths = (10, 20) if lab.quick else (250, 1000, 4000, 16000)
    bands = {}
    for users_method in (False,) if lab.method is None else (False, True):
        prefix = "yours, " if users_method else ""
        for clients in sizes:
            errors = [_errors(lab, clients, steps, users_method) for steps in lengths]
            bands[f"{prefix}m = {clients}"] = Band.of(np.multiply(clients, lengths), np.transpose(errors))
    logs = np.log([bands[f"m = {clients}"].mean for clients in sizes])
    in_m = np.polyfit(np.log(sizes), logs.mean(axis=1), 1)[0]
    in_k = np.polyfit(np.log(lengths), logs.mean(axis=0), 1)[0]
    rows = [
        [name, *(f"{error:.4f} ({error * math.sqrt(x):.1f})" for x, error in zip(curve.x, curve.mean, strict=True))]
        for name, curve in bands.items()
    ]
    ends = np.array([lengths[0], sizes[-1] * lengths[-1]])
    return Findings(
        "E‖∇F‖² at a randomly drawn iterate, with the theory's γ = √(m/K) and H. The problem is ours: ‖x − ξ‖₁ in "
        "two dimensions with normal ξ, η = 0.01, where the gradient has a closed form that smoothing changes by less "
        "than 0.01%.",
        {"The error, and in brackets the error times √(mK)": [["", *(f"K = {steps:,}" for steps in lengths)], *rows]},
        [Panel(bands | {"1/√(mK)": Band.of(ends, [ends**-0.5])}, "mK", "E‖∇F‖²", log_x=True, log_y=True)],
        [
            Verdict(
                "The error falls as 1/√(mK) (each power to within 0.1)",
                max(abs(in_m + 0.5), abs(in_k + 0.5)) <= 0.1,
                f"it falls as m^{in_m:.2f} K^{in_k:.2f}",
            )
        ],
    )
