"""What the server knows of each device, and of the exchange in progress."""

from dataclasses import dataclass, field

from frugalfed.fleet.messages import PROTOCOL, Work


@dataclass
class DeviceStatus:
    """What the server knows of the device that has one name."""

    name: str
    # The process that has this name now.
    instance: int | None = None
    # Its number among the clients, once its summary has been found fit.
    number: int | None = None
    # Ready for work, and not behind with any.
    present: bool = False
    new_rows: bool = True
    # Another process that claims the name, and since when.
    rival: tuple[int, float] | None = None
    # The last work that it was sent and has not answered, and when it last greeted.
    work: Work | None = None
    greeted: float = 0.0
    busy: bool = False
    # Greetings in a row that show that it has not had the settings.
    unheard: int = 0
    # From its greeting.
    protocol: int = PROTOCOL
    can_probe: bool = True
    leaves: bool = False


@dataclass
class Pending:
    """The exchange in progress. A reply that cannot be used is None."""

    sequence: int = 0
    largest: int = 0
    waiting: set[str] = field(default_factory=set)
    replies: dict[str, bytes | None] = field(default_factory=dict)
    # The bytes that each reply took on its way.
    sizes: dict[str, int] = field(default_factory=dict)
