"""One device's life: greet the server, tell a summary, answer requests, and mind its stream in between."""

import queue
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from frugalfed.aggregation.base import Aggregator
from frugalfed.core.errors import InputError, RunFailed, SettingError
from frugalfed.core.method import Method
from frugalfed.core.notices import log
from frugalfed.core.release import RELEASE
from frugalfed.core.types import Array
from frugalfed.data.late_labels import cell_of
from frugalfed.fleet import messages
from frugalfed.fleet.broker import Broker
from frugalfed.fleet.connection import NO_PINGS, Connection
from frugalfed.fleet.device.answers import Answers, Prediction
from frugalfed.fleet.device.folder import DeviceFolder
from frugalfed.fleet.device.live import LiveStore
from frugalfed.fleet.device.rules import SiteRules
from frugalfed.fleet.device.sources import BoxSource, Source
from frugalfed.fleet.device.spending import Spending
from frugalfed.fleet.device.stream import Arrival, LiveSource
from frugalfed.fleet.device.worker import Worker
from frugalfed.fleet.messages import (
    LOST,
    STOPPED,
    Answer,
    End,
    Gone,
    Hello,
    Refusal,
    RemoteSettings,
    RollCall,
    Summary,
    Up,
    Work,
)
from frugalfed.fleet.remote import RemoteLearning
from frugalfed.methods.scalar import FedRZOScalar
from frugalfed.problems.learning import Learning
from frugalfed.runtime.numerics import repeatable
from frugalfed.runtime.parts import Parts, call_rules, check_releases
from frugalfed.runtime.privacy import check_covered
from frugalfed.storage.result import Result


class Assembled(NamedTuple):
    """The parts that the server's settings name, made of classes that the device has already."""

    method: Method | None
    learning: RemoteLearning | None
    aggregator: Aggregator


Assemble = Callable[[RemoteSettings], Assembled]
# Seconds: between greetings that get no answer, at first and at most; and between a live buffer's checkpoints.
_FIRST_GREETING, _LAST_GREETING, _SAVE_EVERY = 1.0, 30.0, 5.0
# A message whose last piece came this many seconds ago is still on its way.
_RECEIVING = 10.0


