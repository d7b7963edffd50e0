"""What travels between the server and a client."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import msgspec

from frugalfed.core.types import Payload

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class Request(msgspec.Struct):
    """One piece of work for a client. Treat the arrays in it as read-only.

    Args:
        run: Tells this run's messages from another's.
        round: The round, counted from 0.
        exchange: How many exchanges came before this one.
        kind: The name that the method's server half gave the work.
        payload: Named arrays and numbers from the server half.
        extras: What the runtime attaches for selectors and module buffers. Methods never read it.
        allowance: Objective calls that this client may make, or -1 for no limit.
        probe: Above 0 for work that leaves no trace, such as the automatic step's trials. Each has its own draws.
    """

    run: str
    round: int
    exchange: int
    kind: str
    payload: Payload
    extras: Payload
    allowance: int = -1
    probe: int = 0


class Usage(msgspec.Struct, array_like=True):
    """Oracle calls made for one request."""

    function_calls: _Count = 0
    failed_calls: _Count = 0
    gradient_calls: _Count = 0


class Reply(msgspec.Struct):
    """A client's answer to a request. `extras` is the runtime's, as in the request."""

    payload: Payload
    extras: Payload
    weight: float
    usage: Usage
    # Set in place of a payload when the work could not be done.
    error: BaseException | None = None


class StackedReplies(Sequence[Reply]):
    """The replies of a whole cohort. Each entry of `payload` has a row a client, and `usage` is each client's."""

    def __init__(self, payload: Payload, weights: list[float], usage: Usage) -> None:
        self.payload = payload
        self.weights = weights
        self.usage = usage
        # Weighted means of some entries. They are set only where they are the aggregator's answer, and are finite.
        self.means: Payload = {}

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, place: Any) -> Any:
        payload = {name: rows[place] if rows.ndim > 1 else rows[place].item() for name, rows in self.payload.items()}
        return Reply(payload, {}, self.weights[place], self.usage)


class Exchange(NamedTuple):
    """A reply for each client that was asked, or None where none came; and what they cost."""

    replies: Sequence[Reply | None]
    bytes_down: int
    bytes_up: int
