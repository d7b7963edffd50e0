"""How a device takes up a run: it holds the settings to its owner's rules, and then builds its worker."""

from contextlib import ExitStack
from typing import Any, Protocol

import msgspec

from frugalfed.aggregation.base import Aggregator
from frugalfed.core.errors import InputError
from frugalfed.core.notices import log
from frugalfed.core.secrets import Secret
from frugalfed.fleet.device.folder import DeviceFolder
from frugalfed.fleet.device.site_rules import SiteRules
from frugalfed.fleet.device.sources import Source
from frugalfed.fleet.device.worker import Worker
from frugalfed.fleet.messages import (
    RemoteSettings,
)
from frugalfed.fleet.remote_learning import RemoteLearning
from frugalfed.privacy.account import RULES
from frugalfed.privacy.ledger import Ledger
from frugalfed.privacy.planning import policy_of
from frugalfed.privacy.policy import Policy
from frugalfed.problems.base import Problem
from frugalfed.runtime.numerics import repeatable
from frugalfed.runtime.parts import Parts


class Builder(Protocol):
    """Makes a run's parts from the server's settings, of classes that the device has. See `config/device.py`."""

    def learning(self, settings: RemoteSettings) -> RemoteLearning | None: ...

    def aggregator(self, settings: RemoteSettings) -> Aggregator: ...

    def parts(self, settings: RemoteSettings, problem: Problem, privacy: Policy) -> Parts: ...

    def description(self, parts: Parts) -> dict[str, Any]:
        """For the device's folder."""


def plan_of(settings: RemoteSettings) -> bytes:
    """What must not change within a run. Without privacy, a server may choose its method once its devices are there."""
    fixed = (settings.method, settings.learning, settings.seed) if settings.privacy else ()
    return msgspec.json.encode((settings.privacy, settings.aggregator, *fixed), order="sorted")


class Joining:
    """Takes up one run at a time, with the state that the device's folder has of it.

    Args:
        source: The device's rows or its black box.
        rules: What its owner allows.
        builder: Makes the run's parts.
        folder: Keeps its key, its ledger and its state, if they are to outlast the process.
    """

    def __init__(self, source: Source, rules: SiteRules, builder: Builder, folder: DeviceFolder | None) -> None:
        self._source = source
        self._rules = rules
        self._builder = builder
        self._folder = folder
        self._secret = folder.secret() if folder else Secret()
        self._ledger = folder.ledger(rules.max_epsilon) if folder else Ledger(rules.max_epsilon, None, lambda _: None)
        self._saved = (folder.saved_state() if folder else None) or {}
        # Holds the libraries to repeatable arithmetic, for as long as the run lasts.
        self.numerics = ExitStack()
        # The run that it can go on with at once, if any.
        self.known_run = folder.run if folder and source.resumes_at_once(self._saved.get("live")) else ""

    def would_drop_a_stream(self, run: str) -> bool:
        """Whether the folder holds a live stream's state for this run, and the source is none."""
        holds_one = self._folder is not None and self._folder.run == run and bool(self._saved.get("live"))
        return holds_one and not self._source.has_state

    def apply(self, settings: RemoteSettings) -> None:
        """Hold a new run to the owner's rules, and open the source for it."""
        if self._folder:
            self._folder.check_run(settings.run)
            if self._folder.run != settings.run:
                self._saved = {}
        self.numerics.close()
        learning = self._builder.learning(settings)
        self._rules.check_aggregator(self._builder.aggregator(settings))
        self._rules.check_unit(settings.privacy, learning.group if learning else None)
        self._ledger.accept(settings.run, settings.privacy)
        secret = self._secret.child("joining", settings.run, plan_of(settings))
        privacy = policy_of(settings.privacy, secret, self._ledger.charge)
        self._source.open(settings, learning, privacy, self._saved.get("live"))

    def worker(self, settings: RemoteSettings) -> Worker:
        """Once the server has admitted the device."""
        problem = self._source.problem(settings)
        if settings.run_spec and settings.run_spec.digest not in (None, problem.model_digest()):
            raise InputError(
                "This device's model has other frozen weights, another size, or another formula or loss than the "
                "server's. Use the same one."
            )
        if self._folder:
            problem.recall_inputs(self._folder.folder.kept_inputs())
        # Bound to the rows and to the plan, so that nothing else ever meets the same noise.
        secret = self._secret.child(settings.run, problem.fingerprint())
        if settings.privacy and settings.privacy.rules == RULES:
            secret = secret.child(plan_of(settings), msgspec.msgpack.encode(settings.run_spec))
        parts = self._builder.parts(settings, problem, policy_of(settings.privacy, secret, self._ledger.charge))
        worker = Worker(parts, self._source)
        self.numerics.enter_context(repeatable(problem))
        if self._folder and self._folder.begin_run(settings.run, self._builder.description(parts)) and self._saved:
            worker.restore(self._saved)
            log.info("Going on with the state in %s.", self._folder.folder.path)
        self._saved = {}
        self.known_run = settings.run
        if self._folder:
            self._folder.folder.keep_inputs(problem.costly_inputs())
        worker.warm_up()
        self._source.begin()
        worker.unsaved = self._source.has_state
        log.info("Device %r has joined the run.", self._rules.name)
        return worker
