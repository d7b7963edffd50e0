"""What a device brings to a run. `live_source.py` has the third kind, a live stream."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.notices import log, warn
from frugalfed.core.types import State
from frugalfed.data.schema import Schema
from frugalfed.data.site_table import SiteTable
from frugalfed.data.summaries import TableSummary
from frugalfed.fleet.black_box_spec import ProblemSpec
from frugalfed.fleet.device.scores import FixedScores, SiteScores
from frugalfed.fleet.device.site_rules import SiteRules
from frugalfed.fleet.messages import RemoteSettings, Summary
from frugalfed.fleet.remote_learning import RemoteLearning
from frugalfed.models.trained import TrainedModel
from frugalfed.privacy.policy import Policy
from frugalfed.problems.base import Problem
from frugalfed.problems.black_box import BlackBox
from frugalfed.problems.evaluation import Question
from frugalfed.problems.tune_l2 import TuneL2
from frugalfed.problems.worst_class import WorstClass
from frugalfed.runtime.parts import Parts
from frugalfed.selection.feed import feed_of
from frugalfed.selection.stores import Stores


class Source(ABC):
    """A device's data or objective. For each run it is opened, tells a summary, and then makes the device's problem."""

    # Whether its code may stop all the process's threads for long.
    may_block = False
    # Whether it has state of its own, which a round changes.
    has_state = False
    # Whether it answers rows, and so needs every model that is evaluated.
    predicts = False
    # Whether it can go back to where its last `snapshot` was.
    can_read_again = False
    # Nothing that rests on fewer rows leaves the device.
    min_count = 1
    # False for a device that only tests.
    trains = True
    _unknown_labels = 0

    @abstractmethod
    def open(
        self, settings: RemoteSettings, learning: RemoteLearning | None, privacy: Policy, saved: State | None = None
    ) -> None:
        """Begin with a run's settings. `saved` is this source's last `snapshot` in that run."""

    @abstractmethod
    def summary(self) -> Summary | None:
        """What the device tells on joining. It is None while that is not yet known."""

    @abstractmethod
    def problem(self, settings: RemoteSettings) -> Problem:
        """The problem with this device as its only client, once the settings have a `run_spec`."""

    def stores(self, parts: Parts) -> Stores:
        return feed_of(parts.problem, parts.seed)

    def scores(self, problem: Problem, stores: Stores, question: Question) -> SiteScores:
        return FixedScores(problem, stores, question, self._unknown_labels)

    def tick(self) -> None:
        """Called about once a second."""
        return

    # The rest matters only where rows keep coming.

    @property
    def new_rows(self) -> bool:
        """Whether it has rows that it has not trained on."""
        return True

    @property
    def has_more(self) -> bool:
        """Whether more rows may come."""
        return False

    def resumes_at_once(self, saved: State | None) -> bool:
        """Whether, with this `snapshot`, it has its summary as soon as it is opened."""
        return True

    def sending_events_to(self, deliver: Callable[[Any], None]) -> AbstractContextManager[None]:
        """`deliver` takes an event from the source's own thread to the device's, which hands it to `take`."""
        return nullcontext()

    def take(self, event: Any) -> None:
        return

    def begin(self) -> None:
        """The device has joined, and its saved state is restored."""
        return

    def use_model(self, model: TrainedModel | None, *, trained: bool) -> None:
        """The server has sent a model."""
        return

    def flush(self, *, anyway: bool = False) -> None:
        """Give the predictions that waited for a trained model, or `anyway` even without one."""
        return

    def warnings(self) -> list[str]:
        return []

    def snapshot(self) -> State | None:
        return None

    def restore(self, snapshot: State) -> None:
        return


class BoxSource(Source):
    """A black box with this device among its clients or as its only one, or just an objective."""

    may_block = True

    def __init__(self, given: BlackBox | Callable[..., Any], name: str) -> None:
        self._given = given.only(name) if isinstance(given, BlackBox) else given
        self._name = name

    def open(
        self, settings: RemoteSettings, learning: RemoteLearning | None, privacy: Policy, saved: State | None = None
    ) -> None:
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
    """What a table and a live stream share: the owner's rules, and the way from a summary to the run's encoding."""

    _summary: TableSummary | None = None

    def __init__(self, given: Any, rules: SiteRules) -> None:
        self._given = given
        self._rules = rules

    def open(
        self, settings: RemoteSettings, learning: RemoteLearning | None, privacy: Policy, saved: State | None = None
    ) -> None:
        if learning is None:
            raise InputError("The server solves a black box, and this device has rows.")
        self._learning = learning
        self._privacy = privacy
        self._options = learning.read_options(**self._rules.reading)
        self._rules.check_label(self._options.label)
        self.min_count = self._options.min_count or 1

    def _schema(self, settings: RemoteSettings) -> Schema:
        """The run's schema, but with how this device's own rows are written."""
        assert settings.run_spec and settings.run_spec.schema and self._summary
        self._rules.check_schema(settings.run_spec.schema)
        return msgspec.structs.replace(
            settings.run_spec.schema,
            **self._summary.notation._asdict(),
            array_width=self._summary.array_width,
            missing=self._options.missing,
        )


class TableSource(RowSource):
    """Rows that are all there from the start."""

    # The file's size when it was read.
    _size: int | None = None

    def _present_size(self) -> int | None:
        with suppress(OSError, TypeError):
            return Path(self._given).stat().st_size
        return None

    def tick(self) -> None:
        if self._size is not None and (self._present_size() or 0) > self._size:
            self._size = None
            warn(f"{self._given} has grown since it was read, and its new rows are not used. `follow` would read them.")

    def open(
        self, settings: RemoteSettings, learning: RemoteLearning | None, privacy: Policy, saved: State | None = None
    ) -> None:
        super().open(settings, learning, privacy)
        self._size = self._present_size()
        self.trains = self._options.test_client != self._rules.name
        table = privacy.site_table(self._given, self._options, self._rules.site, settings.seed)
        self._table: SiteTable | None = table
        self._summary = table.header() if settings.frozen else table.summary()

    def summary(self) -> Summary | None:
        return self._summary

    def problem(self, settings: RemoteSettings) -> Problem:
        assert settings.run_spec and self._table
        schema = self._schema(settings)
        data = self._table.dataset(schema)
        log.info("%s", data.describe())
        self._unknown_labels = self._table.unknown_labels
        # The raw cells are no longer needed.
        self._table = None
        problem = self._learning.problem(data)
        for warning in problem.data_warnings():
            warn(warning)
        if isinstance(problem, WorstClass):
            problem.rarity = np.array(settings.run_spec.rarity)
        elif isinstance(problem, TuneL2):
            problem.first_client = settings.number or 0
        return problem