class Device:
    def __init__(
        self,
        source: Source,
        rules: SiteRules,
        broker: Broker,
        assemble: Assemble,
        folder: DeviceFolder | None,
        predict: Callable[[Prediction], None] | None = None,
    ) -> None:
        self._rules, name = rules, rules.name
        self._spending = source.spending = Spending(folder.folder if folder else None, rules.max_epsilon)
        self._source, self._name, self._assemble, self._folder = source, name, assemble, folder
        self._instance, self._topic = secrets.randbelow(2**32 - 1) + 1, broker.topic("from", name)
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._settings: RemoteSettings | None = None
        self._summary: Summary | None = None
        self._worker: Worker | None = None
        self._answer: Answer | None = None
        self._admitted = self._busy = False
        self._greeted = self._saved = self._minded = 0.0
        self._greet_after, self._predict = _FIRST_GREETING, predict
        self._answers: Answers | None = None
        self._numerics = ExitStack()
        will = self._topic, messages.encode(Gone(self._instance, LOST))
        topics = [broker.topic("to", name), broker.topic("all")]
        self._connection = Connection(
            broker, name, topics, self._heard, self._greet, will, NO_PINGS if isinstance(source, BoxSource) else None
        )

    def run(self) -> Result | None:
        """Until the run ends or the user interrupts. The result is the last model that came."""
        self._spending.open()
        with self._connection.opened(), self._numerics:
            log.info("Device %r is waiting for its server.", self._name)
            if isinstance(self._source, LiveSource):
                self._source.deliver = self._inbox.put
            try:
                end = self._serve()
            except KeyboardInterrupt:
                self._send(Gone(self._instance, STOPPED))
                end = End(0, "interrupted", "")
            except Exception as error:
                about = f" in {error.setting}" if isinstance(error, SettingError) else ""
                self._send(Gone(self._instance, (type(error.__cause__ or error).__name__ + about)[:64]))
                raise
            return self._ended(end)

    @property
    def _new_rows(self) -> bool:
        return self._worker is None or self._worker.live is None or self._worker.live.new_rows

    def _send(self, message: Up) -> None:
        self._connection.publish(self._topic, data := messages.encode(message))
        if self._folder:
            self._folder.log_sent(self._kind_of(message), len(data))

    def _kind_of(self, message: Up) -> str:
        if isinstance(message, Answer):
            return f"reply to {self._worker.asked if self._worker else 'a request'}"
        return "goodbye" if isinstance(message, Gone) else "summary" if message.summary else "status"

    def _greet(self) -> None:
        self._greeted, admitted = time.monotonic(), self._admitted
        session = self._settings.session if self._settings else 0
        summary = None if admitted else self._summary
        busy = self._busy or self._greeted < self._connection.inbox.last_piece + _RECEIVING
        wants = bool(self._predict), bool(self._predict and self._worker and not self._worker.trained_model)
        self._send(Hello(self._instance, RELEASE, session, summary, admitted, busy, self._new_rows, *wants))

    def _heard(self, topic: str, data: bytes) -> None:
        """On paho's thread, which answers a roll call even while the device's own is at work."""
        try:
            message = messages.decode_down(data)
        except messages.OtherVersion as error:
            raise InputError(f"The server runs another version of frugalfed: {error}.") from None
        except ValueError as error:
            log.warning("A message from the server was dropped: %s.", str(error)[:200])
            return
        if isinstance(message, RollCall):
            self._greet()
        elif isinstance(message, End) or message.instance == self._instance:
            self._inbox.put(message)

    def _mind(self) -> None:
        """What is due now and then."""
        now = self._minded = time.monotonic()
        self._source.mind()
        unanswered = self._settings is None or (self._summary is not None and not self._admitted)
        if unanswered and now > self._greeted + self._greet_after and self._connection.idle:
            if self._settings is None and self._greet_after < 10 <= 1.5 * self._greet_after:
                log.warning("No server has answered. If one is running, check its fleet, and the broker's access list.")
            self._greet_after = min(1.5 * self._greet_after, _LAST_GREETING)
            self._greet()
        if self._worker and self._worker.unsaved and now > self._saved + _SAVE_EVERY:
            self._save()
        if self._worker and self._answers:
            self._answers.flush(self._worker.trained_model)

    def _serve(self) -> End:
        while True:
            self._connection.check()
            if time.monotonic() > self._minded + 0.5:
                self._mind()
            with suppress(queue.Empty):
                match event := self._inbox.get(timeout=1):
                    case Work():
                        self._work(event)
                    case Arrival() | StopIteration():
                        self._arrive(event)
                    case RemoteSettings():
                        self._accept(event)
                    case Refusal():
                        raise InputError(f"The server refused device {self._name!r}: {event.reason.rstrip('.')}.")
                    case End() if self._settings and event.session == self._settings.session:
                        return event
                    case Exception():
                        raise event

    def _accept(self, settings: RemoteSettings) -> None:
        known, admitted = self._settings, self._admitted
        if known is None or known.run != settings.run:
            if known:
                log.info("The server has begun a new run.")
            if self._folder:
                self._folder.check_run(settings.run)
            self._worker, self._summary, self._admitted = None, None, False
            self._numerics.close()
            self._rules.check_aggregator((parts := self._assemble(settings)).aggregator)
            self._spending.accept(settings.run, settings.privacy)
            self._source.open(settings, parts.learning)
            self._summary, self._greet_after = self._source.summary(), 5 * _FIRST_GREETING
        elif (settings.privacy, settings.aggregator) != (known.privacy, known.aggregator):
            raise InputError("The server has changed the run's privacy or aggregator since this device accepted them.")
        if settings.run_spec and self._worker is None:
            self._worker = self._make_worker(settings)
        self._settings, self._admitted = settings, settings.run_spec is not None
        # Answering settings that say nothing new would set the two sides talking without end.
        if known is None or (known.session, admitted) != (settings.session, self._admitted):
            self._greet()

    def _make_worker(self, settings: RemoteSettings) -> Worker:
        source, (method, _, aggregator) = self._source, self._assemble(settings)
        problem, live = source.problem(settings), None
        if (
            isinstance(problem, Learning)
            and settings.run_spec
            and settings.run_spec.digest not in (None, problem.network.digest())
        ):
            raise InputError(
                "This device's model has other frozen weights or another size than the server's. Use the same one."
            )
        if isinstance(source, LiveSource) and isinstance(problem, Learning):
            if type(method) is FedRZOScalar:
                problem.without_compiling()
            live = LiveStore(problem, source.encoder, settings.seed)
            if self._predict:
                self._answers = Answers(
                    self._predict, problem.trained(problem.start(settings.seed), problem.first_buffers())
                )
        assert method is not None
        # Bound to the rows, so that other rows never meet the same noise.
        secret = self._spending.secret.child(settings.run, problem.fingerprint())
        parts = Parts(problem, method, aggregator, settings.seed, call_rules(*settings.calls), settings.privacy, secret)
        check_releases(parts)
        if settings.privacy:
            check_covered(settings.privacy, method, problem.stream)
        worker = Worker(parts, live, self._spending, source.unknown_labels, source.min_count)
        self._numerics.enter_context(repeatable(problem))
        if self._folder and (snapshot := self._folder.begin_run(settings.run, parts)):
            worker.restore(snapshot)
            log.info("Going on with the state in %s.", self._folder.folder.path)
        worker.warm_up()
        if live and isinstance(source, LiveSource):
            for arrival in source.held():
                self._take(arrival, worker)
        log.info("Device %r has joined the run.", self._name)
        return worker

    def _take(self, arrival: Arrival, worker: Worker) -> None:
        source = self._source
        assert isinstance(source, LiveSource) and worker.live

        def answer(features: Array | None) -> None:
            if self._answers and arrival.new:
                carried = {source.id: cell_of(arrival.row, source.id)} if source.id else {}
                self._answers.add(features, carried, worker.trained_model)

        worker.live.arrive(arrival, worker.model, answer)

    def _arrive(self, event: Arrival | StopIteration) -> None:
        source, worker = self._source, self._worker
        assert isinstance(source, LiveSource)
        if isinstance(event, StopIteration):
            source.ended()
        elif worker and worker.live:
            had_new_rows = worker.live.new_rows
            self._take(event, worker)
            source.handled()
            worker.unsaved = True
            if worker.live.new_rows and not had_new_rows:
                self._greet()
        else:
            source.hold(event)
        if self._settings and self._summary is None and (summary := source.summary()):
            self._summary = summary
            self._greet()

    def _work(self, work: Work) -> None:
        worker, last = self._worker, self._answer
        if worker is None or self._settings is None or work.session != self._settings.session:
            return
        if last and last.session == work.session and work.sequence <= last.sequence:
            if work.sequence == last.sequence:
                self._send(msgspec.structs.replace(last, new_rows=self._new_rows))
            return
        self._busy, latest = True, worker.latest
        reply = worker.answer(work)
        # Before the reply, since the server may accept it at once.
        if worker.unsaved and work.attempt:
            self._save()
        if self._folder and worker.latest and worker.latest is not latest:
            self._folder.folder.save_result(worker.latest)
        self._answer, self._busy = Answer(self._instance, work.session, work.sequence, self._new_rows, reply), False
        self._send(self._answer)
        if self._answers:
            self._answers.flush(worker.trained_model)

    def _save(self) -> None:
        self._saved = time.monotonic()
        if self._worker:
            self._worker.unsaved = False
            if self._folder:
                self._folder.save(self._worker.snapshot())

    def _ended(self, end: End) -> Result | None:
        if self._worker and self._worker.unsaved:
            self._save()
        if self._worker and self._answers:
            self._answers.flush(self._worker.trained_model, anyway=True)
        if end.status == "failed":
            raise RunFailed(f"The server ended the run: {end.message}")
        if self._worker is None or self._worker.latest is None:
            if end.status == "interrupted":
                raise KeyboardInterrupt
            return None
        result = replace(self._worker.latest, summary=self._worker.latest.summary | {"status": end.status})
        if self._folder:
            self._folder.folder.save_result(result)
        return result
