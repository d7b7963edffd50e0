"""What is known of some test rows, apart from their outputs and labels."""

from typing import NamedTuple

from frugalfed.core.types import Array
from frugalfed.data.dataset import Dataset, entries_of


class Context(NamedTuple):
    """Each field has an entry for each row, or is None.

    Attributes:
        sites: The row's site.
        groups: Its group, such as its patient.
        previous: The label that came before it in time.
    """

    sites: Array | None = None
    groups: Array | None = None
    previous: Array | None = None

    @classmethod
    def of_tests(cls, data: Dataset) -> "Context":
        return cls(data.test_clients, data.test_groups, data.test_previous)

    def of_rows(self, rows: Array) -> "Context":
        return Context(*(entries_of(values, rows) for values in self))


NO_CONTEXT = Context()
