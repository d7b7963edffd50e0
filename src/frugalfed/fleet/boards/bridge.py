"""Carry one board's frames between a serial port and the broker."""

import threading
import time
from contextlib import suppress
from typing import Any

from frugalfed.core.errors import InputError
from frugalfed.core.extras import optional
from frugalfed.core.notices import log
from frugalfed.fleet.boards import frames
from frugalfed.fleet.boards.frames import Frame, Kind, Status
from frugalfed.fleet.transport import Party, Transport

# SLIP, as in RFC 1055.
_END = b"\xc0"
_ESCAPES = ((b"\xdb", b"\xdb\xdd"), (_END, b"\xdb\xdc"))
# Seconds: to wait for a port that is still starting, between tries at one that has gone, and before a hint.
_PATIENCE = 10.0
_RETRY = 0.2
_SILENCE = 15.0


def _on_the_line(frame: bytes) -> bytes:
    for byte, escaped in _ESCAPES:
        frame = frame.replace(byte, escaped)
    return _END + frame + _END


def _off_the_line(data: bytes) -> bytes:
    for byte, escaped in reversed(_ESCAPES):
        data = data.replace(escaped, byte)
    return data


class Bridge:
    """It keeps no state of the run's, so it can be stopped and started at any time.

    Args:
        port: A serial port's name, or any URL of pyserial's.
        baud: The port's bits a second.
        name: The board's name, and its login at the broker.
        transport: Carries the frames to the server.
    """

    def __init__(self, port: str, baud: int, name: str, transport: Transport) -> None:
        self._serial = optional("serial", "mqtt", "A bridge")
        self._address = port
        self._baud = baud
        self._port: Any = None
        self._writing = threading.Lock()
        self._topic = transport.topic("from", name)
        will = (self._topic, Frame(Kind.GONE).encoded())
        self._link = transport.link(Party(name, [transport.topic("to", name)], self._heard, will=will))
        # The number of the server's frame that tells of the run's end.
        self._end: int | None = None
        self._refusal: str | None = None

    def run(self) -> int:
        """Go on until the run ends, and return the checksum of the board's model."""
        self._open(time.monotonic() + _PATIENCE)
        with self._link.opened():
            log.info("Carrying frames for the board at %s.", self._address)
            try:
                return self._carry()
            except KeyboardInterrupt:
                self._link.publish(self._topic, Frame(Kind.GONE).encoded())
                raise
            finally:
                self._port.close()

    def _open(self, give_up: float) -> None:
        while True:
            try:
                self._port = self._serial.serial_for_url(self._address, self._baud, timeout=0.1, write_timeout=5)
                return
            except (OSError, ValueError) as error:
                if isinstance(error, ValueError) or time.monotonic() > give_up:
                    raise InputError(f"Cannot open {self._address}: {error}.") from None
                time.sleep(_RETRY)

    def _heard(self, topic: str, data: bytes) -> None:
        frame = frames.decoded(data)
        if frame is None:
            return
        if frame.kind == Kind.END:
            self._end = frame.number
        # A frame that cannot be written is a lost frame, which the board gets over.
        with self._writing, suppress(OSError):
            self._port.write(_on_the_line(data))
        if frame.kind == Kind.REFUSAL:
            self._refusal = frame.body.decode(errors="replace")

    def _read(self) -> bytes:
        try:
            return self._port.read(max(self._port.in_waiting, 1))
        except OSError as error:
            log.warning("Lost %s (%s); trying until it is back.", self._address, error)
            with self._writing:
                self._port.close()
            self._open(float("inf"))
            return _END

    def _carry(self) -> int:
        unfinished = b""
        hint_at = time.monotonic() + _SILENCE
        while self._refusal is None:
            self._link.check()
            *lines, unfinished = (unfinished[-2 * frames.LARGEST :] + self._read()).split(_END)
            for data in map(_off_the_line, lines):
                if frame := frames.decoded(data):
                    hint_at = float("inf")
                    self._link.publish(self._topic, data)
                    if (frame.kind, frame.number) == (Kind.STATUS, self._end):
                        return Status(*frames.STATUS.unpack_from(frame.body)).checksum
            if time.monotonic() > hint_at:
                hint_at = float("inf")
                log.warning(
                    "No frame has come from the board. Check its wires, and that it runs at %d baud.", self._baud
                )
        raise InputError(f"The server refused the board: {self._refusal.rstrip('.')}.")
