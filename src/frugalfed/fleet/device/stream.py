"""A live stream as a device's source: read on a thread of its own, and held back until there is a schema."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from frugalfed.core.errors import Error, InputError, RunFailed, SettingError
from frugalfed.core.notices import log
from frugalfed.data.dataset import DataSpec
from frugalfed.data.encoder import notation_of
from frugalfed.data.late_labels import LateLabels, cell_of
from frugalfed.data.live import RowEncoder, name_columns, warm_up
from frugalfed.fleet.device.rules import SiteRules
from frugalfed.fleet.device.sources import RowSource
from frugalfed.fleet.messages import RemoteSettings, Summary
from frugalfed.fleet.remote import RemoteLearning
from frugalfed.io.lines import LineReader
from frugalfed.io.table import Table
from frugalfed.problems.learning import Learning

# Rows that may be read ahead of the device's own thread. Beyond them, whoever writes the stream waits.
_READ_AHEAD = 16
# In multiples of the labelled rows that a warm-up wants.
_LONGEST_WARM_UP = 20


class Arrival(NamedTuple):
    """A row from the reader's thread, or None and the `fault` of its line. A late label's row is not `new`."""

    row: Table | None
    new: bool = True
    fault: str = "It cannot be split into the stream's columns."


class LiveSource(RowSource):
    """`deliver` takes each `Arrival`, or an error, from the reader's thread to the device's."""

    deliver: Callable[[Any], None]

    def __init__(self, given: Iterable[Any], rules: SiteRules, id: str | None) -> None:
        if "test" in rules.reading:
            raise SettingError("test", "does not apply to a live stream, whose arrivals are scored as they come.")
        super().__init__(given, rules)
        self._room, self._reader = (
            threading.Semaphore(_READ_AHEAD),
            threading.Thread(target=self._read, name="frugalfed-stream", daemon=True),
        )
        # Arrivals that wait for the schema: the warm-up rows, and those read ahead.
        self._early: list[Arrival] = []
        self._labelled: list[Table] = []
        self.id, self._owed, self._wanted = id, 0, 0
        self._ended = self._frozen = False

    def _read(self) -> None:
        late = LateLabels(self.id, self.options.label) if self.id else None
        try:
            for row in LineReader(self.options.wanted).tables(self._given):
                self._room.acquire()
                try:
                    whole = late.joined(row) if late and row else row
                    self.deliver(Arrival(whole, whole is row))
                except LookupError as fault:
                    self.deliver(Arrival(None, False, str(fault)))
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
        self._wanted = self._learning.warm_up
        if not settings.frozen:
            log.info("Warming up on the first %s rows.", f"{self._learning.warm_up:,}")
        if self._reader.ident is None:
            self._reader.start()
        self._make_room()

    def handled(self) -> None:
        self._room.release()

    def hold(self, arrival: Arrival) -> None:
        """Keep an arrival until there is a schema to encode it with."""
        self._owed += 1
        self._early.append(arrival)
        if arrival.row and cell_of(arrival.row, self.options.label) is not None:
            self._labelled.append(arrival.row)
        self._make_room()

    def _has_enough(self) -> bool:
        """Where labels are few or none, the warm-up ends without them."""
        first = next((own.row for own in self._early if own.row), None)
        never = first and not (first.format.ragged or first.lookup([self.options.label])[0])
        longest = _LONGEST_WARM_UP * self._learning.warm_up if self._labelled or self.id else self._learning.warm_up
        return bool(
            self._ended
            or (first and self._frozen)
            or never
            or len(self._labelled) >= self._wanted
            or len(self._early) >= longest
        )

    def _make_room(self, anyway: bool = False) -> None:
        warming = self._summary is None and not self._has_enough()
        if (warming or anyway) and self._owed:
            self._room.release(self._owed)
            self._owed = 0

    def ended(self) -> None:
        self._ended = True
        log.info("The stream has ended. This device stays in the run with what it holds.")

    def summary(self) -> Summary | None:
        if self._summary is None and self._has_enough():
            if (first := next((own.row for own in self._early if own.row), None)) is None:
                raise InputError("The stream had no row to begin with.")
            if self._frozen or len(self._labelled) < 2:
                if not self._labelled:
                    log.warning(
                        "No row so far has a label in %r, so this device only receives models.", self.options.label
                    )
                self._summary = name_columns(first, self.options, self._rules.site)
            else:
                self._summary = self._told(*warm_up(self._labelled[: self._wanted], self.options, self._rules.site))
        return self._summary

    def problem(self, settings: RemoteSettings) -> Learning:
        schema = self._schema(settings)
        problem = self._learning.problem(DataSpec(names=[self._rules.name], schema=schema))
        self.encoder = RowEncoder(schema, self.options, notation_of(schema), problem.network.reader)
        return problem

    def held(self) -> Iterator[Arrival]:
        early, self._early, self._labelled = self._early, [], []
        yield from early
        self._make_room(anyway=True)
