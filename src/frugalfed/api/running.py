"""`ff.run`: check the arguments, set a run up, and drive it."""

import os
import platform
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict
from importlib import metadata
from typing import Any

import msgspec

from frugalfed.api.describing import describe
from frugalfed.api.references import digests
from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.method import Method, must_be_method
from frugalfed.core.needs import Offers
from frugalfed.methods.bilevel import FedRZOBilevel
from frugalfed.methods.fedrzo import FedRZO
from frugalfed.problems.base import Problem
from frugalfed.problems.learning import Learning
from frugalfed.runtime.backends.base import Simulation
from frugalfed.runtime.backends.local import LocalBackend
from frugalfed.runtime.backends.ray_cluster import RayBackend
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.loop import Callback, Loop, Plan
from frugalfed.runtime.simulated import SimulatedTraining
from frugalfed.runtime.training import Training
from frugalfed.storage.folder import RunFolder
from frugalfed.storage.result import Result

DEFAULT_ROUNDS = 200
_BACKENDS: dict[str, Callable[[int | None], Simulation]] = {"local": LocalBackend, "ray": RayBackend}


def run(
    problem: Problem,
    method: Method | None = None,
    rounds: int | None = None,
    *,
    seed: int = 0,
    max_calls: int | None = None,
    max_seconds: float | None = None,
    out: str | os.PathLike[str] | None = None,
    name: str | None = None,
    callback: Callback | None = None,
    eval_every: int | None = None,
    diagnostics: bool = False,
    checkpoint_seconds: float = 5.0,
    backend: str | Simulation = "local",
    threads: int | None = None,
    progress: bool = True,
) -> Result:
    """Solve `problem` with `method`, which is FedRZO if left out.

    It stops after `rounds`, or when a budget is spent; with neither, after 200 rounds. `callback` gets
    each evaluation's record, and returns True to stop. `out` is a new folder for the run, from which it
    can be resumed, loaded and reported under `name`.
    """
    if rounds is None and max_calls is None and max_seconds is None:
        rounds = DEFAULT_ROUNDS
    plan = Plan(
        rounds=rounds,
        max_calls=max_calls,
        max_seconds=max_seconds,
        eval_every=eval_every,
        diagnostics=diagnostics,
        checkpoint_seconds=checkpoint_seconds,
    )
    training = prepare(problem, method, seed, plan, backend, threads)
    folder = None if out is None else RunFolder(out)
    loop = Loop(training, plan, folder, callback)
    with (
        folder.creating(description_of(problem, training.method, training.seed, plan, name))
        if folder
        else nullcontext()
    ):
        return loop.run(progress)


def default_method(offers: Offers) -> Method:
    return FedRZOBilevel() if offers.lower_level else FedRZO()


def budget_for(plan: Plan, method: Method) -> Budget:
    return Budget(plan.max_calls, plan.max_seconds, gradients=method.needs.gradients)


def prepare(
    problem: Problem, method: Method | None, seed: int, plan: Plan, backend: str | Simulation, threads: int | None
) -> Training:
    if not isinstance(problem, Problem):
        raise SettingError(
            "problem", f"must be a problem, such as ff.Learning(data) or ff.BlackBox(...), not {problem!r}."
        )
    method = default_method(problem.offers) if method is None else method
    must_be_method(method)
    checks.whole("seed", seed, 0)
    if not isinstance(backend, Simulation):
        checks.one_of("backend", backend, _BACKENDS)
        backend = _BACKENDS[backend](threads)
    return SimulatedTraining(problem, method, int(seed), backend, budget_for(plan, method))


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "machine": platform.machine()}
    for package in ("frugalfed", "numpy", "scipy", "numba", "torch"):
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def description_of(problem: Problem, method: Method, seed: int, plan: Plan, name: str | None) -> dict[str, Any]:
    description = {
        "name": name,
        "problem": describe(problem),
        "method": describe(method),
        "seed": seed,
        "plan": asdict(plan),
        "versions": versions(),
        "fingerprint": problem.fingerprint(),
    }
    if isinstance(problem, Learning):
        description |= {
            "model": describe(problem.model),
            "model_key": problem.model_key,
            "understood": problem.data.describe().splitlines(),
            "schema": msgspec.to_builtins(problem.data.schema),
        }
    return description | {"files": digests(description)}
