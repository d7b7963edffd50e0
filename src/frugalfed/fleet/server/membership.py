"""Who belongs to a run, and what its first devices agreed on. The server's folder keeps it."""

import msgspec

from frugalfed.core.errors import InputError
from frugalfed.data.summaries import TableSummary
from frugalfed.fleet.messages import RunSpec, Summary
from frugalfed.storage.folder import MEMBERSHIP, RunFolder


class Member(msgspec.Struct):
    """A device, and the training rows that it joined with. A live stream or a black box has 0."""

    name: str
    rows: int

    @classmethod
    def of(cls, name: str, summary: Summary) -> "Member":
        return cls(name, summary.rows if isinstance(summary, TableSummary) and not summary.live else 0)


class Membership(msgspec.Struct):
    """A run's members and their agreement."""

    run: str
    run_spec: RunSpec = msgspec.field(name="agreement")
    # The initial members in the order of their names, and then later devices as they came.
    members: list[Member]
    initial_members: int = msgspec.field(name="founders")
    # What the server understood of the devices' data, and what it warns of.
    understood: list[str]
    warnings: list[str] = msgspec.field(default_factory=list, name="doubts")
    # By name, why a device is no longer a member.
    left: dict[str, str] = {}

    @classmethod
    def read(cls, folder: RunFolder) -> "Membership":
        try:
            return msgspec.msgpack.decode((folder.path / MEMBERSHIP).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(f"{folder.path / MEMBERSHIP} is missing or damaged: {error}.") from None

    def write(self, folder: RunFolder | None) -> None:
        if folder:
            folder.write(MEMBERSHIP, msgspec.msgpack.encode(self))
