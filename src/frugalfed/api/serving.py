"""`ff.serve`: run the server half for a fleet of devices."""

import os
import secrets
from dataclasses import asdict, replace
from typing import Any, NamedTuple, cast

import msgspec

from frugalfed.aggregation.accounting import EVALUATION, SCALING, Account, Privacy
from frugalfed.aggregation.base import Aggregator
from frugalfed.aggregation.mean import Mean
from frugalfed.api.choosing import ROUNDS, chosen_method, default_method, with_a_limit
from frugalfed.api.describing import check_same, describe, rebuilt
from frugalfed.api.remote_settings import portable
from frugalfed.api.running import budget_for, description_of
from frugalfed.core import checks
from frugalfed.core.errors import Error, InputError, SettingError
from frugalfed.core.method import Method, must_be_method
from frugalfed.core.notices import log, warn
from frugalfed.core.secrets import Secret
from frugalfed.fleet.broker import Broker
from frugalfed.fleet.messages import End, RemoteSettings
from frugalfed.fleet.problem_spec import ProblemSpec
from frugalfed.fleet.remote import RemoteLearning
from frugalfed.fleet.server.backend import FleetBackend
from frugalfed.fleet.server.exchanges import Rules
from frugalfed.fleet.server.membership import Admission, Membership, gather
from frugalfed.fleet.server.presence import Presence
from frugalfed.methods.fedavg import FedAvg
from frugalfed.problems.base import CallRules
from frugalfed.problems.black_box import BlackBox
from frugalfed.runtime.loop import Callback, Loop, Plan
from frugalfed.runtime.parts import Parts, call_rules, check_parts
from frugalfed.runtime.privacy import plan_privacy
from frugalfed.runtime.training import Training
from frugalfed.storage.folder import MEMBERSHIP, RunFolder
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
    shared = _Shared(aggregator or Mean(), int(seed), call_rules(call_timeout, parallel_calls))
    if privacy is not None:
        admission, method, plan = _private(privacy, admission, method, shared.aggregator, plan)
    server = _Server(admission, method, shared, broker, rules)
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
    chosen = (
        FedAvg()
        if isinstance(method, str) and method == "auto"
        else cast(Method, method or default_method(learning.offers))
    )
    plan = plan if (plan.rounds, plan.max_calls, plan.max_seconds) != (None,) * 3 else replace(plan, rounds=ROUNDS)
    account = plan_privacy(privacy, chosen, aggregator, learning.stream, plan.rounds, (SCALING, EVALUATION))
    return Admission(learning, False, None, account), chosen, plan


def resume_serving(
    folder: RunFolder,
    description: dict[str, Any],
    plan: Plan,
    given: dict[str, Any],
    callback: Callback | None,
    progress: bool,
) -> Result:
    """`given` has the caller's `problem`, `method` and `aggregator`, or None for each."""
    fleet, problem = description["fleet"], given["problem"]
    learning = rebuilt("problem", problem if isinstance(problem, RemoteLearning) else None, description)
    black_box = _membership(folder).run_spec.black_box
    admission = Admission(
        None if black_box else learning,
        bool(black_box),
        black_box,
        msgspec.convert(description["privacy"], Account | None),
    )
    method, aggregator = (rebuilt(role, given[role], description) for role in ("method", "aggregator"))
    shared = _Shared(aggregator, description["seed"], CallRules(*description["calls"]))
    server = _Server(admission, method, shared, Broker(**fleet["broker"]), Rules(**fleet["rules"]))
    server.check_same(folder, description)
    return server.run(plan, folder, description, callback, progress)


def _membership(folder: RunFolder) -> Membership:
    try:
        return msgspec.msgpack.decode((folder.path / MEMBERSHIP).read_bytes(), type=Membership)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{folder.path / MEMBERSHIP} is missing or damaged: {error}.") from None


class _Shared(NamedTuple):
    """The fields of `Parts` that are known before any device has come."""

    aggregator: Aggregator
    seed: int
    calls: CallRules


