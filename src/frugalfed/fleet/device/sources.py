"""What a device brings: a table, a live stream or a black box. Each tells its summary, and makes its problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from frugalfed.aggregation.accounting import SCALING
from frugalfed.core.errors import InputError
from frugalfed.core.notices import log, warn
from frugalfed.data.encoder import Encoder
from frugalfed.data.labelled import LabelledTable
from frugalfed.data.schema import Schema
from frugalfed.data.summaries import TableSummary
from frugalfed.fleet.device.rules import SiteRules
from frugalfed.fleet.device.spending import Spending
from frugalfed.fleet.messages import RemoteSettings, Summary
from frugalfed.fleet.private_summaries import private_summary
from frugalfed.fleet.problem_spec import ProblemSpec
from frugalfed.fleet.remote import RemoteLearning
from frugalfed.io.sources import read_source
from frugalfed.problems.base import Problem
from frugalfed.problems.black_box import BlackBox
from frugalfed.problems.tune_l2 import TuneL2
from frugalfed.problems.worst_class import WorstClass


class Source(ABC):
    unknown_labels, min_count = 0, 1
    spending: Spending

    @abstractmethod
    def open(self, settings: RemoteSettings, learning: RemoteLearning | None) -> None:
        """Begin with a run's settings."""

    def mind(self) -> None:
        """Called about once a second."""
        return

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
        self._rules.check_label(self.options.label)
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
    _size: int | None = None

    def _present_size(self) -> int | None:
        with suppress(OSError, TypeError):
            return Path(self._given).stat().st_size
        return None

    def mind(self) -> None:
        if self._size is not None and (self._present_size() or 0) > self._size:
            self._size = None
            warn(f"{self._given} has grown since it was read, and its new rows are not used. `follow` would read them.")

    def open(self, settings: RemoteSettings, learning: RemoteLearning | None) -> None:
        super().open(settings, learning)
        self._size = self._present_size()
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
