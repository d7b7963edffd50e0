"""The server's door for boards. Behind it, a board is a device like any other."""

import time
from collections.abc import Callable
from functools import partial

from frugalfed.core.types import State
from frugalfed.data.schema import Schema
from frugalfed.fleet.boards import frames
from frugalfed.fleet.boards.board_run import BoardRun, summary_of_a_board
from frugalfed.fleet.boards.frames import Frame, Kind
from frugalfed.fleet.boards.stand_in import Misfit, StandIn
from frugalfed.fleet.messages import Down, Hello, decode_up
from frugalfed.fleet.server.presence import Presence
from frugalfed.runtime.parts import Parts

# Seconds that a run which has ended waits for its boards to say that they know.
_LAST_WORDS = 3.0


def _is_a_greeting(data: bytes) -> bool:
    try:
        return isinstance(decode_up(data), Hello)
    except ValueError:
        return False


class Gateway:
    """Gives each board a stand-in, or tells it why it cannot join.

    Args:
        presence: Hands it the boards' frames, and the server's messages to them.
        schema: The encoding that boards have built in, if the run can have one.
        lack: What the run needs that the C core lacks, if anything.
    """

    def __init__(self, presence: Presence, schema: Schema | None, lack: str | None) -> None:
        self._presence = presence
        self._schema = schema
        self._lack = lack
        self._stand_ins: dict[str, StandIn] = {}
        self.run: BoardRun | None = None

    def begin(self, parts: Parts, state: Callable[[], State]) -> None:
        """The run has its parts. `state` gives the method's present state."""
        if not self._lack:
            self.run = BoardRun(parts, state)
            self._schema = self.run.schema

    def heard(self, name: str, data: bytes) -> bool:
        """Whether this came from a board."""
        if not frames.is_from_a_board(data):
            # A Python device may have taken a board's name.
            if name in self._stand_ins and _is_a_greeting(data):
                del self._stand_ins[name]
            return False
        frame = frames.decoded(data)
        if frame is None:
            return True
        if self._lack or self._schema is None:
            if frame.kind == Kind.STATUS:
                self._refuse(name, self._lack or "a board needs a server with `start_from` the run that was exported")
            return True
        if name not in self._stand_ins:
            send = partial(self._presence.line.publish, name)
            tell = partial(self._presence.take, name)
            self._stand_ins[name] = StandIn(send, tell, summary_of_a_board(self._schema), lambda: self.run)
        self._guarded(name, partial(self._stand_ins[name].heard, frame, len(data)))
        return True

    def passes_on(self, name: str | None, message: Down) -> bool:
        """Whether this was for a board alone."""
        for board in list(self._stand_ins) if name is None else self._stand_ins.keys() & {name}:
            self._guarded(board, partial(self._stand_ins[board].told, message))
        return name in self._stand_ins

    def _guarded(self, name: str, step: Callable[[], None]) -> None:
        try:
            step()
        except Misfit as misfit:
            self._stand_ins[name].refuse(str(misfit))
            self._presence.complain(name, f"was refused: {misfit}")

    def _refuse(self, name: str, reason: str) -> None:
        self._presence.line.publish(name, Frame(Kind.REFUSAL, 1, reason.encode()[: frames.LARGEST - 6]).encoded())
        self._presence.complain(name, f"was refused: {reason}")

    def see_off(self) -> None:
        """The frame that tells of the end may be lost, like any other."""
        give_up = time.monotonic() + _LAST_WORDS
        with self._presence.changed:
            while time.monotonic() < give_up:
                if all(board.knows_the_end or not board.is_awake for board in self._stand_ins.values()):
                    return
                self._presence.wait(1)
