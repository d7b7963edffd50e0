"""What travels between the server and a client."""

from typing import Annotated

import msgspec

from frugalfed.core.types import Payload

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class Request(msgspec.Struct):
    """One piece of work for a client. Treat the arrays in it as read-only."""

    run: str
    round: int
    exchange: int
    kind: str
    payload: Payload
    # What the runtime attaches for selectors and module buffers; methods never read it.
    extras: Payload
    # Objective calls that this client may make, or -1 for no limit.
    allowance: int = -1
    # Above 0 for work that leaves no trace, such as the automatic step's trials. Each has its own draws.
    probe: int = 0


class Usage(msgspec.Struct, array_like=True):
    """Oracle calls made for one request."""

    function_calls: _Count = 0
    failed_calls: _Count = 0
    gradient_calls: _Count = 0


class Reply(msgspec.Struct):
    payload: Payload
    extras: Payload
    weight: float
    usage: Usage
    # Set in place of a payload when the work could not be done.
    error: BaseException | None = None
