"""How many devices a round waits for, and for how long."""

import math
from dataclasses import dataclass
from typing import Any

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.fleet.messages import STOPPED


@dataclass(frozen=True, kw_only=True)
class RoundRules:
    """The arguments of `serve` that say when a round begins and ends.

    Attributes:
        clients: The devices to wait for before the first round.
        deadline: The seconds that an exchange waits for replies.
        quorum: The replies that an exchange needs: a number, a share or `all`.
        round_interval: The seconds between the beginnings of rounds, in a run that goes on until it is stopped.
        gather: The replies that close a round, where devices sleep.
    """

    clients: int
    deadline: float = 60.0
    quorum: int | float | str | None = None
    round_interval: float | None = None
    gather: int | None = None

    def __post_init__(self) -> None:
        if self.gather is not None:
            checks.whole("gather", self.gather)
        checks.whole("clients", self.clients)
        checks.positive("deadline", self.deadline)
        if self.round_interval is not None:
            checks.positive("round_interval", self.round_interval)
        quorum: Any = self.quorum
        is_count_or_share = checks.is_number(quorum) and (0 < quorum < 1 or (quorum >= 1 and quorum % 1 == 0))
        if not (is_count_or_share or quorum in ("all", None)):
            raise SettingError("quorum", f"must be a number of devices, a share below 1, or 'all', not {quorum!r}.")

    def counts_as_gone(self, why: str | None) -> bool:
        """Under a full quorum a device that was stopped is waited for, so that its restart changes no bit."""
        return why is not None and not (why == STOPPED and self.quorum == "all")

    def needed(self, devices: int) -> int:
        """The quorum among so many devices."""
        if isinstance(self.quorum, str | None):
            return devices
        return min(int(self.quorum), devices) if self.quorum >= 1 else math.ceil(self.quorum * devices - 1e-9)
