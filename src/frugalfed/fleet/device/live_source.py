"""A live stream as a device's source: read on a thread of its own, and held back until there is a schema."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import msgspec
import numpy as np

from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.notices import log
from frugalfed.core.types import Array, State
from frugalfed.data.dataset import DataSpec
from frugalfed.data.encoder import notation_of
from frugalfed.data.late_labels import LateLabels, Waiting, cell_of
from frugalfed.data.live import RowEncoder, name_columns, warm_up
from frugalfed.data.summaries import TableSummary
from frugalfed.fleet.device.live_store import Arrival, LiveStore
from frugalfed.fleet.device.predictions import Prediction, Predictions, Unanswered
from frugalfed.fleet.device.scores import SiteScores, WindowScores
from frugalfed.fleet.device.site_rules import SiteRules
from frugalfed.fleet.device.sources import RowSource
from frugalfed.fleet.device.stream_reader import Bookmark, Line, StreamReader
from frugalfed.fleet.messages import RemoteSettings, Summary
from frugalfed.fleet.remote_learning import RemoteLearning
from frugalfed.io.following import FollowedFile
from frugalfed.io.table import Table
from frugalfed.models.trained import TrainedModel
from frugalfed.privacy.policy import Policy
from frugalfed.problems.base import Problem
from frugalfed.problems.evaluation import Question
from frugalfed.problems.learning import Learning
from frugalfed.runtime.parts import Parts
from frugalfed.selection.stores import Stores

# In multiples of the labelled rows that a warm-up wants.
_LONGEST_WARM_UP = 20


class _Progress(msgspec.Struct):
    """What a device needs to go on with its stream, apart from its store."""

    summary: TableSummary | None
    bookmark: Bookmark | None
    awaiting_labels: list[Waiting]
    awaiting_model: list[Unanswered]

    @classmethod
    def of(cls, snapshot: State | None) -> "_Progress":
        """Release 0.2 kept none."""
        if snapshot and "progress" in snapshot:
            return msgspec.msgpack.decode(snapshot["progress"].tobytes(), type=cls)
        return cls(None, None, [], [])


class LiveSource(RowSource):
    """Rows that keep coming. The first ones give the summary, and each later one is predicted, scored and offered.

    Args:
        given: Dictionaries, or lines of text.
        rules: What the device's owner allows.
        id: The column by which a label that comes later finds its row.
        predict: Gets each row's prediction.
    """

    has_state = True

    def __init__(
        self, given: Iterable[Any], rules: SiteRules, id: str | None, predict: Callable[[Prediction], None] | None
    ) -> None:
        if "test" in rules.reading:
            raise SettingError("test", "does not apply to a live stream, whose arrivals are scored as they come.")
        super().__init__(given, rules)
        self._id = id
        self._predict = predict
        self.predicts = predict is not None
        self.can_read_again = isinstance(given, FollowedFile)
        self._late_labels: LateLabels | None = None
        self._bookmark: Bookmark | None = None
        self._ended = False
        # Arrivals that wait for the schema, those of them that have a label, and the room that they still take up.
        self._early: list[Arrival] = []
        self._labelled: list[Table] = []
        self._room_owed = 0
        self._leave_run()

    def _leave_run(self) -> None:
        self._summary = None
        self._store: LiveStore | None = None
        self._predictions: Predictions | None = None
        self._model: TrainedModel | None = None
        self._trained_model: TrainedModel | None = None

    @contextmanager
    def sending_events_to(self, deliver: Callable[[Any], None]) -> Iterator[None]:
        self._reader = StreamReader(self._given, deliver)
        try:
            yield
        finally:
            self._reader.stop()

    def resumes_at_once(self, saved: State | None) -> bool:
        return _Progress.of(saved).summary is not None

    def open(
        self, settings: RemoteSettings, learning: RemoteLearning | None, privacy: Policy, saved: State | None = None
    ) -> None:
        super().open(settings, learning, privacy)
        if self._options.label is None:
            raise SettingError("label", "is needed, here or on the server: name the stream's column to predict.")
        if self._learning.stream is None:
            raise SettingError("buffer", "is needed on the server for a live stream: say how many samples to keep.")
        if self._learning.test_client == self._rules.name:
            raise SettingError(
                "test_client", "names this device, but a live stream cannot be held out. Give it a file."
            )
        if self._learning.objective != "plain":
            raise SettingError("objective", "must be plain on the server for a live stream.")
        self._leave_run()
        self._frozen = settings.frozen
        if not settings.frozen:
            log.info("Warming up on the first %s rows.", f"{self._learning.warm_up:,}")
        progress = _Progress.of(saved)
        if progress.summary and not self._early:
            self._summary = progress.summary
            self._bookmark = progress.bookmark
        if self._id and self._late_labels is None:
            self._late_labels = LateLabels(self._id, self._options.label)
            self._late_labels.restore(progress.awaiting_labels)
        self._reader.start(self._options.wanted, self._bookmark)
        self._read_on_while_warming_up()

    def take(self, event: Any) -> None:
        if not isinstance(event, Line):
            self._ended = True
            if not self.can_read_again:
                log.info("The stream has ended. This device goes on with what it holds.")
            return
        arrival = self._with_late_label(event.row)
        self._bookmark = event.bookmark
        if self._store:
            self._offer(self._store, arrival)
            self._reader.make_room()
        else:
            self._hold(arrival)

    def _with_late_label(self, row: Table | None) -> Arrival:
        try:
            whole = self._late_labels.joined(row) if self._late_labels and row else row
        except LookupError as fault:
            return Arrival(None, False, str(fault))
        return Arrival(whole, whole is row)

    @property
    def has_more(self) -> bool:
        return not self._ended

    # Before there is a schema.

    def _hold(self, arrival: Arrival) -> None:
        self._room_owed += 1
        self._early.append(arrival)
        if arrival.row and cell_of(arrival.row, self._options.label) is not None:
            self._labelled.append(arrival.row)
        self._read_on_while_warming_up()

    def _first_row(self) -> Table | None:
        return next((arrival.row for arrival in self._early if arrival.row), None)

    def _is_warm(self) -> bool:
        """Where labels are few or none, the warm-up ends without them."""
        wanted = self._learning.warm_up
        longest = _LONGEST_WARM_UP * wanted if self._labelled or self._id else wanted
        # A followed file that has no more rows now will have them at a later waking.
        ended_for_good = self._ended and not self.can_read_again
        if ended_for_good or len(self._labelled) >= wanted or len(self._early) >= longest:
            return True
        first = self._first_row()
        if not first:
            return False
        can_have_labels = first.format.ragged or first.lookup([self._options.label])[0]
        return self._frozen or not can_have_labels

    def _read_on_while_warming_up(self) -> None:
        if self._summary is None and not self._is_warm():
            self._give_room_back()

    def _give_room_back(self) -> None:
        self._reader.make_room(self._room_owed)
        self._room_owed = 0

    def summary(self) -> Summary | None:
        if self._summary is not None or not self._is_warm():
            return self._summary
        first = self._first_row()
        if first is None:
            raise InputError("The stream had no row to begin with.")
        if not self._labelled:
            log.warning("No row so far has a label in %r, so this device only receives models.", self._options.label)
        if self._frozen or len(self._labelled) < 2:
            self._summary = name_columns(first, self._options, self._rules.site)
        else:
            rows = self._labelled[: self._learning.warm_up]
            site = self._rules.site
            self._summary = self._privacy.live_summary(*warm_up(rows, self._options, site), site)
        return self._summary

    # In the run.

    def problem(self, settings: RemoteSettings) -> Learning:
        return self._learning.problem(DataSpec(names=[self._rules.name], schema=self._schema(settings)))

    def stores(self, parts: Parts) -> Stores:
        problem = cast(Learning, parts.problem)
        if parts.method.runs_uncompiled:
            problem.without_compiling()
        schema = problem.spec.schema
        encoder = RowEncoder(schema, self._options, notation_of(schema), problem.network.reader)
        self._store = LiveStore(problem, encoder, parts.seed)
        if self._predict:
            untrained = problem.trained(problem.start(parts.seed), problem.first_buffers())
            self._predictions = Predictions(self._predict, untrained)
        return self._store

    def begin(self) -> None:
        assert self._store is not None
        for arrival in self._early:
            self._offer(self._store, arrival)
        self._early = []
        self._labelled = []
        self._give_room_back()

    def _offer(self, store: LiveStore, arrival: Arrival) -> None:
        def predict(features: Array | None) -> None:
            if self._predictions and arrival.new:
                carried = {self._id: cell_of(arrival.row, self._id)} if self._id else {}
                self._predictions.add(features, carried, self._trained_model)

        store.arrive(arrival, self._model, predict)

    @property
    def new_rows(self) -> bool:
        return self._store is None or self._store.new_rows

    def use_model(self, model: TrainedModel | None, *, trained: bool) -> None:
        self._model = model
        self._trained_model = model if trained else None

    def flush(self, *, anyway: bool = False) -> None:
        if self._predictions:
            self._predictions.flush(self._trained_model, anyway=anyway)

    def tick(self) -> None:
        self.flush()

    def scores(self, problem: Problem, stores: Stores, question: Question) -> SiteScores:
        model = problem.trained(question.state, question.buffers)
        assert self._store and model
        return WindowScores(self._store, model, question.final)

    def warnings(self) -> list[str]:
        return list(self._store.warnings.values()) if self._store else []

    def snapshot(self) -> State | None:
        if self._store is None:
            return None
        awaiting_labels = self._late_labels.waiting() if self._late_labels else []
        awaiting_model = self._predictions.waiting() if self._predictions else []
        progress = _Progress(self._summary, self._bookmark, awaiting_labels, awaiting_model)
        # A cell that is neither text nor a number cannot be used, whatever it is kept as.
        packed = msgspec.msgpack.encode(progress, enc_hook=repr)
        return self._store.snapshot() | {"progress": np.frombuffer(packed, np.uint8)}

    def restore(self, snapshot: State) -> None:
        if self._store:
            self._store.restore(snapshot)
        if self._predictions:
            self._predictions.restore(_Progress.of(snapshot).awaiting_model)
