"""A run's records: one for each evaluation."""

from frugalfed.core.types import Metrics
from frugalfed.storage.folder import RunFolder

# Past so many records, a run with no end keeps only every second one of the older half.
MOST_RECORDS = 2000


class History:
    """The records so far, which are also kept in the run's folder if it has one."""

    def __init__(self, folder: RunFolder | None) -> None:
        self._folder = folder
        self.records: list[Metrics] = []

    @property
    def latest(self) -> Metrics:
        return self.records[-1] if self.records else {}

    def add(self, record: Metrics) -> None:
        self.records.append(record)
        if self._folder:
            self._folder.append_history(record)

    @property
    def too_long(self) -> bool:
        return len(self.records) > MOST_RECORDS

    def thin_out(self) -> None:
        half = MOST_RECORDS // 2
        self.records[:half] = self.records[:half:2]
        if self._folder:
            self._folder.replace_history(self.records)

    def ending_with(self, record: Metrics) -> list[Metrics]:
        """A copy with one more record, which is merged into the last if that is of the same round."""
        if self.latest.get("round") == record["round"]:
            return [*self.records[:-1], self.latest | record]
        return [*self.records, record]
