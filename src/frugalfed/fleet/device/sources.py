"""What a device brings: a table, a live stream or a black box. Each tells its summary, and makes its problem."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from frugalfed.aggregation.accounting import SCALING
from frugalfed.core.errors import Error, InputError, RunFailed, SettingError
from frugalfed.core.notices import log, warn
from frugalfed.data.dataset import DataSpec
from frugalfed.data.encoder import Encoder, notation_of
from frugalfed.data.labelled import LabelledTable
from frugalfed.data.live import RowEncoder, name_columns, warm_up
from frugalfed.data.schema import Schema
from frugalfed.data.summaries import TableSummary
from frugalfed.fleet.device.rules import SiteRules
from frugalfed.fleet.device.spending import Spending
from frugalfed.fleet.messages import RemoteSettings, Summary
from frugalfed.fleet.private_summaries import private_summary
from frugalfed.fleet.problem_spec import ProblemSpec
from frugalfed.fleet.remote import RemoteLearning
from frugalfed.io.lines import LineReader
from frugalfed.io.sources import read_source
from frugalfed.io.table import Table
from frugalfed.problems.base import Problem
from frugalfed.problems.black_box import BlackBox
from frugalfed.problems.learning import Learning
from frugalfed.problems.tune_l2 import TuneL2
from frugalfed.problems.worst_class import WorstClass

# Rows that may be read ahead of the device's own thread. Beyond them, whoever writes the stream waits.
_READ_AHEAD = 16


class Source(ABC):
    unknown_labels, min_count = 0, 1
    spending: Spending

    @abstractmethod
    def open(self, settings: RemoteSettings, learning: RemoteLearning | None) -> None:
        """Begin with a run's settings."""

    @abstractmethod
    def summary(self) -> Summary | None:
        """None while it is not yet known."""

    @abstractmethod
    def problem(self, settings: RemoteSettings) -> Problem:
        """With this device as its only client, under the settings' run_spec."""


class BoxSource(Source):
    """`given` is a black box with this device among its clients or as its only one, or just an objective."""

    def __init__(self, given: BlackBox | Callable[..., Any], name: str) -> None:
        self._given, self._name = given.only(name) if isinstance(given, BlackBox) else given, name

    def open(self, settings: RemoteSettings, learning: RemoteLearning | None) -> None:
        if not settings.boxes:
            raise InputError("The server trains a model on rows, and this device has a black box.")
        if isinstance(self._given, BlackBox):
            self._problem = self._given
        elif settings.black_box and settings.black_box.kind == "BlackBox":
            self._problem = settings.black_box.problem([self._name], self._given).only(self._name)
        else:
            raise InputError(
                "An objective alone does not say where to start. Give the server an ff.BlackBox with x0, or give "
                "this device a whole problem."
            )

    def summary(self) -> Summary:
        return ProblemSpec.of(self._problem)

    def problem(self, settings: RemoteSettings) -> Problem:
        return self._problem


class RowSource(Source):
    """`given` is a table or a stream."""

    _summary: TableSummary | None = None

    def __init__(self, given: Any, rules: SiteRules) -> None:
        self._given, self._rules = given, rules

    def open(self, settings: RemoteSettings, learning: RemoteLearning | None) -> None:
        if learning is None:
            raise InputError("The server solves a black box, and this device has rows.")
        self._learning, self.options = learning, learning.read_options(**self._rules.reading)
        self._account = settings.privacy
        self.min_count = self.options.min_count or 1

    def _told(self, table: LabelledTable, exact: TableSummary) -> TableSummary:
        if self._account is None:
            return exact
        told = private_summary(table, exact, self._account, self.spending.secret, bool(self._learning.labels))
        self.spending.charge(SCALING, 1, msgspec.msgpack.encode(told))
        return told

    def _schema(self, settings: RemoteSettings) -> Schema:
        """The run's, but with how this device's own rows are written."""
        assert settings.run_spec and settings.run_spec.schema and self._summary
        self._rules.check_schema(settings.run_spec.schema)
        own = self._summary.notation._asdict() | {
            "array_width": self._summary.array_width,
            "missing": self.options.missing,
        }
        return msgspec.structs.replace(settings.run_spec.schema, **own)