class _Server:
    def __init__(
        self, admission: Admission, method: Method | str | None, shared: _Shared, broker: Broker, rules: Rules
    ) -> None:
        self._admission, self._shared, self._broker, self._rules = admission, shared, broker, rules
        self._auto = isinstance(method, str) and method == "auto"
        self._method = method = None if self._auto else cast(Method | None, method)
        self._training: Training | None = None
        learning, black_box = admission.learning, admission.black_box
        if method is not None:
            must_be_method(method)
            rules.check_for(method)
        # What can be refused is refused before any device is waited for.
        if black_box or (learning and not admission.boxes):
            offers = black_box.problem(["anyone"]).offers if black_box else learning.offers  # type: ignore[union-attr]
            stream = learning.stream if learning else None
            check_parts(method or default_method(offers), shared.aggregator, stream, offers, simulated=False)

    def check_same(self, folder: RunFolder, description: dict[str, Any]) -> None:
        if "fleet" not in description:
            folder.check_free()
        black_box, agreed = self._admission.black_box, _membership(folder).run_spec.black_box
        if black_box and (difference := black_box.conflict(agreed) if agreed else "it was on rows"):
            raise InputError(f"{folder.path} holds another run: {difference}.")
        if not (agreed and self._admission.boxes):
            check_same("problem", self._admission.learning, description["problem"])
        check_same("method", self._method, description["method"])
        check_same("aggregator", self._shared.aggregator, description["aggregator"])
        if msgspec.convert(description["privacy"], Account | None) != self._admission.privacy:
            raise InputError(f"The run in {folder.path} goes on only with the privacy and rounds that it began with.")
        check_same("seed", self._shared.seed, description["seed"])
        self._method = rebuilt("method", self._method, description)

    def _complain(self, name: str, complaint: str) -> None:
        message = f"Device {name!r} {complaint}."
        self._training.warn(message, f"client {name} {complaint[:16]}") if self._training else warn(message)

    def _settings(self, run: str, membership: Membership | None) -> RemoteSettings:
        learning, run_spec = self._admission.learning, membership.run_spec if membership else None
        return RemoteSettings(
            instance=0,
            session=0,
            run=run,
            seed=self._shared.seed,
            method=portable(self._method) if self._method else None,
            learning=portable(learning) if learning else None,
            aggregator=portable(self._shared.aggregator),
            calls=self._shared.calls,
            privacy=self._admission.privacy,
            boxes=self._admission.boxes,
            black_box=run_spec.black_box if run_spec else self._admission.black_box,
            frozen=run_spec is not None,
            run_spec=run_spec,
        )

    def run(
        self,
        plan: Plan,
        folder: RunFolder | None,
        description: dict[str, Any] | None,
        callback: Callback | None,
        progress: bool,
    ) -> Result:
        membership = _membership(folder) if folder and description else None
        run = membership.run if membership else secrets.token_hex(8)
        self._secret = Secret()
        if folder and self._admission.privacy:
            self._secret = folder.secret(None if description else self._secret)
        presence = Presence(self._broker, self._settings(run, membership), self._complain)
        with presence.listening():
            try:
                loop = self._prepared(
                    presence, membership or self._founded(presence), plan, folder, callback, membership is not None
                )
                result = loop.run(progress)
            except Error as error:
                # Devices wait for a server that can be resumed.
                if not (folder and self._training):
                    presence.send(None, End(presence.session, "failed", str(error)))
                raise
            if result.summary["status"] != "interrupted":
                presence.send(None, End(presence.session, result.summary["status"], result.summary.get("message", "")))
            return result

    def _founded(self, presence: Presence) -> Membership:
        membership = gather(presence, self._admission, self._rules.clients, self._secret)
        if membership.understood:
            log.info("%s", "\n".join(membership.understood))
        return membership

    def _prepared(
        self,
        presence: Presence,
        membership: Membership,
        plan: Plan,
        folder: RunFolder | None,
        callback: Callback | None,
        resuming: bool,
    ) -> Loop:
        problem = self._admission.problem(membership)
        self._method = method = chosen_method(self._method or ("auto" if self._auto else None), problem, plan.max_calls)
        self._rules.check_for(method)
        parts = Parts(problem, method, *self._shared, self._admission.privacy, self._secret)
        plan = plan if self._rules.round_interval else with_a_limit(plan, parts)

        def enrolled() -> None:
            if folder:
                folder.write(MEMBERSHIP, msgspec.msgpack.encode(membership))

        backend = FleetBackend(presence, self._admission, membership, self._rules, enrolled)
        training = Training(parts, backend, budget_for(plan, method))
        loop = Loop(training, plan, folder, callback)
        if folder:
            if resuming:
                loop.resume()
            enrolled()
            fleet = {"broker": asdict(self._broker), "rules": asdict(self._rules)}
            learning = None if membership.run_spec.black_box else self._admission.learning
            own = {
                "problem": describe(learning),
                "fingerprint": membership.run,
                "understood": membership.understood,
                "fleet": fleet,
            }
            folder.save_description(description_of(training.parts, plan, None) | own)
        with presence.changed:
            self._training = training
            presence.settings = msgspec.structs.replace(
                self._settings(membership.run, membership), session=presence.session
            )
        return loop
