"""Build and drive the run of a fleet's server, whose problem is known only once its first devices have come."""

import math
import secrets
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import msgspec

from frugalfed.config.assembly import completed, loop_of, parts_of
from frugalfed.config.compatibility import check_compatible
from frugalfed.config.defaults import (
    ROUNDS,
    default_method,
    edition_of,
    may_be_exact,
    with_earlier_edition,
    with_earlier_selector,
    with_selector,
)
from frugalfed.config.run_config import RunConfig
from frugalfed.config.serialiser import check_same, describe, given_or_rebuilt
from frugalfed.core.errors import InputError
from frugalfed.core.needs import Offers
from frugalfed.core.secrets import Secret
from frugalfed.core.types import State
from frugalfed.data.schema import Schema
from frugalfed.fleet.black_box_spec import ProblemSpec
from frugalfed.fleet.boards.board_run import lack_of_the_core
from frugalfed.fleet.messages import RemoteSettings
from frugalfed.fleet.remote_learning import RemoteLearning
from frugalfed.fleet.server.admission import Admission
from frugalfed.fleet.server.membership import Membership
from frugalfed.fleet.server.server import FleetServer
from frugalfed.fleet.transport import Transport
from frugalfed.methods.fedavg import FedAvg
from frugalfed.privacy.account import Account, Privacy
from frugalfed.privacy.planning import fleet_releases, plan_account, policy_of
from frugalfed.problems.black_box import BlackBox
from frugalfed.runtime.loop import Callback
from frugalfed.runtime.parts import Parts
from frugalfed.storage.folder import RunFolder
from frugalfed.storage.outcome import Solution


def before_devices(config: RunConfig) -> RunConfig:
    """Refuse what can be refused before any device is waited for.

    The privacy account is planned now too, since each device must be able to refuse it.
    """
    if config.method is None and config.problem and config.problem.picks_method:
        config = replace(config, method="auto")
    if isinstance(config.privacy, Privacy):
        problem = config.problem or RemoteLearning()
        best = FedAvg() if problem.offers.gradients else default_method(problem.offers)
        method = best if config.method == "auto" else config.method or default_method(problem.offers)
        plan = replace(config.plan, rounds=ROUNDS) if config.plan.endless else config.plan
        config = replace(config, problem=problem, method=method, plan=plan)
    likely_method = config.method
    if likely_method in (None, "auto"):
        likely_method = default_method(config.problem.offers if config.problem else Offers())
    likely = replace(config, problem=with_selector(config.problem, config.method), method=likely_method)
    check_compatible(likely, simulated=False, clients=config.fleet.clients if config.fleet else None)
    if isinstance(config.privacy, Privacy):
        singles = fleet_releases(knows_classes=config.problem.knows_classes)
        account = plan_account(config.privacy, config.method, config.plan.rounds or 0, singles)
        config = replace(config, privacy=account)
    return config


def _admission(problem: RemoteLearning | BlackBox | None) -> Admission:
    if isinstance(problem, BlackBox):
        return Admission(None, True, ProblemSpec.of(problem))
    return Admission(problem or RemoteLearning(), boxes=problem is None)


def _for_boards(admission: Admission, config: RunConfig, earlier_schema: Schema | None) -> Admission:
    stream = admission.learning.stream if admission.learning else None
    lack = lack_of_the_core(config.method, stream, config.aggregator, private=config.privacy is not None)
    return replace(admission, boards_lack=lack, earlier_schema=None if lack else earlier_schema)


