"""A live stream as a device's source: read on a thread of its own, and held back until there is a schema."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, cast

from frugalfed.core.errors import Error, InputError, RunFailed, SettingError
from frugalfed.core.notices import log
from frugalfed.core.types import Array, State
from frugalfed.data.dataset import DataSpec
from frugalfed.data.encoder import notation_of
from frugalfed.data.late_labels import LateLabels, cell_of
from frugalfed.data.live import RowEncoder, name_columns, warm_up
from frugalfed.fleet.device.live_store import Arrival, LiveStore
from frugalfed.fleet.device.predictions import Prediction, Predictions
from frugalfed.fleet.device.scores import SiteScores, WindowScores
from frugalfed.fleet.device.site_rules import SiteRules
from frugalfed.fleet.device.sources import RowSource
from frugalfed.fleet.messages import RemoteSettings, Summary
from frugalfed.fleet.remote_learning import RemoteLearning
from frugalfed.io.lines import LineReader
from frugalfed.io.table import Table
from frugalfed.models.trained import TrainedModel
from frugalfed.privacy.policy import Policy
from frugalfed.problems.base import Problem
from frugalfed.problems.evaluation import Question
from frugalfed.problems.learning import Learning
from frugalfed.runtime.parts import Parts
from frugalfed.selection.stores import Stores

# Rows that may be read ahead of the device's own thread. Beyond them, whoever writes the stream waits.
_READ_AHEAD = 16
# In multiples of the labelled rows that a warm-up wants.
_LONGEST_WARM_UP = 20
# The event after the last arrival.
_END = "end of the stream"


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
        self._reader = threading.Thread(target=self._read, name="frugalfed-stream", daemon=True)
        self._room = threading.Semaphore(_READ_AHEAD)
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

    def send_events_to(self, deliver: Callable[[Any], None]) -> None:
        self._deliver = deliver

    def _read(self) -> None:
        late = LateLabels(self._id, self._options.label) if self._id else None
        try:
            for row in LineReader(self._options.wanted).tables(self._given):
                self._room.acquire()
                try:
                    whole = late.joined(row) if late and row else row
                    self._deliver(Arrival(whole, whole is row))
                except LookupError as fault:
                    self._deliver(Arrival(None, False, str(fault)))
        except Error as error:
            self._deliver(error)
        except Exception as error:
            self._deliver(RunFailed(f"Reading the stream failed: {type(error).__name__}: {error}"))
        else:
            self._deliver(_END)

    def open(self, settings: RemoteSettings, learning: RemoteLearning | None, privacy: Policy) -> None:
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
        if self._reader.ident is None:
            self._reader.start()
        self._read_on_while_warming_up()

    def take(self, event: Any) -> None:
        if not isinstance(event, Arrival):
            self._ended = True
            log.info("The stream has ended. This device stays in the run with what it holds.")
        elif self._store:
            self._offer(self._store, event)
            self._room.release()
        else:
            self._hold(event)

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
        if self._ended or len(self._labelled) >= wanted or len(self._early) >= longest:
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
        if self._room_owed:
            self._room.release(self._room_owed)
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
        return self._store.snapshot() if self._store else None

    def restore(self, snapshot: State) -> None:
        if self._store:
            self._store.restore(snapshot)
