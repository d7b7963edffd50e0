"""The settings for reading a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.data.dataset import DEFAULT_TEST_SHARE, check_test_share
from frugalfed.data.labels import as_labels
from frugalfed.data.missing_codes import listed_codes
from frugalfed.data.schema import Schema
from frugalfed.io.cells import Notation
from frugalfed.io.sources import Wanted

# The rules for reading a table have an edition, since a stored run keeps those that it began with. Edition 1 is that
# of releases 0.1 and 0.2. It tests on random rows in spite of a time column, takes any column that mostly rises by
# one for a row number, and ignores a frame's categorical types.
EDITION = 2
# The tasks whose label is a number.
NUMERIC_TASKS = ("regress", "count", "survival")


def _listed_names(names: Any) -> list[str]:
    """A setting that may be None, one name or several, as a list."""
    if names is None:
        return []
    if np.isscalar(names):
        return [str(names)]
    return [str(name) for name in names]


@dataclass(frozen=True, kw_only=True, eq=False)
class ReadOptions:
    """The arguments of `read_table` that a fleet's devices share with it."""

    label: Any = None
    client: Any = None
    time: str | None = None
    test: Any = DEFAULT_TEST_SHARE
    task: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    decimal: str | None = None
    dates: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    min_count: int | None = None
    text: Sequence[str] = ()
    encode: bool = True
    positive: Any = ()
    missing: Any = ()
    test_client: str | None = None
    group: str | None = None
    event: str | None = None
    split: str | None = None
    edition: int = EDITION

    def __post_init__(self) -> None:
        choices = {
            "task": ("classify", *NUMERIC_TASKS),
            "decimal": ".,",
            "dates": ("day-first", "month-first"),
            "split": ("random",),
        }
        for setting, allowed in choices.items():
            if getattr(self, setting) is not None:
                checks.one_of(setting, getattr(self, setting), allowed)
        for setting in ("drop", "keep", "categorical", "text"):
            object.__setattr__(self, setting, _listed_names(getattr(self, setting)))
        positive = [self.positive] if np.isscalar(self.positive) else self.positive
        object.__setattr__(self, "positive", as_labels(positive))
        object.__setattr__(self, "missing", listed_codes(self.missing))
        object.__setattr__(self, "task", self._implied_task())
        checks.whole("edition", self.edition, 1, EDITION)
        checks.flag("encode", self.encode)
        if self.min_count is not None:
            checks.whole("min_count", self.min_count)
        if self.test is None:
            object.__setattr__(self, "test", DEFAULT_TEST_SHARE)
        check_test_share(self.test_share)
        if self.test_client is not None:
            object.__setattr__(self, "test_client", str(self.test_client))
            if self.test_share not in (DEFAULT_TEST_SHARE, 0):
                raise SettingError("test_client", "makes one client's rows the test rows, so leave `test` out.")
            object.__setattr__(self, "test", 0.0)
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, TypeError):
            raise SettingError("encoding", f"must be like utf-8, cp1251 or gbk, not {self.encoding!r}.") from None

    def _implied_task(self) -> str | None:
        if self.event is not None:
            if self.task not in (None, "survival"):
                raise SettingError("event", f"is for the task survival, and cannot go with {self.task}.")
            return "survival"
        if self.task == "survival":
            raise SettingError("event", "is needed for survival: name the column that says if the event happened.")
        if self.positive and self.task in NUMERIC_TASKS:
            raise SettingError("positive", "names a class, and cannot go with regression.")
        return "classify" if self.positive else self.task

    @property
    def tests_on_latest(self) -> bool:
        """Whether rows that are set aside are a client's latest, and not random ones."""
        return bool(self.time) and self.split is None and self.edition > 1

    def schema(self, **found: Any) -> Schema:
        """A schema of what was `found` in the rows, and of what these settings say."""
        return Schema(
            encoded=self.encode,
            text=self.text,
            positive=self.positive,
            missing=self.missing,
            task=self.schema_task,
            event=self.event,
            **found,
        )

    @property
    def schema_task(self) -> str | None:
        """The task, if a schema must name it."""
        return self.task if self.task in ("count", "survival") else None

    @property
    def test_share(self) -> float | None:
        """The share of rows to set aside, or None if the test rows are a second table."""
        return float(self.test) if isinstance(self.test, int | float | np.number) else None

    @property
    def notation(self) -> Notation:
        return Notation(self.decimal, None if self.dates is None else self.dates == "day-first")

    @property
    def wanted(self) -> Wanted:
        roles = (self.label, self.client, self.time, self.group, self.event)
        names = [name for name in roles if isinstance(name, str)]
        return Wanted(names, self.sheet, self.encoding)
