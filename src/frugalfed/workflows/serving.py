"""`ff.serve`: run the server half for a fleet of devices."""

import os
import secrets
from dataclasses import asdict
from typing import Any

import msgspec

from frugalfed.core import checks
from frugalfed.core.errors import Error, InputError, SettingError
from frugalfed.core.method import Method, must_be_method
from frugalfed.core.notices import log, warn
from frugalfed.fleet.backend import Rules
from frugalfed.fleet.broker import Broker
from frugalfed.fleet.charter import Charter, Invitation
from frugalfed.fleet.outline import Outline
from frugalfed.fleet.protocol import End, Terms
from frugalfed.fleet.remote import RemoteLearning
from frugalfed.fleet.roster import Roster
from frugalfed.fleet.training import FleetTraining, gather
from frugalfed.problems.black_box import BlackBox
from frugalfed.runtime.folder import CHARTER, RunFolder
from frugalfed.runtime.loop import Callback, Loop, Plan
from frugalfed.runtime.result import Result
from frugalfed.runtime.training import check_parts
from frugalfed.selection.default import selector_of
from frugalfed.workflows.describing import check_same, describe, rebuilt
from frugalfed.workflows.running import DEFAULT_ROUNDS, budget_for, default_method, description_of
from frugalfed.workflows.terms import portable


def serve(
    problem: RemoteLearning | BlackBox | None = None,
    method: Method | None = None,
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
) -> Result:
    """`run`, with devices for clients. It begins once `clients` of them have joined, and more may join later.

    Of a black box the server uses only the shared parts. With no `problem`, it takes what the devices bring.
    An exchange waits `deadline` seconds, and counts if a `quorum` replied: a number, a share or `all`.
    Left out, that is all for a black box and half for rows. With a `round_interval`, rounds begin that
    many seconds apart until the run is stopped, and only devices with new rows take part. Given the `out`
    folder of an earlier call, it goes on with that run.
    """
    if isinstance(problem, BlackBox):
        invitation, clients = Invitation(None, True, Outline.of(problem)), clients or len(problem.names)
    elif isinstance(problem, RemoteLearning | None):
        invitation = Invitation(problem or RemoteLearning(), boxes=problem is None)
    else:
        raise SettingError("problem", "must be an ff.RemoteLearning or a black box, since a server holds no rows.")
    if clients is None:
        raise SettingError("clients", "is needed: say how many devices to wait for before the first round.")
    checks.whole("seed", seed, 0, 2**63 - 1)
    if (rounds, max_calls, max_seconds, round_interval) == (None,) * 4:
        rounds = DEFAULT_ROUNDS
    plan = Plan(
        rounds=rounds,
        max_calls=max_calls,
        max_seconds=max_seconds,
        eval_every=1 if round_interval and eval_every is None else eval_every,
        diagnostics=diagnostics,
        checkpoint_seconds=checkpoint_seconds,
    )
    rules = Rules(clients=clients, deadline=deadline, quorum=quorum, round_interval=round_interval)
    server = _Server(invitation, method, int(seed), broker if isinstance(broker, Broker) else Broker(broker), rules)
    if out is None:
        return server.run(plan, None, None, callback, progress)
    folder = RunFolder(out)
    with folder.claimed() as description:
        if description:
            server.check_same(folder, description)
        return server.run(plan, folder, description, callback, progress)


def resume_serving(
    folder: RunFolder,
    description: dict[str, Any],
    plan: Plan,
    given: dict[str, Any],
    callback: Callback | None,
    progress: bool,
) -> Result:
    """`given` has the caller's `problem` and `method`, or None for each."""
    fleet, problem = description["fleet"], given["problem"]
    learning = rebuilt("problem", problem if isinstance(problem, RemoteLearning) else None, description)
    outline = _charter(folder).agreement.outline
    invitation = Invitation(None if outline else learning, bool(outline), outline)
    method = rebuilt("method", given["method"], description)
    server = _Server(invitation, method, description["seed"], Broker(**fleet["broker"]), Rules(**fleet["rules"]))
    server.check_same(folder, description)
    return server.run(plan, folder, description, callback, progress)


def _charter(folder: RunFolder) -> Charter:
    try:
        return msgspec.msgpack.decode((folder.path / CHARTER).read_bytes(), type=Charter)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{folder.path / CHARTER} is missing or damaged: {error}.") from None