def _going_on(config: RunConfig, folder: RunFolder, description: dict[str, Any], membership: Membership) -> RunConfig:
    """The config of a run that is in the folder already, which must be the same run."""
    # Devices with rows may have begun a run whose server was given no problem.
    on_rows = config.problem is None and description["problem"] is not None
    problem = with_earlier_edition(RemoteLearning() if on_rows else config.problem, description)
    config = replace(config, problem=with_earlier_selector(problem, description))
    admission = _admission(config.problem)
    agreed = membership.run_spec.black_box
    if admission.black_box and (difference := admission.black_box.conflict(agreed) if agreed else "it was on rows"):
        raise InputError(f"{folder.path} holds another run: {difference}.")
    if not (agreed and admission.boxes):
        check_same("problem", admission.learning, description["problem"])
    method = None if config.method == "auto" else config.method
    check_same("method", method, description["method"])
    check_same("aggregator", config.aggregator, description["aggregator"])
    account = msgspec.convert(description["privacy"], Account | None)
    if not _same_budget(account, config.account):
        raise InputError(f"The run in {folder.path} goes on only with the privacy and rounds that it began with.")
    check_same("seed", config.seed, description["seed"])
    return replace(config, method=given_or_rebuilt("method", method, description), privacy=account)


def _same_budget(stored: Account | None, planned: Account | None) -> bool:
    """A stored account stands, even where this release would divide its budget in another way."""
    if stored is None or planned is None:
        return stored is planned
    alike = (stored.unit, stored.delta, stored.rounds) == (planned.unit, planned.delta, planned.rounds)
    return alike and math.isclose(stored.epsilon, planned.epsilon, rel_tol=0.01)


def _remote_settings(config: RunConfig, admission: Admission, run: str) -> RemoteSettings:
    return RemoteSettings(
        instance=0,
        session=0,
        run=run,
        seed=config.seed,
        method=None if config.method == "auto" else describe(config.method, for_device=True),
        learning=describe(admission.learning, for_device=True),
        aggregator=describe(config.aggregator, for_device=True),
        boxes=admission.boxes,
        black_box=admission.black_box,
        frozen=False,
        calls=config.calls,
        privacy=config.account,
        gathers=config.gather is not None,
    )


def serve_run(
    config: RunConfig,
    transport: Transport,
    folder: RunFolder | None,
    description: dict[str, Any] | None,
    *,
    callback: Callback | None,
    progress: bool,
    first_state: Callable[[Parts], State | None] = lambda parts: None,
    earlier_schema: Schema | None = None,
) -> Solution:
    """Serve a run to its end.

    Args:
        config: It has passed `before_devices`.
        transport: Carries the messages.
        folder: The run's folder, which the caller holds.
        description: The folder's description, if the run is there already and goes on.
        callback: Gets each evaluation's record.
        progress: Whether to show progress.
        first_state: Gives a new run another first model than its problem's.
        earlier_schema: That model's encoding.
    """
    rules = config.fleet
    assert rules is not None
    earlier_members = None
    if folder and description:
        if "fleet" not in description:
            folder.check_free()
        earlier_members = Membership.read(folder)
        config = _going_on(config, folder, description, earlier_members)
    config = replace(config, problem=with_selector(config.problem, config.method))
    admission = _for_boards(_admission(config.problem), config, earlier_schema)
    run = earlier_members.run if earlier_members else secrets.token_hex(8)
    secret = Secret()
    if folder and config.account:
        secret = folder.secret(None if description else secret)
    privacy = policy_of(config.account, secret)

    server = FleetServer(transport, _remote_settings(config, admission, run), admission, rules, folder, earlier_members)
    with server.listening():
        membership = server.members(privacy, config.aggregator)
        waits_for_all = rules.quorum in (None, "all") and not rules.round_interval
        exact = waits_for_all and may_be_exact(vars(config) | {"gather": config.gather})
        config = completed(replace(config, problem=admission.problem(membership)), exact=exact)
        parts = parts_of(config, privacy)
        loop = loop_of(config, parts, server.population, folder, callback)
        start = None if earlier_members else first_state(parts)
        settings = config.description(parts) | {
            "problem": describe(None if membership.run_spec.black_box else admission.learning),
            "edition": edition_of(admission.learning),
            "fingerprint": run,
            "understood": membership.understood,
            "fleet": {"broker": transport.settings(), "rules": asdict(rules)},
        }
        if folder:
            if earlier_members:
                loop.resume()
            membership.write(folder)
            folder.save_description(settings)
        loop.begin_with(start)
        return server.run(loop, _remote_settings(config, admission, run), settings, progress)
