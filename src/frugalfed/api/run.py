"""`ff.run`: check the arguments, set a run up, and drive it."""

import os
from collections.abc import Sequence
from contextlib import nullcontext

from frugalfed.aggregation.base import Aggregator
from frugalfed.aggregation.mean import Mean
from frugalfed.api.result import Result, result_of
from frugalfed.api.start_from import Earlier, first_state
from frugalfed.config.assembly import completed, simulation_of
from frugalfed.config.defaults import may_be_exact
from frugalfed.config.run_config import RunConfig
from frugalfed.core.errors import SettingError
from frugalfed.core.method import Method
from frugalfed.core.secrets import Secret
from frugalfed.privacy.account import Privacy
from frugalfed.problems.base import CallRules, Problem
from frugalfed.runtime.backends.base import SimulatedBackend
from frugalfed.runtime.loop import Callback
from frugalfed.runtime.plan import Plan
from frugalfed.runtime.sleep import Sleep
from frugalfed.storage.folder import RunFolder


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
    backend: str | SimulatedBackend = "local",
    threads: int | None = None,
    progress: bool = True,
    aggregator: Aggregator | None = None,
    call_timeout: float | None = None,
    parallel_calls: int = 1,
    privacy: Privacy | None = None,
    start_from: Earlier | None = None,
    gather: int | None = None,
    awake: Sequence[float] | None = None,
) -> Result:
    """Solve a problem with simulated clients.

    Args:
        problem: Such as `Learning(data)` or `BlackBox(objectives, x0)`.
        method: `auto` picks one. Left out, it is `FedRZO()`; `FedRZOBilevel()` for a lower level; or `auto`
            for a `loss`, a `Formula`, an `OnnxModel` or all of a pretrained model.
        rounds: Stop after so many. With no budget either, it is 200, or for a search 200 points a parameter.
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
        gather: Simulate clients that sleep. Each round is made by the first so many that wake.
        awake: With `gather`, the share of the time that each client is awake. Left out, all wake equally often.

    Example:
        result = ff.run(ff.Learning(ff.load_dataset("digits")), ff.FedAvg(), rounds=50)
    """
    if awake is not None and gather is None:
        raise SettingError("awake", "needs `gather`, which says how many clients make a round.")
    asked = RunConfig(
        problem=problem,
        method=method,
        plan=Plan(rounds, max_calls, max_seconds, eval_every, diagnostics, checkpoint_seconds),
        aggregator=Mean() if aggregator is None else aggregator,
        seed=seed,
        calls=CallRules(call_timeout, parallel_calls),
        privacy=privacy,
        name=name,
        sleep=None if gather is None else Sleep(gather, awake),
    )
    others = {"aggregator": aggregator, "privacy": privacy, "start_from": start_from, "gather": gather}
    config = completed(asked, exact=may_be_exact(others))
    secret = Secret()
    folder = None if out is None else RunFolder(out)
    loop = simulation_of(config, secret, backend, threads, folder, callback)
    start = first_state(start_from, loop.parts)
    settings = config.description(loop.parts) if folder else config.settings(loop.parts)
    with folder.creating(settings, secret if privacy else None) if folder else nullcontext():
        loop.begin_with(start)
        if folder:
            folder.keep_inputs(loop.parts.problem.costly_inputs())
        return result_of(lambda: loop.run(settings, progress))