class _Server:
    def __init__(self, invitation: Invitation, method: Method | None, seed: int, broker: Broker, rules: Rules) -> None:
        self._invitation, self._method, self._seed, self._broker, self._rules = invitation, method, seed, broker, rules
        self._training: FleetTraining | None = None
        learning, outline = invitation.learning, invitation.outline
        if method is not None:
            must_be_method(method)
        # What can be refused is refused before any device is waited for.
        if outline or (learning and not invitation.boxes):
            offers = outline.problem(["anyone"]).offers if outline else learning.offers  # type: ignore[union-attr]
            selector = selector_of(learning.stream) if learning and learning.stream else None
            check_parts(method or default_method(offers), selector, offers, simulated=False)

    def check_same(self, folder: RunFolder, description: dict[str, Any]) -> None:
        if "fleet" not in description:
            folder.check_free()
        outline, agreed = self._invitation.outline, _charter(folder).agreement.outline
        if outline and (difference := outline.conflict(agreed) if agreed else "it was on rows"):
            raise InputError(f"{folder.path} holds another run: {difference}.")
        if not (agreed and self._invitation.boxes):
            check_same("problem", self._invitation.learning, description["problem"])
        check_same("method", self._method, description["method"])
        check_same("seed", self._seed, description["seed"])
        self._method = rebuilt("method", self._method, description)

    def _complain(self, name: str, complaint: str) -> None:
        message = f"Device {name!r} {complaint}."
        self._training.link.warn(message, f"client {name} {complaint[:16]}") if self._training else warn(message)

    def _terms(self, run: str, charter: Charter | None) -> Terms:
        learning, agreement = self._invitation.learning, charter.agreement if charter else None
        return Terms(
            instance=0,
            session=0,
            run=run,
            seed=self._seed,
            method=portable(self._method) if self._method else None,
            learning=portable(learning) if learning else None,
            boxes=self._invitation.boxes,
            outline=agreement.outline if agreement else self._invitation.outline,
            frozen=agreement is not None,
            agreement=agreement,
        )

    def run(
        self,
        plan: Plan,
        folder: RunFolder | None,
        description: dict[str, Any] | None,
        callback: Callback | None,
        progress: bool,
    ) -> Result:
        charter = _charter(folder) if folder and description else None
        roster = Roster(
            self._broker, self._terms(charter.run if charter else secrets.token_hex(8), charter), self._complain
        )
        with roster.listening():
            try:
                loop = self._prepared(
                    roster, charter or self._founded(roster), plan, folder, callback, charter is not None
                )
                result = loop.run(progress)
            except Error as error:
                # Devices wait for a server that can be resumed.
                if not (folder and self._training):
                    roster.send(None, End(roster.session, "failed", str(error)))
                raise
            if result.summary["status"] != "interrupted":
                roster.send(None, End(roster.session, result.summary["status"], result.summary.get("message", "")))
            return result

    def _founded(self, roster: Roster) -> Charter:
        charter = gather(roster, self._invitation, self._rules.clients)
        if charter.understood:
            log.info("%s", "\n".join(charter.understood))
        return charter

    def _prepared(
        self,
        roster: Roster,
        charter: Charter,
        plan: Plan,
        folder: RunFolder | None,
        callback: Callback | None,
        resuming: bool,
    ) -> Loop:
        problem = self._invitation.problem(charter)
        self._method = method = self._method or default_method(problem.offers)

        def enrolled() -> None:
            if folder:
                folder.write(CHARTER, msgspec.msgpack.encode(charter))

        training = FleetTraining(
            roster, self._invitation, charter, problem, method, self._rules, budget_for(plan, method), enrolled
        )
        loop = Loop(training, plan, folder, callback)
        if folder:
            if resuming:
                loop.resume()
            enrolled()
            fleet = {"broker": asdict(self._broker), "rules": asdict(self._rules)}
            learning = None if charter.agreement.outline else self._invitation.learning
            own = {
                "problem": describe(learning),
                "fingerprint": charter.run,
                "understood": charter.understood,
                "fleet": fleet,
            }
            folder.save_description(description_of(problem, method, self._seed, plan, None) | own)
        with roster.changed:
            self._training = training
            roster.terms = msgspec.structs.replace(self._terms(charter.run, charter), session=roster.session)
        return loop
