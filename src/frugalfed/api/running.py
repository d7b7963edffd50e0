"""`ff.run`: check the arguments, set a run up, and drive it."""

import os
import platform
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict
from importlib import metadata
from typing import Any

import msgspec

from frugalfed.aggregation.accounting import Privacy
from frugalfed.aggregation.base import Aggregator
from frugalfed.aggregation.mean import Mean
from frugalfed.api.choosing import chosen_method, with_a_limit, with_selector
from frugalfed.api.describing import describe
from frugalfed.api.privatising import account_for, with_private_scaling
from frugalfed.api.references import digests
from frugalfed.api.starting import Earlier, carried_over
from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.method import Method, must_be_method
from frugalfed.core.secrets import Secret
from frugalfed.problems.base import ONE_AT_A_TIME, CallRules, Problem
from frugalfed.runtime.backends.base import Simulation
from frugalfed.runtime.backends.local import LocalBackend
from frugalfed.runtime.backends.ray_cluster import RayBackend
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.loop import Callback, Loop, Plan
from frugalfed.runtime.parts import Parts, call_rules
from frugalfed.runtime.training import Training
from frugalfed.selection.default import selector_of
from frugalfed.storage.folder import RunFolder
from frugalfed.storage.result import Result

_BACKENDS: dict[str, Callable[[int | None], Simulation]] = {"local": LocalBackend, "ray": RayBackend}


def run(
    problem: Problem,
    method: Method | str | None = None,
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
    aggregator: Aggregator | None = None,
    call_timeout: float | None = None,
    parallel_calls: int = 1,
    privacy: Privacy | None = None,
    start_from: Earlier | None = None,
) -> Result:
    """Solve a problem with simulated clients.

    Args:
        problem: Such as `Learning(data)` or `BlackBox(objectives, x0)`.
        method: `auto` picks one. Left out, it is `FedRZO()`; `FedRZOBilevel()` for a lower level; or
            `FedRZOScalar()` to tune all of a pretrained model.
        rounds: Stop after so many. With no budget either, it is 200, or for `FedSearch` 200 points a parameter.
        seed: Fixes every draw.
        max_calls: Stop within so many calls, over all clients, tuning included.
        max_seconds: Stop after so many seconds.
        out: A new folder for the run, from which it can be resumed, loaded and reported.
        name: What a report calls the run.
        callback: Gets each evaluation's record, and returns True to stop.
        eval_every: Rounds between evaluations. Left out, it grows as the run goes on.
        diagnostics: Whether evaluations include the costly figures of the papers' analyses.
        checkpoint_seconds: The least time between checkpoints.
        backend: Where clients run: `local` or `ray`.
        threads: Threads, or Ray actors. Left out, one for each core.
        progress: Whether to show progress.
        aggregator: How replies are combined. Left out, it is `Mean()`.
        call_timeout: The seconds after which a black box's call counts as failed.
        parallel_calls: How many calls `FedSearch` may make at once at one client.
        privacy: A `Privacy`, for differential privacy over all that the run releases.
        start_from: An earlier run or its folder, whose model or answer is the first. There may now be more classes
            or columns.

    Example:
        result = ff.run(ff.Learning(ff.load_dataset("digits")), ff.FedAvg(), rounds=50)
    """
    plan = Plan(rounds, max_calls, max_seconds, eval_every, diagnostics, checkpoint_seconds)
    parts = parts_of(problem, method, aggregator, seed, call_rules(call_timeout, parallel_calls), max_calls)
    plan = with_a_limit(plan, parts)
    parts = parts._replace(privacy=account_for(privacy, parts, plan.rounds))
    training = prepare(parts, plan, backend, threads)
    folder = None if out is None else RunFolder(out)
    loop = Loop(training, plan, folder, callback)
    start = None if start_from is None else carried_over(start_from, training)
    loop.settings = (description_of if folder else settings_of)(training.parts, plan, name, parts.problem)
    with folder.creating(loop.settings, parts.secret if privacy else None) if folder else nullcontext():
        loop.begin_with(start)
        return loop.run(progress)


def budget_for(plan: Plan, method: Method) -> Budget:
    return Budget(plan.max_calls, plan.max_seconds, gradients=method.needs.gradients)


def parts_of(
    problem: Problem,
    method: Method | str | None,
    aggregator: Aggregator | None,
    seed: int,
    calls: CallRules = ONE_AT_A_TIME,
    max_calls: int | None = None,
) -> Parts:
    if not isinstance(problem, Problem):
        raise SettingError(
            "problem", f"must be a problem, such as ff.Learning(data) or ff.BlackBox(...), not {problem!r}."
        )
    method = chosen_method(method, problem, max_calls if checks.is_number(max_calls) else None)
    must_be_method(method)
    checks.whole("seed", seed, 0)
    problem = with_selector(problem, method)
    return Parts(problem, method, Mean() if aggregator is None else aggregator, int(seed), calls, None, Secret())


def prepare(parts: Parts, plan: Plan, backend: str | Simulation = "local", threads: int | None = None) -> Training:
    if not isinstance(backend, Simulation):
        checks.one_of("backend", backend, _BACKENDS)
        backend = _BACKENDS[backend](threads)
    return Training(with_private_scaling(parts), backend, budget_for(plan, parts.method))


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "machine": platform.machine()}
    for package in ("frugalfed", "numpy", "scipy", "numba", "torch"):
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def fingerprint_of(parts: Parts) -> str:
    """Under privacy it is keyed, since a plain hash would let anyone test a guess at the rows."""
    return (
        parts.secret.child("fingerprint", parts.problem.fingerprint()).key.hex()
        if parts.privacy
        else parts.problem.fingerprint()
    )


def settings_of(parts: Parts, plan: Plan, name: str | None, given: Problem | None = None) -> dict[str, Any]:
    """`given` is the problem as the user made it, if the run has encoded its rows anew."""
    description = {
        "name": name,
        "problem": describe(given or parts.problem),
        **{role: describe(getattr(parts, role)) for role in ("method", "aggregator", "seed", "calls")},
        "privacy": msgspec.to_builtins(parts.privacy),
        "plan": asdict(plan),
        **{key: describe(value) if key == "model" else value for key, value in parts.problem.description().items()},
    }
    if parts.problem.stream:
        description["selector"] = selector_of(parts.problem.stream).name
    if parts.privacy and "understood" in description:
        description["understood"] = []
    return description


def description_of(parts: Parts, plan: Plan, name: str | None, given: Problem | None = None) -> dict[str, Any]:
    """The settings, and what tells whether a run can go on."""
    settings = settings_of(parts, plan, name, given)
    return settings | {"versions": versions(), "fingerprint": fingerprint_of(parts), "files": digests(settings)}
