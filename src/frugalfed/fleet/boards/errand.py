"""Bring a board to the server's model, a frame at a time, and have it do one piece of work there."""

import zlib
from typing import NamedTuple

import numpy as np

from frugalfed.core.messages import Reply, Request, Usage
from frugalfed.core.types import Array, State
from frugalfed.fleet.boards import frames
from frugalfed.fleet.boards.frames import Frame, Kind, Scores
from frugalfed.fleet.messages import EVALUATE, Work


class Position(NamedTuple):
    """A board's version. While the model of that version is coming in pieces, `filled` has the parameters so far."""

    version: int
    filled: int = 0


class Transfer(NamedTuple):
    """A model on its way in pieces. It is finished even if the run has moved on, or a slow board would never be."""

    version: int
    parameters: Array


class BoardErrand:
    """One `Work` for a board, with the method's `state` that it was made from."""

    def __init__(self, work: Work, request: Request, state: State, directions: int) -> None:
        self.work = work
        self.request = request
        self._state = state
        self._directions = directions
        self.bytes_up = 0

    def transfer_for(self, position: Position, begun: Transfer | None) -> Transfer | None:
        """The model to send in pieces, if the log does not lead from this position to the server's."""
        state = self._state
        if position.filled and begun and begun.version == position.version:
            return begun
        missed = state["version"] - position.version
        if not position.filled and 0 <= missed <= len(state["log"]) and missed % self._directions == 0:
            return None
        return Transfer(state["version"], state["x"])

    def next_frame(self, position: Position, transfer: Transfer | None) -> tuple[Frame, Position]:
        """The frame to send, and where the board is once it has taken it."""
        if transfer:
            place = position.filled if position.version == transfer.version else 0
            piece = transfer.parameters[place : place + frames.PIECE_PARAMETERS]
            body = frames.PIECE.pack(transfer.version, place) + piece.astype("<f4").tobytes()
            return Frame(Kind.PIECE, 0, body), Position(
                transfer.version, (place + piece.size) % transfer.parameters.size
            )
        log = self._state["log"]
        missed = log[len(log) - (self._state["version"] - position.version) :]
        sent = missed[: frames.MOST_SCALARS // self._directions * self._directions]
        kind, head = (
            (Kind.REPLAY, frames.REPLAY.pack(position.version)) if len(sent) < len(missed) else self._last(position)
        )
        return Frame(kind, 0, head + sent.astype("<f4").tobytes()), Position(position.version + len(sent))

    def _last(self, position: Position) -> tuple[Kind, bytes]:
        checksum = zlib.crc32(self._state["x"].astype("<f4").tobytes())
        if self.request.kind == EVALUATE:
            return Kind.CHECK, frames.CHECK.pack(position.version, checksum)
        work = self.request.payload
        return Kind.TRAIN, frames.TRAIN.pack(position.version, checksum, work["step"], work["steps"])

    def trained(self, body: bytes) -> Reply:
        """As on a live device, its weight is its labelled rows a round."""
        arrivals, loss, informative = frames.SCALARS.unpack_from(body)
        scalars = np.frombuffer(body, "<f4", (len(body) - frames.SCALARS.size) // 4, frames.SCALARS.size)
        if not scalars.size:
            return Reply({}, {}, 0.0, Usage())
        calls = scalars.size + scalars.size // self._directions
        payload = {"scalars": scalars, "informative": informative, "loss": loss}
        return Reply(payload, {}, arrivals / (self.request.round + 1), Usage(calls))

    def scored(self, scores: Scores) -> Reply:
        return Reply({"overall": np.array([scores.rows, scores.marks]), "arrivals": scores.arrivals}, {}, 1.0, Usage())
