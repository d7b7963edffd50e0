"""What a device brings: a table, a live stream or a black box. Each tells its summary, and makes its problem."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from frugalfed.core.errors import Error, InputError, RunFailed, SettingError
from frugalfed.core.notices import log
from frugalfed.data.agreement import TableSummary
from frugalfed.data.lines import Row, rows_of
from frugalfed.data.live_rows import name_columns, summarise_rows
from frugalfed.data.reading import Reading
from frugalfed.fleet.messages import RemoteSettings, Summary
from frugalfed.fleet.problem_spec import ProblemSpec
from frugalfed.fleet.remote import RemoteLearning
from frugalfed.problems.base import Problem
from frugalfed.problems.black_box import BlackBox
from frugalfed.problems.learning import Learning
from frugalfed.problems.tune_l2 import TuneL2
from frugalfed.problems.worst_class import WorstClass

# Rows that may be read ahead of the device's own thread. Beyond them, whoever writes the stream waits.
_READ_AHEAD = 16


class Source(ABC):
    unknown_labels = 0

    @abstractmethod
    def open(self, remote: RemoteSettings, learning: RemoteLearning | None) -> None:
        """Begin with a run's remote."""

    @abstractmethod
    def summary(self) -> Summary | None:
        """None while it is not yet known."""

    @abstractmethod
    def problem(self, remote: RemoteSettings) -> Problem:
        """With this device as its only client, under the remote' agreement."""


class BoxSource(Source):
    """`given` is a black box with this device among its clients or as its only one, or just an objective."""

    def __init__(self, given: BlackBox | Callable[..., Any], name: str) -> None:
        self._given, self._name = given.only(name) if isinstance(given, BlackBox) else given, name

    def open(self, remote: RemoteSettings, learning: RemoteLearning | None) -> None:
        if not remote.boxes:
            raise InputError("The server trains a model on rows, and this device has a black box.")
        if isinstance(self._given, BlackBox):
            self._problem = self._given
        elif remote.outline and remote.outline.kind == "BlackBox":
            self._problem = remote.outline.problem([self._name], self._given).only(self._name)
        else:
            raise InputError(
                "An objective alone does not say where to start. Give the server an ff.BlackBox with x0, or give "
                "this device a whole problem."
            )

    def summary(self) -> Summary:
        return ProblemSpec.of(self._problem)

    def problem(self, remote: RemoteSettings) -> Problem:
        return self._problem


class RowSource(Source):
    """`settings` are the device's own word on how to read its rows."""

    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        Reading(**settings)
        self._name, self._settings = name, settings

    def open(self, remote: RemoteSettings, learning: RemoteLearning | None) -> None:
        if learning is None:
            raise InputError("The server solves a black box, and this device has rows.")
        self._learning, self.reading = learning, learning.reading(**self._settings)


class TableSource(RowSource):
    def __init__(self, table: Any, name: str, settings: dict[str, Any]) -> None:
        super().__init__(name, settings)
        self._given = table

    def open(self, remote: RemoteSettings, learning: RemoteLearning | None) -> None:
        from frugalfed.data.own_table import OwnTable

        super().open(remote, learning)
        self._table: OwnTable | None = OwnTable(self._given, self.reading, self._name, remote.seed)
        self._summary = self._table.summary()

    def summary(self) -> Summary:
        return self._summary

    def problem(self, remote: RemoteSettings) -> Problem:
        assert remote.agreement and remote.agreement.schema and self._table
        problem = self._learning.problem(self._table.dataset(remote.agreement.schema))
        self.unknown_labels, self._table = self._table.unknown_labels, None
        if isinstance(problem, WorstClass):
            problem.rarity = np.array(remote.agreement.rarity)
        elif isinstance(problem, TuneL2):
            problem.first_seat = remote.seat or 0
        return problem


class Arrival:
    """A row from the reader's thread, or None for a malformed line."""

    def __init__(self, row: Row | None) -> None:
        self.row = row


class LiveSource(RowSource):
    """`deliver` takes each `Arrival`, or an error, from the reader's thread to the device's."""

    def __init__(self, lines: Iterable[Any], name: str, settings: dict[str, Any]) -> None:
        if "test" in settings:
            raise SettingError("test", "does not apply to a live stream, whose arrivals are scored as they come.")
        super().__init__(name, settings)
        self._lines, self._room = lines, threading.Semaphore(_READ_AHEAD)
        self._summary: TableSummary | None = None
        # Arrivals that wait for the schema: the warm-up rows, and those read ahead.
        self._early: list[Row] = []
        self._malformed = self._owed = self._wanted = 0
        self._ended = self._frozen = False

    def start(self, deliver: Callable[[Any], None]) -> None:
        def read() -> None:
            try:
                for row in rows_of(self._lines):
                    self._room.acquire()
                    deliver(Arrival(row))
            except Exception as error:
                failure = RunFailed(f"Reading the stream failed: {type(error).__name__}: {error}")
                deliver(error if isinstance(error, Error) else failure)
            else:
                deliver(StopIteration())

        threading.Thread(target=read, name="frugalfed-stream", daemon=True).start()

    def open(self, remote: RemoteSettings, learning: RemoteLearning | None) -> None:
        super().open(remote, learning)
        if self.reading.label is None:
            raise SettingError("label", "is needed, here or on the server: name the stream's column to predict.")
        if self._learning.stream is None:
            raise SettingError("buffer", "is needed on the server for a live stream: say how many samples to keep.")
        if self._learning.objective != "plain":
            raise SettingError("objective", "must be plain on the server for a live stream.")
        self._summary, self._frozen = None, remote.frozen
        self._wanted = 1 if remote.frozen else self._learning.warm_up
        if not remote.frozen:
            log.info("Warming up on the first %s rows.", f"{self._learning.warm_up:,}")
        self._make_room()

    def handled(self) -> None:
        self._room.release()

    def hold(self, row: Row | None) -> None:
        """Keep an arrival until there is a schema to encode it with."""
        self._owed += 1
        if row is None:
            self._malformed += 1
        else:
            self._early.append(row)
        self._make_room()

    def _make_room(self, anyway: bool = False) -> None:
        warming = self._summary is None and len(self._early) < self._wanted
        if (warming or anyway) and self._owed:
            self._room.release(self._owed)
            self._owed = 0

    def ended(self) -> None:
        self._ended = True
        log.info("The stream has ended. This device stays in the run with what it holds.")

    def summary(self) -> Summary | None:
        if self._summary is None and (self._ended or len(self._early) >= self._wanted):
            if len(self._early) < min(self._wanted, 2):
                raise InputError("The stream ended before it had rows to begin with.")
            rows = self._early[: self._wanted]
            self._summary = name_columns(rows[0], self.reading) if self._frozen else summarise_rows(rows, self.reading)
        return self._summary

    def problem(self, remote: RemoteSettings) -> Learning:
        assert remote.agreement and remote.agreement.schema
        return self._learning.without_rows(remote.agreement.schema, [self._name])

    def held(self) -> Iterator[Row | None]:
        early, malformed, self._early, self._malformed = self._early, self._malformed, [], 0
        yield from early
        yield from (None for _ in range(malformed))
        self._make_room(anyway=True)
