"""One board's stand-in at the server. It speaks frames to the board, and a device's messages to the server.

Each frame from the server gets one reply, and the next waits for it. The board greets when it has heard nothing for a
while, and a greeting says all that is needed to go on. So a lost frame needs no timer here.
"""

import secrets
import struct
from collections.abc import Callable

from frugalfed.core.messages import Reply
from frugalfed.fleet.boards import frames
from frugalfed.fleet.boards.board_run import BoardRun
from frugalfed.fleet.boards.errand import BoardErrand, Position, Transfer
from frugalfed.fleet.boards.frames import Frame, Kind, Scores, Status
from frugalfed.fleet.messages import (
    LOST,
    Answer,
    Down,
    End,
    Gone,
    Hello,
    Refusal,
    RemoteSettings,
    Rest,
    Summary,
    Up,
    Work,
)
from frugalfed.storage import wire

_REPLIES = (Kind.STATUS, Kind.TAKEN, Kind.SCORES, Kind.SCALARS)


class Misfit(Exception):
    """A board was built for another model than the run's."""


class _Relayed(Answer):
    """It counts as the bytes of the frames that it stands for."""

    frame_bytes: int

    @property
    def size(self) -> int:
        return self.frame_bytes


class StandIn:
    """The caller holds the presence's lock.

    Args:
        send: Sends a frame to the board.
        tell: Gives the server a message, as if the board had sent it.
        summary: What it applies with.
        run: Gives the run, once that has begun.
    """

    def __init__(
        self,
        send: Callable[[bytes], None],
        tell: Callable[[Up], None],
        summary: Summary,
        run: Callable[[], BoardRun | None],
    ) -> None:
        self._send = send
        self._tell = tell
        self._summary = summary
        self._run = run
        self._number = 0
        # The frame that awaits its reply, and where the board is once it has taken that.
        self._awaited: tuple[int, Position] | None = None
        self._status: Status | None = None
        self._position = Position(0)
        self._transfer: Transfer | None = None
        self._scores = Scores()
        self._trained_on = 0
        self._joined = ""
        self._end: End | None = None
        # Whether it has nothing more to be told of a run that has ended.
        self.knows_the_end = False
        self._fall_asleep()

    def _fall_asleep(self) -> None:
        """Each waking is a new process to the server."""
        self._instance = secrets.randbelow(2**32 - 1) + 1
        self._settings: RemoteSettings | None = None
        self._errand: BoardErrand | None = None
        self._awaited = None
        self.is_awake = False

    def _send_frame(self, frame: Frame, then: Position | None = None) -> None:
        self._number = self._number % 255 + 1
        self._awaited = (self._number, self._position if then is None else then)
        self._send(frame._replace(number=self._number).encoded())

    def refuse(self, reason: str) -> None:
        self._send_frame(Frame(Kind.REFUSAL, 0, reason.encode()[: frames.LARGEST - 6]))
        self._fall_asleep()

    # From the board.

    def heard(self, frame: Frame, size: int) -> None:
        if frame.kind == Kind.GONE:
            self._tell(Gone(self._instance, LOST))
            self._fall_asleep()
            return
        is_reply = self._awaited is not None and frame.number == self._awaited[0] and frame.kind in _REPLIES
        # Answering a repeat would double every frame from then on.
        if not (is_reply or (frame.kind, frame.number) == (Kind.STATUS, 0)):
            return
        if self._errand:
            self._errand.bytes_up += size
        try:
            self._take(frame)
        except (struct.error, ValueError):
            return
        self._awaited = None
        if self._end:
            self.knows_the_end |= is_reply and frame.kind == Kind.STATUS
        if frame.kind == Kind.STATUS and not (is_reply or self._end):
            self._greet()
        self._go_on()

    def _take(self, frame: Frame) -> None:
        if frame.kind == Kind.STATUS:
            status = Status(*frames.STATUS.unpack_from(frame.body))
            self._scores = Scores(*frames.SCORES.unpack_from(frame.body, frames.STATUS.size))
            self._position = Position(status.version, status.checksum if status.flags & frames.IN_PIECES else 0)
            self._status = status
            self.is_awake = True
            return
        assert self._awaited is not None
        self._position = self._awaited[1]
        if self._errand and frame.kind == Kind.SCORES:
            self._scores = Scores(*frames.SCORES.unpack_from(frame.body))
            self._answer(self._errand, self._errand.scored(self._scores))
        elif self._errand and frame.kind == Kind.SCALARS:
            self._trained_on = frames.SCALARS.unpack_from(frame.body)[0]
            self._scores = self._scores._replace(arrivals=self._trained_on)
            self._answer(self._errand, self._errand.trained(frame.body))

    @property
    def _has_new_rows(self) -> bool:
        return self._scores.arrivals not in (0, self._trained_on)

    def _answer(self, errand: BoardErrand, reply: Reply) -> None:
        self._errand = None
        self._awaited = None
        work = errand.work
        data = wire.encode(reply, errand.request)
        self._tell(_Relayed(self._instance, work.session, work.sequence, self._has_new_rows, data, errand.bytes_up))

    def _greet(self) -> None:
        settings = self._settings
        status = self._status
        assert status is not None
        admitted = settings is not None and settings.run_spec is not None
        run = self._run()
        if run and (reason := run.misfit(status.signature)):
            self._tell(Gone(self._instance, LOST))
            raise Misfit(reason)
        hello = Hello(
            instance=self._instance,
            release="C",
            session=settings.session if settings else 0,
            summary=None if admitted else self._summary,
            ready=admitted,
            busy=self._errand is not None,
            new_rows=self._has_new_rows,
            predicts=True,
            run=self._joined,
            leaves=bool(status.flags & frames.SLEEPS and settings and settings.gathers),
        )
        self._tell(hello)

    def _go_on(self) -> None:
        run = self._run()
        errand = self._errand
        if self._awaited or not self.is_awake:
            return
        if self._end and not self.knows_the_end:
            self._send_frame(Frame(Kind.END))
        elif run and errand and self._status and self._status.run != run.tag():
            self._send_frame(Frame(Kind.SETUP, 0, run.setup()))
        elif errand:
            self._transfer = errand.transfer_for(self._position, self._transfer)
            self._send_frame(*errand.next_frame(self._position, self._transfer))

    # From the server.

    def told(self, message: Down) -> None:
        match message:
            case RemoteSettings() if self.is_awake:
                self._settings = message
                self._joined = message.run if message.run_spec else self._joined
                self._greet()
            case Work() if not (self._errand and self._errand.work.sequence == message.sequence):
                run = self._run()
                assert run is not None
                self._errand = BoardErrand(message, wire.decode_request(message.request), run.state(), run.directions)
                # A reply that is on its way is to earlier work.
                self._awaited = None
                self._go_on()
            case Rest():
                self._send_frame(Frame(Kind.REST))
                self._fall_asleep()
            case Refusal():
                self.refuse(message.reason)
            case End() if message.status == "failed":
                self.refuse(f"the run has failed: {message.message}")
            case End():
                self._end = message
                self._errand = None
                self._awaited = None
                self._go_on()
