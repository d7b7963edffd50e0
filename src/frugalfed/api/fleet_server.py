"""A server's life: gather the devices, make the run from what they agree on, and drive it."""

import secrets
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any, NamedTuple, cast

import msgspec

from frugalfed.aggregation.accounting import Account
from frugalfed.aggregation.base import Aggregator
from frugalfed.api.choosing import chosen_method, default_method, with_a_limit, with_earlier_selector, with_selector
from frugalfed.api.describing import check_same, describe, rebuilt
from frugalfed.api.remote_settings import portable
from frugalfed.api.running import budget_for, description_of
from frugalfed.api.starting import Earlier, carried_over, earlier_run
from frugalfed.core.errors import Error, InputError
from frugalfed.core.method import Method, must_be_method
from frugalfed.core.notices import log, warn
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Metrics
from frugalfed.fleet.broker import Broker
from frugalfed.fleet.messages import End, RemoteSettings
from frugalfed.fleet.server.backend import FleetBackend
from frugalfed.fleet.server.console import Console
from frugalfed.fleet.server.exchanges import Rules
from frugalfed.fleet.server.membership import Admission, Membership, wait_for_founders
from frugalfed.fleet.server.presence import Presence
from frugalfed.problems.base import CallRules
from frugalfed.runtime.loop import Callback, Loop, Plan
from frugalfed.runtime.parts import Parts, check_parts, check_uploads
from frugalfed.runtime.training import Training
from frugalfed.storage.folder import MEMBERSHIP, RunFolder
from frugalfed.storage.result import Result


def membership_in(folder: RunFolder) -> Membership:
    try:
        return msgspec.msgpack.decode((folder.path / MEMBERSHIP).read_bytes(), type=Membership)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{folder.path / MEMBERSHIP} is missing or damaged: {error}.") from None


class Shared(NamedTuple):
    """The fields of `Parts` that are known before any device has come."""

    aggregator: Aggregator
    seed: int
    calls: CallRules


class FleetServer:
    def __init__(
        self,
        admission: Admission,
        method: Method | str | None,
        shared: Shared,
        broker: Broker,
        rules: Rules,
        start_from: Earlier | None = None,
    ) -> None:
        self._learning, self._shared, self._broker, self._rules = admission.learning, shared, broker, rules
        self._admission = admission = replace(admission, learning=with_selector(self._learning, method))
        self._auto = method == "auto"
        self._method = method = None if self._auto else cast(Method | None, method)
        self._training: Training | None = None
        self._loop: Loop | None = None
        self._start_from = start_from
        learning, black_box = admission.learning, admission.black_box
        if method is not None:
            must_be_method(method)
            rules.check_for(method)
        # What can be refused is refused before any device is waited for.
        if black_box or (learning and not admission.boxes):
            offers = black_box.problem(["anyone"]).offers if black_box else learning.offers  # type: ignore[union-attr]
            stream = learning.stream if learning else None
            check_parts(method or default_method(offers), shared.aggregator, stream, offers, simulated=False)
            check_uploads(stream, shared.aggregator, admission.privacy)

    def check_same(self, folder: RunFolder, description: dict[str, Any]) -> None:
        if "fleet" not in description:
            folder.check_free()
        self._admission = replace(self._admission, learning=with_earlier_selector(self._learning, description))
        black_box, agreed = self._admission.black_box, membership_in(folder).run_spec.black_box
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

    def _complain(self, name: str, complaint: str, topic: str) -> None:
        message = f"Device {name!r} {complaint}."
        self._training.warn(
            message, f"client {name} {topic}", update=topic.endswith(("_rows", "_labels"))
        ) if self._training else warn(message)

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
        membership = membership_in(folder) if folder and description else None
        run = membership.run if membership else secrets.token_hex(8)
        self._secret = Secret()
        if folder and self._admission.privacy:
            self._secret = folder.secret(None if description else self._secret)
        presence = Presence(self._broker, self._settings(run, membership), self._complain)
        presence.left = dict(membership.left) if membership else {}
        # Opened now, so that a wrong folder is refused before any device is waited for.
        self._start_from = None if membership or self._start_from is None else earlier_run(self._start_from)
        with (
            presence.listening(),
            Console(folder.path, presence, self._progress).attending() if folder else nullcontext(),
        ):
            try:
                loop = self._loop = self._prepared(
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

    def _progress(self) -> Metrics:
        if not (self._training and self._loop):
            return {"round": 0, "figures": {}, "doing": "waiting for its devices", "removable": True, "members": []}
        return {
            "round": self._training.state.round,
            "figures": self._loop.latest,
            "doing": cast(FleetBackend, self._training.backend).doing,
            "removable": not self._training.method.needs.every_reply,
            "members": self._training.problem.names,
        }

    def _founded(self, presence: Presence) -> Membership:
        membership = wait_for_founders(presence, self._admission, self._rules.clients, self._secret)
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
        start = None if self._start_from is None else carried_over(self._start_from, training)
        loop.settings = description_of(training.parts, plan, None) | {
            "problem": describe(None if membership.run_spec.black_box else self._admission.learning),
            "fingerprint": membership.run,
            "understood": membership.understood,
            "fleet": {"broker": asdict(self._broker), "rules": asdict(self._rules)},
        }
        if folder:
            if resuming:
                loop.resume()
            enrolled()
            folder.save_description(loop.settings)
        loop.begin_with(start)
        with presence.changed:
            self._training = training
            presence.settings = msgspec.structs.replace(
                self._settings(membership.run, membership), session=presence.session
            )
        return loop
