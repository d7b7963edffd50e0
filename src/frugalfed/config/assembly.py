"""The one place that builds a run: from a config to its parts, and from those to its loop."""

from collections.abc import Callable
from dataclasses import replace

from frugalfed.config.compatibility import check_compatible
from frugalfed.config.defaults import chosen_method, with_a_limit, with_selector
from frugalfed.config.run_config import RunConfig
from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.method import must_be_method
from frugalfed.core.notices import warn
from frugalfed.core.secrets import Secret
from frugalfed.privacy.account import Privacy
from frugalfed.privacy.planning import plan_account, policy_of, single_releases
from frugalfed.privacy.policy import Policy
from frugalfed.problems.base import Problem
from frugalfed.runtime.backends.base import SimulatedBackend
from frugalfed.runtime.backends.local import LocalBackend
from frugalfed.runtime.backends.ray_cluster import RayBackend
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.loop import Callback, Loop, Output
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.population import Population
from frugalfed.runtime.run_warnings import RunWarnings
from frugalfed.runtime.simulation import simulated_population
from frugalfed.storage.folder import RunFolder

_BACKENDS: dict[str, Callable[[int | None], SimulatedBackend]] = {"local": LocalBackend, "ray": RayBackend}
MakePopulation = Callable[[Parts, Budget, RunWarnings], Population]


def completed(config: RunConfig, *, exact: bool = False) -> RunConfig:
    """The config with its method, selector, limit and privacy account filled in, once it has passed the check."""
    problem = config.problem
    if not isinstance(problem, Problem):
        raise SettingError(
            "problem", f"must be a problem, such as ff.Learning(data) or ff.BlackBox(...), not {problem!r}."
        )
    method = chosen_method(config.method, problem, config.plan.max_calls, exact=exact)
    must_be_method(method)
    until_stopped = config.fleet and config.fleet.round_interval
    plan = config.plan if until_stopped else with_a_limit(config.plan, problem, method)
    config = replace(config, problem=with_selector(problem, method), method=method, plan=plan)
    check_compatible(config, simulated=config.fleet is None, clients=len(problem.names))
    if isinstance(config.privacy, Privacy):
        account = plan_account(config.privacy, method, plan.rounds or 0, single_releases(config.problem.data))
        config = replace(config, privacy=account)
    return config


def parts_of(config: RunConfig, privacy: Policy) -> Parts:
    return Parts(config.problem, config.method, config.aggregator, config.seed, config.calls, privacy)


def loop_of(
    config: RunConfig,
    parts: Parts,
    make_population: MakePopulation,
    folder: RunFolder | None,
    callback: Callback | None,
) -> Loop:
    """The loop of a complete config, over simulated clients or devices."""
    if config.calls.parallel > 1 and not config.method.needs.black_box:
        name = type(config.method).__name__
        warn(f"{name} makes a client's calls one after another. FedSearch makes several at once.")
    # Two sums of one round, over different devices, would show their difference.
    rounds_are_final = parts.privacy.rounds_are_final or config.aggregator.needs.only_sums
    output = Output(
        folder=folder,
        callback=callback,
        saves_every_round=config.fleet is not None and rounds_are_final,
        bounded_history=config.fleet is not None,
    )
    budget = Budget(config.plan, gradients=config.method.needs.gradients)
    warnings = RunWarnings()
    return Loop(parts, config.plan, make_population(parts, budget, warnings), budget, warnings, output)


def simulation_of(
    config: RunConfig,
    secret: Secret,
    backend: str | SimulatedBackend = "local",
    threads: int | None = None,
    folder: RunFolder | None = None,
    callback: Callback | None = None,
) -> Loop:
    """The loop of a complete config, over simulated clients."""
    if not isinstance(backend, SimulatedBackend):
        checks.one_of("backend", backend, _BACKENDS)
        backend = _BACKENDS[backend](threads)
    privacy = policy_of(config.account, secret)
    liars = config.aggregator.liars(len(config.problem.names)) if config.tempers_summaries else 0
    parts = parts_of(config, privacy)._replace(problem=privacy.simulated_problem(config.problem, liars))
    return loop_of(
        config,
        parts,
        lambda parts, budget, _: simulated_population(parts, backend, budget, config.sleep),
        folder,
        callback,
    )
