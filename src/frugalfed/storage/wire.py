"""The wire format of requests and replies, by which bytes are counted.

A message is a four-byte length, a MessagePack header of that length, and the arrays' raw bytes.
In the header a number stands as itself, and an array as [dtype, shape, its place among the arrays].
An array that is in a message twice is sent once.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args

import msgspec
import numpy as np

from frugalfed.core.messages import Reply, Request, StackedReplies, Usage
from frugalfed.core.types import Array, Payload

VERSION = 1
_pack = msgspec.msgpack.Encoder().encode
_Dtype = Literal["<f8", "<f4", "<i8", "<i4", "<i2", "|i1", "<u8", "<u4", "<u2", "|u1", "|b1", "<f2"]
_DTYPES = {np.dtype(name): name for name in get_args(_Dtype)}
_Size = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
_Field = bool | int | float | tuple[_Dtype, tuple[_Size, ...], _Size]
_Weight = Annotated[float, msgspec.Meta(ge=0, le=1e100)]


def _described(payload: Payload, arrays: dict[int, tuple[int, Array]]) -> dict[str, Any]:
    fields = payload.copy()
    for name, value in payload.items():
        if type(value) in (float, int):
            continue
        if isinstance(value, np.ndarray) and (dtype := _DTYPES.get(value.dtype)):
            fields[name] = dtype, value.shape, arrays.setdefault(id(value), (len(arrays), value))[0]
        elif isinstance(value, np.generic):
            fields[name] = value.item()
        elif not isinstance(value, float | int):
            raise TypeError(
                f"a message holds only numeric arrays and numbers, but {name!r} is a {type(value).__name__}"
            )
    return fields


def _parts(message: Request | Reply, answering: Request | None) -> tuple[bytes, list[Array]]:
    arrays: dict[int, tuple[int, Array]] = {}
    body = (_described(message.payload, arrays), _described(message.extras, arrays) if message.extras else {})
    head: tuple[Any, ...]
    if isinstance(message, Request):
        head = (message.run, message.round, message.exchange, message.kind, message.allowance, message.probe)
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


def total_size(replies: Sequence[Reply | None], answering: Request) -> int:
    if isinstance(replies, StackedReplies):
        # They differ in size only by how long their whole numbers are.
        entries = [rows.tolist() for rows in replies.payload.values() if rows.dtype.kind != "f"]
        longer = sum([len(_pack(counts)) - len(_pack(counts[:1] * len(counts))) for counts in entries])
        return len(replies) * size(replies[0], answering) + longer
    return sum([size(reply, answering) for reply in replies if reply is not None])


def encode(message: Request | Reply, answering: Request | None = None) -> bytes:
    header, arrays = _parts(message, answering)
    return b"".join([len(header).to_bytes(4, "little"), header, *(array.tobytes() for array in arrays)])


_Body = tuple[dict[str, _Field], dict[str, _Field]]
_REQUEST = msgspec.msgpack.Decoder(tuple[Literal[1], tuple[str, int, int, str, int, int], _Body])
_REPLY = msgspec.msgpack.Decoder(tuple[Literal[1], tuple[str, int, int, _Weight, Usage], _Body])


def unpacked(decoder: Any, data: bytes | memoryview) -> Any:
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it cannot be decoded: {error}") from None


def _decoded(data: bytes, decoder: Any) -> tuple[Any, Payload, Payload]:
    """Raises ValueError for anything but a whole, well-formed message."""
    offset = 4 + int.from_bytes(data[:4], "little")
    _, head, body = unpacked(decoder, data[4:offset])
    arrays: list[Array] = []
    for fields in body:
        for name, value in fields.items():
            if isinstance(value, tuple):
                dtype, shape, place = value
                if place == len(arrays) and math.prod(shape) * int(dtype[2]) <= len(data) - offset:
                    arrays.append(np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape).copy())
                    offset += arrays[-1].nbytes
                if place >= len(arrays):
                    raise ValueError(f"it ends before its array {name!r}")
                fields[name] = arrays[place]
    if offset != len(data):
        raise ValueError("its length is not that of its arrays")
    return head, body[0], body[1]


def decode_request(data: bytes) -> Request:
    (run, round, exchange, kind, allowance, probe), payload, extras = _decoded(data, _REQUEST)
    return Request(run, round, exchange, kind, payload, extras, allowance, probe)


def decode_reply(data: bytes, answering: Request) -> Reply:
    (*head, weight, usage), payload, extras = _decoded(data, _REPLY)
    if head != [answering.run, answering.round, answering.exchange]:
        raise ValueError("it answers another request")
    return Reply(payload, extras, weight, usage)
