"""The wire format, by which bytes are counted.

A message is a four-byte length, a MessagePack header of that length, and the arrays' raw bytes.
In the header a number stands as itself, and an array as [dtype, shape, its place among the arrays].
An array that is in a message twice is sent once.
"""

import math
from typing import Any

import msgspec
import numpy as np

from frugalfed.core.messages import Reply, Request, Usage
from frugalfed.core.types import Array, Payload

VERSION = 1
_pack = msgspec.msgpack.Encoder().encode


def _described(payload: Payload, arrays: dict[int, tuple[int, Array]]) -> dict[str, Any]:
    fields = {}
    for name, value in payload.items():
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
            fields[name] = (value.dtype.str, value.shape, arrays.setdefault(id(value), (len(arrays), value))[0])
        elif isinstance(value, np.generic):
            fields[name] = value.item()
        elif isinstance(value, float | int):
            fields[name] = value  # type: ignore[assignment]
        else:
            raise TypeError(
                f"a message holds only numeric arrays and numbers, but {name!r} is a {type(value).__name__}"
            )
    return fields


def _parts(message: Request | Reply, answering: Request | None) -> tuple[bytes, list[Array]]:
    arrays: dict[int, tuple[int, Array]] = {}
    body = (_described(message.payload, arrays), _described(message.extras, arrays) if message.extras else {})
    if isinstance(message, Request):
        head: tuple[Any, ...] = (
            message.run,
            message.round,
            message.exchange,
            message.kind,
            message.allowance,
            message.probe,
        )
    else:
        assert answering is not None
        head = (answering.run, answering.round, answering.exchange, message.weight, message.usage)
    return _pack((VERSION, head, body)), [array for _, array in arrays.values()]


def size(message: Request | Reply, answering: Request | None = None) -> int:
    """The length of `encode(message)`, without copying the arrays."""
    header, arrays = _parts(message, answering)
    total = 4 + len(header)
    for array in arrays:
        total += array.nbytes
    return total


def encode(message: Request | Reply, answering: Request | None = None) -> bytes:
    header, arrays = _parts(message, answering)
    return b"".join([len(header).to_bytes(4, "little"), header, *(array.tobytes() for array in arrays)])


def decode(data: bytes) -> Request | Reply:
    offset = 4 + int.from_bytes(data[:4], "little")
    version, head, body = msgspec.msgpack.decode(data[4:offset])
    if version != VERSION:
        raise ValueError(f"the message is in wire format {version}, and this is {VERSION}")
    arrays: list[Array] = []
    for fields in body:
        for name, value in fields.items():
            if isinstance(value, list):
                dtype, shape, place = value
                if place == len(arrays):
                    arrays.append(np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape).copy())
                    offset += arrays[-1].nbytes
                fields[name] = arrays[place]
    payload, extras = body
    if isinstance(head[3], str):
        return Request(head[0], head[1], head[2], head[3], payload, extras, head[4], head[5])
    return Reply(payload, extras, head[3], Usage(*head[4]))