class TableSource(RowSource):
    def open(self, settings: RemoteSettings, learning: RemoteLearning | None) -> None:
        super().open(settings, learning)
        table = read_source(self._given, self.options.wanted)
        self._table: LabelledTable | None = LabelledTable(table, self.options, self._rules.site, settings.seed)
        self._summary = self._told(self._table, next(self._table.summaries()))

    def summary(self) -> Summary | None:
        return self._summary

    def problem(self, settings: RemoteSettings) -> Problem:
        assert settings.run_spec and self._table
        schema = self._schema(settings)
        data = self._table.dataset(schema, Encoder(schema).unseen_categories(self._table.cells))
        log.info("%s", data.describe())
        problem, self.unknown_labels, self._table = self._learning.problem(data), self._table.unknown_labels, None
        for doubt in problem.doubts():
            warn(doubt)
        if isinstance(problem, WorstClass):
            problem.rarity = np.array(settings.run_spec.rarity)
        elif isinstance(problem, TuneL2):
            problem.first_client = settings.number or 0
        return problem


class Arrival(NamedTuple):
    """A row from the reader's thread, or None for a malformed line."""

    row: Table | None


class LiveSource(RowSource):
    """`deliver` takes each `Arrival`, or an error, from the reader's thread to the device's."""

    deliver: Callable[[Any], None]

    def __init__(self, given: Iterable[Any], rules: SiteRules) -> None:
        if "test" in rules.reading:
            raise SettingError("test", "does not apply to a live stream, whose arrivals are scored as they come.")
        super().__init__(given, rules)
        self._room, self._reader = (
            threading.Semaphore(_READ_AHEAD),
            threading.Thread(target=self._read, name="frugalfed-stream", daemon=True),
        )
        # Arrivals that wait for the schema: the warm-up rows, and those read ahead.
        self._early: list[Table] = []
        self._malformed = self._owed = self._wanted = 0
        self._ended = self._frozen = False

    def _read(self) -> None:
        try:
            for row in LineReader(self.options.wanted).tables(self._given):
                self._room.acquire()
                self.deliver(Arrival(row))
        except Exception as error:
            failure = RunFailed(f"Reading the stream failed: {type(error).__name__}: {error}")
            self.deliver(error if isinstance(error, Error) else failure)
        else:
            self.deliver(StopIteration())

    def open(self, settings: RemoteSettings, learning: RemoteLearning | None) -> None:
        super().open(settings, learning)
        if self.options.label is None:
            raise SettingError("label", "is needed, here or on the server: name the stream's column to predict.")
        if self._learning.stream is None:
            raise SettingError("buffer", "is needed on the server for a live stream: say how many samples to keep.")
        if self._learning.test_client == self._rules.name:
            raise SettingError(
                "test_client", "names this device, but a live stream cannot be held out. Give it a file."
            )
        if self._learning.objective != "plain":
            raise SettingError("objective", "must be plain on the server for a live stream.")
        self._summary, self._frozen = None, settings.frozen
        self._wanted = 1 if settings.frozen else self._learning.warm_up
        if not settings.frozen:
            log.info("Warming up on the first %s rows.", f"{self._learning.warm_up:,}")
        if self._reader.ident is None:
            self._reader.start()
        self._make_room()

    def handled(self) -> None:
        self._room.release()

    def hold(self, row: Table | None) -> None:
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
            rows, site = self._early[: self._wanted], self._rules.site
            self._summary = (
                name_columns(rows[0], self.options, site)
                if self._frozen
                else self._told(*warm_up(rows, self.options, site))
            )
        return self._summary

    def problem(self, settings: RemoteSettings) -> Learning:
        schema = self._schema(settings)
        problem = self._learning.problem(DataSpec(names=[self._rules.name], schema=schema))
        self.encoder = RowEncoder(schema, self.options, notation_of(schema), problem.network.reader)
        return problem

    def held(self) -> Iterator[Table | None]:
        early, malformed, self._early, self._malformed = self._early, self._malformed, [], 0
        yield from early
        yield from (None for _ in range(malformed))
        self._make_room(anyway=True)
