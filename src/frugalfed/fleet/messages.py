"""What a server and its devices say to each other. docs/formats.md describes it."""

from typing import Annotated, Any

import msgspec

from frugalfed.data.schema import Schema
from frugalfed.data.summaries import TableSummary
from frugalfed.fleet.black_box_spec import ProblemSpec
from frugalfed.privacy.account import Account
from frugalfed.problems.base import ONE_AT_A_TIME, CallRules
from frugalfed.storage import wire

# The byte that every message begins with from release 0.3 on. Later protocols only add fields and kinds of message.
ENVELOPE = 3
# The latest protocol that this release speaks. A server speaks the earlier of its own and a device's.
PROTOCOL = 3
EVALUATE = "evaluate"
# Why a device has gone, if not for an error.
LOST = "lost"
STOPPED = "stopped"
REVOKED = "revoked"
# Only the server says this of a device.
REMOVED = "removed"
Summary = TableSummary | ProblemSpec
Short = Annotated[str, msgspec.Meta(max_length=64)]


class _Message(msgspec.Struct, array_like=True):
    pass


class Hello(_Message, tag=1):
    """A device's present status, which it repeats whenever the server may have missed it."""

    # A random number for each start of the process, which tells two devices of one name apart.
    instance: int
    release: Short
    # The server's start whose settings it has, or 0.
    session: int = 0
    summary: Summary | None = None
    ready: bool = False
    busy: bool = False
    # Whether rows have arrived since it last trained.
    new_rows: bool = True
    # Whether it answers rows, and so needs every evaluated model; and whether it has none yet.
    predicts: bool = False
    lacks_model: bool = False
    protocol: int = PROTOCOL
    abilities: Annotated[list[Short], msgspec.Meta(max_length=64)] = []
    # The run that it has joined before and can go on with at once, if any.
    run: Short = ""
    # Whether it goes back to sleep as soon as it is told to rest.
    leaves: bool = False


class Answer(_Message, tag=2):
    """A device's reply to the `Work` with this `sequence`."""

    instance: int
    session: int
    sequence: int
    new_rows: bool
    # A `Reply` in the wire format; empty if the request's allowance of calls ran out.
    reply: bytes

    @property
    def size(self) -> int:
        return len(self.reply)


class Gone(_Message, tag=3):
    """Sent on leaving, or by the broker for a device that has died."""

    instance: int
    # One of the words above, or an error's class and the setting that it is about. An error's text could hold data.
    why: Short


class RollCall(_Message, tag=4):
    """Asks for a `Hello`."""

    session: int
    # When this server started, so that the later of two gives way.
    since: float


class RunSpec(msgspec.Struct):
    """What is fixed before the first round: a schema, or the shared part of a black box."""

    schema: Schema | None = None
    black_box: ProblemSpec | None = msgspec.field(default=None, name="outline")
    # For `WorstClass`.
    rarity: list[float] | None = None
    # Of the weights that do not travel.
    digest: str | None = None


class RemoteSettings(_Message, tag=5):
    """The run, as a device is told of it: once on greeting, and again with `run_spec` once it is admitted."""

    instance: int
    session: int
    run: str
    seed: int
    # The settings of the method, and of the learning problem if the server takes rows.
    method: dict[str, Any] | None
    learning: dict[str, Any] | None
    aggregator: dict[str, Any]
    # Whether it takes black boxes, and their shared part if it has that already.
    boxes: bool
    black_box: ProblemSpec | None
    # Whether the encoding is fixed, so that a live device needs no warm-up.
    frozen: bool
    # Once the device is a member: its number among the clients, and what was fixed.
    number: int | None = None
    run_spec: RunSpec | None = None
    calls: CallRules = ONE_AT_A_TIME
    privacy: Account | None = None
    protocol: int = PROTOCOL
    # Whether rounds stay open for devices that sleep.
    gathers: bool = False
    # Settings, each as `Class.name`, that change nothing in this run. A device that does not know one may ignore it.
    optional: list[str] = []


class Work(_Message, tag=6):
    """A request, and which of the device's states to start from. See `Versions`."""

    instance: int
    session: int
    sequence: int
    attempt: int
    base: int
    saved: int
    generation: int
    request: bytes


class Refusal(_Message, tag=7):
    """Tells a device why it cannot take part."""

    instance: int
    reason: str


class End(_Message, tag=8):
    """Tells all devices that the run is over."""

    session: int
    status: str
    message: str
    # The rounds behind the last model.
    round: int = 0


class Rest(_Message, tag=9):
    """Tells a device that wants to sleep that there is no work for it now."""

    instance: int


Up = Hello | Answer | Gone
Down = RollCall | RemoteSettings | Work | Refusal | End | Rest
_encode = msgspec.msgpack.Encoder().encode
_UP = msgspec.msgpack.Decoder(Up)
_DOWN = msgspec.msgpack.Decoder(Down)


class OtherVersion(ValueError):
    """The message is from a release before 0.3."""


def encode(message: Up | Down) -> bytes:
    return b"F%c%b" % (ENVELOPE, _encode(message))


def _decoded(data: bytes, decoder: Any) -> Any:
    """Raises ValueError for anything but a well-formed message."""
    if len(data) < 3 or data[:1] != b"F":
        raise ValueError("it is not a frugalfed message")
    if data[1] != ENVELOPE:
        raise OtherVersion(f"it speaks protocol {data[1]}, and needs release 0.3 or later")
    return wire.unpacked(decoder, memoryview(data)[2:])


def decode_up(data: bytes) -> Up:
    return _decoded(data, _UP)


def decode_down(data: bytes) -> Down:
    return _decoded(data, _DOWN)
