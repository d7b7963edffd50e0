"""The frames of a board and its server. docs/frames.md defines them, and `firmware/frugalfed.c` has the other side."""

import struct
import zlib
from enum import IntEnum
from typing import NamedTuple

LARGEST = 242
MOST_SCALARS = 54
MOST_DIRECTIONS = 16
PIECE_PARAMETERS = 57
# The flags of a status.
SLEEPS = 1
IN_PIECES = 2


class Kind(IntEnum):
    """A frame's first byte. No message of a Python device's begins with one of these."""

    # From a board.
    STATUS = 0xA1
    TAKEN = 0xA2
    SCORES = 0xA3
    SCALARS = 0xA4
    GONE = 0xA5
    # From the server.
    SETUP = 0xB1
    REPLAY = 0xB2
    CHECK = 0xB3
    TRAIN = 0xB4
    PIECE = 0xB5
    REST = 0xB6
    END = 0xB7
    REFUSAL = 0xB8


class Frame(NamedTuple):
    """A reply has the `number` of the frame that it answers. A greeting has 0."""

    kind: int
    number: int = 0
    body: bytes = b""

    def encoded(self) -> bytes:
        data = bytes([self.kind, self.number]) + self.body
        return data + zlib.crc32(data).to_bytes(4, "little")


def is_from_a_board(data: bytes) -> bool:
    return bool(data) and data[0] >> 4 == Kind.STATUS >> 4


def decoded(data: bytes) -> Frame | None:
    """None if it is garbled."""
    if not 6 <= len(data) <= LARGEST or zlib.crc32(data[:-4]) != int.from_bytes(data[-4:], "little"):
        return None
    return Frame(data[0], data[1], data[2:-4])


class Scores(NamedTuple):
    """A board's labelled rows so far, and the rows and marks of its last whole block."""

    arrivals: int = 0
    rows: int = 0
    marks: float = 0.0


class Status(NamedTuple):
    """Where a board stands. While its model is in pieces, `checksum` is how many parameters have come."""

    protocol: int
    flags: int
    signature: int
    run: int
    version: int
    checksum: int


# The bodies' fields, before any scalars or parameters.
STATUS = struct.Struct("<BBIIII")
SCORES = struct.Struct("<IBf")
SCALARS = struct.Struct("<IfB")
SETUP = struct.Struct("<QIfffff")
REPLAY = struct.Struct("<I")
CHECK = struct.Struct("<II")
TRAIN = struct.Struct("<IIfB")
PIECE = struct.Struct("<II")
