"""Large messages in pieces, so that a slow link shows its progress and a cut one goes on where it was.

A piece is the byte `P`, eight bytes of its message's hash, its offset and the message's length, and then its bytes.
"""

import hashlib
import struct
import time
from collections import deque
from typing import NamedTuple

_HEAD = struct.Struct("<c8sQQ")
LARGEST_PIECE = 2**15
SMALLEST_PIECE = 2**7


class _Part(NamedTuple):
    """The bytes of a message from `start` to `end`. A message that goes in pieces has its hash as `name`."""

    topic: str
    message: bytes
    name: bytes
    start: int
    end: int

    @property
    def payload(self) -> bytes:
        if self.end - self.start == len(self.message):
            return self.message
        return _HEAD.pack(b"P", self.name, self.start, len(self.message)) + self.message[self.start : self.end]


def _name(message: bytes) -> bytes:
    return hashlib.blake2b(message, digest_size=8).digest()


class Outbox:
    """Holds what the broker has not yet acknowledged, which it does in order. One thread at a time may `take`."""

    def __init__(self) -> None:
        self.waiting: deque[_Part] = deque()
        self.in_flight: deque[_Part] = deque()
        self._large: set[tuple[str, bytes]] = set()

    def __bool__(self) -> bool:
        return bool(self.waiting or self.in_flight)

    def add(self, topic: str, message: bytes) -> None:
        """A large message that is still on its way is not sent again."""
        name = b""
        if len(message) > LARGEST_PIECE:
            name = _name(message)
            if (topic, name) in self._large:
                return
            self._large.add((topic, name))
        self.waiting.append(_Part(topic, message, name, 0, len(message)))

    def take(self, size: int) -> tuple[str, bytes]:
        """The next topic and payload, which has at most `size` bytes."""
        part = self.waiting.popleft()
        length = part.end - part.start
        room = size if length == len(part.message) else size - _HEAD.size
        if length > room:
            part = part._replace(name=part.name or _name(part.message))
            cut = part.start + size - _HEAD.size
            self.waiting.appendleft(part._replace(start=cut))
            part = part._replace(end=cut)
        self.in_flight.append(part)
        return part.topic, part.payload

    def acknowledged(self) -> None:
        if (part := self.in_flight.popleft()).end == len(part.message):
            self._large.discard((part.topic, part.name))

    def refused(self) -> None:
        self.waiting.append(self.in_flight.popleft())

    def take_back(self) -> None:
        while self.in_flight:
            self.waiting.appendleft(self.in_flight.pop())


class Inbox:
    """Puts pieces together, which may come twice, overlap, or be out of order. `largest` bounds a message."""

    def __init__(self, largest: int) -> None:
        self.largest = largest
        # When a piece of an unfinished message last came.
        self.last_piece = -float("inf")
        # By topic, and then by name and length: the bytes so far, and the pieces beyond a gap by their offset.
        self._begun: dict[str, dict[tuple[bytes, int], tuple[bytearray, dict[int, bytes]]]] = {}

    def whole(self, topic: str, payload: bytes) -> bytes | None:
        """The message that this payload is or completes. A piece that cannot be right is passed on as it is."""
        if payload[:1] != b"P" or len(payload) <= _HEAD.size:
            return payload
        _, name, start, length = _HEAD.unpack_from(payload)
        data = payload[_HEAD.size :]
        if not start + len(data) <= length <= self.largest:
            return payload
        self.last_piece = time.monotonic()
        begun = self._begun.setdefault(topic, {})
        joined, ahead = begun.setdefault((name, length), (bytearray(), {}))
        ahead[start] = max(data, ahead.get(start, b""), key=len)
        for offset in sorted(ahead) if start <= len(joined) else ():
            if offset <= len(joined):
                joined += ahead.pop(offset)[len(joined) - offset :]
        if len(joined) == length:
            del begun[name, length]
            self.last_piece = -float("inf")
            return bytes(joined)
        if len(begun) > 2 or len(ahead) * len(data) > 2 * length:
            del begun[next(iter(begun))]
        return None
