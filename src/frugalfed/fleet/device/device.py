"""One device's life: greet the server, accept its run, tell a summary, and answer requests until the run ends."""

import queue
import secrets
import time
from collections import deque
from typing import Any

import msgspec

from frugalfed.core.errors import InputError, RunFailed, SettingError
from frugalfed.core.notices import log, warn
from frugalfed.core.release import RELEASE
from frugalfed.fleet import messages
from frugalfed.fleet.abilities import installed_abilities
from frugalfed.fleet.device.ending import RESTING, last_solution
from frugalfed.fleet.device.folder import DeviceFolder
from frugalfed.fleet.device.joining import Builder, Joining, plan_of
from frugalfed.fleet.device.site_rules import SiteRules
from frugalfed.fleet.device.sources import Source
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
    Rest,
    RollCall,
    Summary,
    Up,
    Work,
)
from frugalfed.fleet.transport import Party, Transport
from frugalfed.storage.outcome import Solution

# Seconds between greetings that get no answer, at first and at most.
_FIRST_GREETING = 1.0
_LAST_GREETING = 30.0
# Seconds between checkpoints of a state that changes between rounds.
_SAVE_EVERY = 5.0
# Seconds that a device which wants to sleep waits for a silent server.
_WAKING = 30.0


class Device:
    """A device's end of the conversation with its server.

    Args:
        source: Its rows or its black box.
        rules: What its owner allows.
        transport: Carries the messages.
        builder: Makes the run's parts.
        folder: Keeps its model and its state, if they are to outlast the process.
        once: Whether it leaves as soon as there is no work for it.
    """

    def __init__(
        self,
        source: Source,
        rules: SiteRules,
        transport: Transport,
        builder: Builder,
        folder: DeviceFolder | None,
        once: bool = False,
    ) -> None:
        self._source = source
        self._name = rules.name
        self._joining = Joining(source, rules, builder, folder)
        self._folder = folder
        self._once = once
        self._abilities = installed_abilities()
        self._instance = secrets.randbelow(2**32 - 1) + 1
        # Messages from the server and events from the source, for the device's own thread.
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._put_off: deque[Any] = deque()
        # How far it has come in joining the run.
        self._settings: RemoteSettings | None = None
        self._summary: Summary | None = None
        self._admitted = False
        self._worker: Worker | None = None
        self._last_answer: Answer | None = None
        self._busy = False
        self._idle = False
        # When it last did each of these.
        self._heard_at = time.monotonic()
        self._greeted = 0.0
        self._saved = 0.0
        self._ticked = 0.0
        self._greet_after = _FIRST_GREETING
        self._topic = transport.topic("from", self._name)
        topics = [transport.topic("to", self._name), transport.topic("all")]
        will = (self._topic, messages.encode(Gone(self._instance, LOST)))
        self._link = transport.link(Party(self._name, topics, self._heard, self._greet, will, source.may_block))

    def run(self) -> Solution | None:
        """Work until the run ends or the user interrupts. Returns the last model that came."""
        with self._source.sending_events_to(self._inbox.put), self._link.opened(), self._joining.numerics:
            log.info("Device %r is waiting for its server.", self._name)
            try:
                end = self._serve()
            except KeyboardInterrupt:
                self._send(Gone(self._instance, STOPPED))
                end = End(0, "interrupted", "")
            except Exception as error:
                about = f" in {error.setting}" if isinstance(error, SettingError) else ""
                self._send(Gone(self._instance, (type(error.__cause__ or error).__name__ + about)[:64]))
                raise
            self._leave(end)
            return last_solution(end, self._worker, self._folder)

    def _send(self, message: Up) -> None:
        data = messages.encode(message)
        self._link.publish(self._topic, data)
        if self._folder:
            self._folder.sent.add(self._kind_of(message), len(data))

    def _kind_of(self, message: Up) -> str:
        if isinstance(message, Answer):
            return f"reply to {self._worker.asked if self._worker else 'a request'}"
        if isinstance(message, Gone):
            return "goodbye"
        return "summary" if message.summary else "status"

    def _greet(self, *, with_summary: bool = False) -> None:
        self._greeted = time.monotonic()
        # This may run on the transport's thread, while the device's own changes these.
        admitted = self._admitted
        worker = self._worker
        hello = Hello(
            instance=self._instance,
            release=RELEASE,
            session=self._settings.session if self._settings else 0,
            summary=None if admitted and not with_summary else self._summary,
            ready=admitted,
            busy=self._busy or self._link.receiving,
            new_rows=self._source.new_rows,
            predicts=self._source.predicts,
            lacks_model=self._source.predicts and worker is not None and not worker.has_trained_model,
            abilities=self._abilities,
            run=self._joining.known_run,
            leaves=self._once,
        )
        self._send(hello)

    def _heard(self, topic: str, data: bytes) -> None:
        """Runs on the transport's thread, which answers a roll call even while the device's own is at work."""
        try:
            message = messages.decode_down(data)
        except messages.OtherVersion as error:
            raise InputError(f"The server is too old: {error}.") from None
        except ValueError as error:
            log.warning("A message from the server was dropped: %s.", str(error)[:200])
            return
        self._heard_at = time.monotonic()
        if isinstance(message, RollCall):
            self._greet()
        elif isinstance(message, End) or message.instance == self._instance:
            self._inbox.put(message)

    def _serve(self) -> End:
        while True:
            self._link.check()
            if time.monotonic() > self._ticked + 0.5:
                self._tick()
            try:
                self._idle = True
                event = self._put_off.popleft() if self._put_off else self._inbox.get(timeout=1)
            except queue.Empty:
                event = None
            self._idle = False
            match event:
                case None:
                    pass
                case Work():
                    self._work(event)
                case RemoteSettings():
                    self._accept(event)
                case Refusal():
                    raise InputError(f"The server refused device {self._name!r}: {event.reason.rstrip('.')}.")
                case End():
                    if self._settings and event.session == self._settings.session:
                        return event
                case Rest():
                    return self._rest()
                case Exception():
                    raise event
                case _:
                    self._take(event)
            if self._once and self._settings and self._summary is None and not self._source.has_more:
                log.info("There are too few rows for the warm-up so far.")
                self._send(Gone(self._instance, STOPPED))
                return self._rest()

    def _rest(self) -> End:
        if self._worker is None and self._source.has_state and not self._source.can_read_again:
            warn(
                "The run has not begun, so this waking's rows were not learned or predicted. `follow` would keep them."
            )
        return End(0, RESTING, "")

    def _tick(self) -> None:
        """Do what is due now and then."""
        now = time.monotonic()
        self._ticked = now
        self._source.tick()
        unanswered = self._settings is None or (self._summary is not None and not self._admitted)
        if unanswered and now > self._greeted + self._greet_after and self._link.idle:
            if self._settings is None and self._greet_after < 10 <= 1.5 * self._greet_after:
                log.warning("No server has answered. If one is running, check its fleet, and the broker's access list.")
            self._greet_after = min(1.5 * self._greet_after, _LAST_GREETING)
            self._greet()
        if self._once and now > self._heard_at + _WAKING and not self._put_off:
            self._save()
            raise RunFailed(f"No server has answered within {_WAKING:g} s. Its run may have ended.")
        if now > self._saved + _SAVE_EVERY:
            self._save()

    def _accept(self, settings: RemoteSettings) -> None:
        known = self._settings
        was_admitted = self._admitted
        if known is None or known.run != settings.run:
            self._apply(settings)
        elif plan_of(settings) != plan_of(known):
            raise InputError("The server has changed the run's privacy or its plan since this device accepted them.")
        if self._summary is None:
            # An earlier waking has applied for it, and this one is still warming up.
            settings = msgspec.structs.replace(settings, run_spec=None)
        welcomed_back = settings.gathers and settings.run_spec is not None and settings.run == self._joining.known_run
        if settings.run_spec and self._worker is None:
            self._worker = self._joining.worker(settings)
            self._read_what_has_come()
        self._settings = settings
        self._admitted = settings.run_spec is not None
        if welcomed_back and (known is None or was_admitted):
            # The server needs no answer, unless it has to learn of other rows.
            if known is None and self._folder and self._folder.has_changed:
                self._greet(with_summary=True)
        # Answering settings that say nothing new would set the two sides talking without end.
        elif known is None or known.session != settings.session or was_admitted != self._admitted:
            self._greet()

    def _read_what_has_come(self) -> None:
        """A device that will soon leave takes in all its rows before it works."""
        while self._once and self._source.has_more:
            event = self._inbox.get()
            if isinstance(event, Exception):
                raise event
            if isinstance(event, Work | RemoteSettings | Refusal | End | Rest):
                self._put_off.append(event)
            else:
                self._source.take(event)
            assert self._worker is not None
            self._worker.unsaved = True
        self._heard_at = time.monotonic()

    def _apply(self, settings: RemoteSettings) -> None:
        """Leave any earlier run, and prepare the summary that applies to join this one."""
        if self._settings:
            log.info("The server has begun a new run.")
        if self._once and not settings.gathers:
            raise SettingError("once", "needs a server with `gather`, whose rounds stay open for devices that sleep.")
        if self._once and self._joining.would_drop_a_stream(settings.run):
            raise SettingError("follow", "is needed: this device's folder holds the state of a live stream.")
        self._worker = None
        self._summary = None
        self._admitted = False
        self._joining.apply(settings)
        self._summary = self._source.summary()
        self._greet_after = 5 * _FIRST_GREETING

    def _take(self, event: Any) -> None:
        """Hand the source one of its own events, and tell the server if that changes anything for it."""
        had_new_rows = self._source.new_rows
        self._source.take(event)
        if self._worker:
            self._worker.unsaved = True
        if self._source.new_rows and not had_new_rows:
            self._greet()
        if self._settings and self._summary is None:
            self._summary = self._source.summary()
            if self._summary:
                self._greet()

    def _work(self, work: Work) -> None:
        worker = self._worker
        if worker is None or self._settings is None or work.session != self._settings.session:
            return
        last = self._last_answer
        if last and last.session == work.session and work.sequence <= last.sequence:
            if work.sequence == last.sequence:
                self._send(msgspec.structs.replace(last, new_rows=self._source.new_rows))
            return
        self._busy = True
        earlier_solution = worker.latest
        reply = worker.answer(work)
        # Saved before the reply leaves, since the server may accept it at once.
        worker.unsaved |= worker.must_save
        if work.attempt or worker.must_save:
            worker.must_save = False
            self._save()
        if self._folder and worker.latest and worker.latest is not earlier_solution:
            self._folder.save_solution(worker.latest, worker.shareable_summary(worker.latest))
        self._last_answer = Answer(self._instance, work.session, work.sequence, self._source.new_rows, reply)
        self._busy = False
        self._heard_at = time.monotonic()
        self._send(self._last_answer)
        self._source.flush()

    def _save(self) -> None:
        if self._folder and self._worker and self._worker.unsaved:
            self._saved = time.monotonic()
            self._worker.unsaved = False
            self._folder.save(self._worker.snapshot())

    def _leave(self, end: End) -> None:
        # An interrupt may have landed between reading a row and learning it. The last save has no such gap.
        if end.status == "interrupted" and not self._idle and self._source.can_read_again:
            return
        # Rows that wait for a model get their predictions when a device with a folder comes back.
        self._source.flush(anyway=not (self._folder and end.status in (RESTING, "interrupted")))
        if self._worker:
            self._worker.unsaved |= self._source.has_state
        self._save()
