"""`ff.serve`: run the server half for a fleet of devices."""

import os
from dataclasses import replace
from typing import Any, cast

import msgspec

from frugalfed.aggregation.accounting import EVALUATION, SCALING, Account, Privacy
from frugalfed.aggregation.base import Aggregator
from frugalfed.aggregation.mean import Mean
from frugalfed.api.choosing import ROUNDS, default_method
from frugalfed.api.describing import rebuilt
from frugalfed.api.fleet_server import FleetServer, Shared, membership_in
from frugalfed.api.starting import Earlier
from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.method import Method
from frugalfed.fleet.broker import SERVER, Broker
from frugalfed.fleet.problem_spec import ProblemSpec
from frugalfed.fleet.remote import RemoteLearning
from frugalfed.fleet.server.exchanges import Rules
from frugalfed.fleet.server.membership import Admission
from frugalfed.methods.fedavg import FedAvg
from frugalfed.problems.base import CallRules
from frugalfed.problems.black_box import BlackBox
from frugalfed.runtime.loop import Callback, Plan
from frugalfed.runtime.parts import call_rules
from frugalfed.runtime.privacy import plan_privacy
from frugalfed.storage.folder import RunFolder
from frugalfed.storage.result import Result


def serve(
    problem: RemoteLearning | BlackBox | None = None,
    method: Method | str | None = None,
    rounds: int | None = None,
    *,
    broker: Broker | str,
    clients: int | None = None,
    deadline: float = Rules.deadline,
    quorum: int | float | str | None = None,
    round_interval: float | None = None,
    seed: int = 0,
    max_calls: int | None = None,
    max_seconds: float | None = None,
    out: str | os.PathLike[str] | None = None,
    callback: Callback | None = None,
    eval_every: int | None = None,
    diagnostics: bool = False,
    checkpoint_seconds: float = 5.0,
    progress: bool = True,
    aggregator: Aggregator | None = None,
    call_timeout: float | None = None,
    parallel_calls: int = 1,
    privacy: Privacy | None = None,
    start_from: Earlier | None = None,
) -> Result:
    """`run`, with devices for clients.

    Args:
        problem: A `RemoteLearning`, or a black box for its shared parts. Left out, it is what the devices bring.
        method: As in `run`.
        rounds: As in `run`.
        broker: A `Broker`, or its address.
        clients: The devices to wait for before the first round. More may join later.
        deadline: The seconds that an exchange waits for replies.
        quorum: The replies that an exchange needs: a number, a share or `all`. Left out, that is all for a black box
            and half for rows.
        round_interval: Begin rounds so many seconds apart until stopped, with the devices that have new rows.
        seed: As in `run`.
        max_calls: As in `run`.
        max_seconds: As in `run`.
        out: A folder for the run. If the run is there already, it goes on.
        callback: As in `run`.
        eval_every: As in `run`.
        diagnostics: As in `run`.
        checkpoint_seconds: As in `run`.
        progress: As in `run`.
        aggregator: As in `run`.
        call_timeout: As in `run`.
        parallel_calls: As in `run`.
        privacy: As in `run`.
        start_from: As in `run`.
    """
    if isinstance(problem, BlackBox):
        admission, clients = Admission(None, True, ProblemSpec.of(problem)), clients or len(problem.names)
    elif isinstance(problem, RemoteLearning | None):
        admission = Admission(problem or RemoteLearning(), boxes=problem is None)
    else:
        raise SettingError("problem", "must be an ff.RemoteLearning or a black box, since a server holds no rows.")
    if clients is None:
        raise SettingError("clients", "is needed: say how many devices to wait for before the first round.")
    checks.whole("seed", seed, 0, 2**63 - 1)
    eval_every = 1 if round_interval and eval_every is None else eval_every
    plan = Plan(rounds, max_calls, max_seconds, eval_every, diagnostics, checkpoint_seconds)
    rules = Rules(clients=clients, deadline=deadline, quorum=quorum, round_interval=round_interval)
    broker = broker if isinstance(broker, Broker) else Broker(broker)
    shared = Shared(aggregator or Mean(), int(seed), call_rules(call_timeout, parallel_calls))
    if privacy is not None:
        admission, method, plan = _private(privacy, admission, method, shared.aggregator, plan)
    broker.name_of(SERVER)
    server = FleetServer(admission, method, shared, broker, rules, start_from)
    if out is None:
        return server.run(plan, None, None, callback, progress)
    folder = RunFolder(out)
    with folder.claimed() as description:
        if description:
            server.check_same(folder, description)
        return server.run(plan, folder, description, callback, progress)


def _private(
    privacy: Privacy, admission: Admission, method: Method | str | None, aggregator: Aggregator, plan: Plan
) -> tuple[Admission, Method, Plan]:
    """The account is planned before any device has come, since each must be able to refuse it."""
    if not (learning := admission.learning) or learning.objective != "plain":
        raise InputError("Privacy is for fitting a model to rows, and cannot go with a black box or a lower level.")
    if learning.test_client is not None:
        raise SettingError("test_client", "cannot go with privacy in a fleet, whose account counts on every device.")
    chosen = FedAvg() if method == "auto" else cast(Method, method or default_method(learning.offers))
    plan = replace(plan, rounds=ROUNDS) if plan.endless else plan
    account = plan_privacy(privacy, chosen, aggregator, learning.stream, plan.rounds, (SCALING, EVALUATION))
    return Admission(learning, False, None, account), chosen, plan


def resume_serving(
    folder: RunFolder,
    description: dict[str, Any],
    plan: Plan,
    given: dict[str, Any],
    callback: Callback | None,
    progress: bool,
    rules: dict[str, Any],
) -> Result:
    """`rules` replace the run's own. `given` has the `problem`, `method` and `aggregator`, or None for each."""
    fleet, problem = description["fleet"], given["problem"]
    learning = rebuilt("problem", problem if isinstance(problem, RemoteLearning) else None, description)
    black_box = membership_in(folder).run_spec.black_box
    admission = Admission(
        None if black_box else learning,
        bool(black_box),
        black_box,
        msgspec.convert(description["privacy"], Account | None),
    )
    method, aggregator = (rebuilt(role, given[role], description) for role in ("method", "aggregator"))
    shared = Shared(aggregator, description["seed"], CallRules(*description["calls"]))
    server = FleetServer(admission, method, shared, Broker(**fleet["broker"]), Rules(**fleet["rules"] | rules))
    server.check_same(folder, description)
    return server.run(plan, folder, description, callback, progress)
