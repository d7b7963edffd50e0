"""Encoded rows, divided among clients."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.network import TextReader
from frugalfed.core.notices import counted, some_of, warn
from frugalfed.core.seeds import generator
from frugalfed.core.types import Array
from frugalfed.data.schema import Schema
from frugalfed.data.sparse import SparseRows
from frugalfed.data.splits import Split, set_aside, set_groups_aside, set_latest_aside

DEFAULT_TEST_SHARE = 0.2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DataSpec:
    """A description of a data set, without its rows. A fleet's server has one, as does a device with a live stream."""

    names: list[str]
    schema: Schema
    doubts: list[str] = field(default_factory=list)

    @property
    def classes(self) -> int:
        """How many classes there are; 0 for regression."""
        return len(self.schema.classes or ())

    @property
    def train_rows(self) -> int:
        return 0

    def describe(self) -> str:
        """What was understood, as a few lines of text."""
        label = self.schema.label.name
        if self.schema.task == "survival":
            return f"Model the time in {label!r} to the event in {self.schema.event!r}"
        if self.schema.task == "count":
            return f"Model the count {label!r}"
        return f"Classify {label!r} into {self.classes} classes" if self.classes else f"Regress {label!r}"

    def fingerprint(self) -> str:
        return self._digest([0] * len(self.names)).hexdigest()

    def _digest(self, sizes: list[int]) -> Any:
        return hashlib.sha256(repr((self.names, sizes, self.schema.classes or self.schema.task)).encode())


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset(DataSpec):
    """Encoded rows, divided among clients, as `load_dataset` and `read_table` return them.

    Args:
        names: The clients' names.
        schema: How raw columns became these inputs.
        features: The training rows' inputs, in float32.
        labels: The training rows' labels, in float32: a class's position in `schema.classes`, or a standardised number.
            For survival it is the rank of the row's time, which is negative if the event had not happened by then.
        rows: For each client, its training rows' numbers: in time order if `timed`, or else in file order.
        test_features: The test rows' inputs, in float32.
        test_labels: The test rows' class positions or standardised numbers. A class that training never saw is -1.
        test_clients: Each test row's client as a position in `names` and then `test_names`, or -1.
        test_names: The clients that have only test rows.
        doubts: Warnings about the clients' columns.
        timed: Whether the rows had a time column.
        origin: The call that loads this data again, if one can.
        notes: What was understood, left out or assumed.
        texts: The training rows' free text, until a model has read it.
        test_texts: The test rows' free text, until a model has read it.
        groups: Each training row's group as a number, if the table has groups.
        test_groups: The same for the test rows.
        times: Each training row's time, if the test rows are the latest ones.
        test_previous: For a number with a time column, the label that came before each test row's.
        min_count: A client tells nothing that fewer of its rows share.
        reading: How `read_table` read it, for a run that must encode the raw rows in another way.
    """

    features: Array
    labels: Array
    rows: list[Array]
    test_features: Array
    test_labels: Array
    test_clients: Array
    test_names: list[str] = field(default_factory=list)
    timed: bool = False
    origin: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)
    texts: Array = field(default_factory=lambda: np.empty(0))
    test_texts: Array = field(default_factory=lambda: np.empty(0))
    groups: Array | None = None
    test_groups: Array | None = None
    times: Array | None = None
    test_previous: Array | None = None
    min_count: int = 1
    reading: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return f"<Dataset: {self.describe().splitlines()[0]}>"

    @property
    def train_rows(self) -> int:
        return sum(len(rows) for rows in self.rows)

    def describe(self) -> str:
        inputs = f"{self.features.shape[1]:,} inputs"
        if self.schema.text and len(self.texts):
            inputs += " and a text"
        head = (
            f"{super().describe()}: {counted(len(self.names), 'client')}, {self.train_rows:,} training rows, "
            f"{len(self.test_labels):,} test rows, {inputs}."
        )
        return "\n".join([head, *self.notes, *self._baseline()])

    def _baseline(self) -> list[str]:
        if not (len(self.test_labels) and len(self.labels)) or self.schema.event:
            return []
        if self.schema.classes is None:
            line = f"To beat: always answering the mean has a test RMSE of {self._rmse(0):.4g}"
            if self.test_previous is not None:
                line += f", and the same as last time {self._rmse(self.test_previous):.4g}"
            return [f"{line}."]
        commonest = int(np.bincount(self.test_labels[self.test_labels >= 0].astype(np.int64), minlength=1).argmax())
        share = np.mean(self.test_labels == commonest)
        return [f"To beat: always answering {self.schema.classes[commonest]!r} has a test accuracy of {share:.1%}."]

    def _rmse(self, answers: Array | float) -> float:
        return np.sqrt(np.mean(np.square(self.test_labels - answers, dtype=np.float64))) * self.schema.label.scale

    @cached_property
    def _read(self) -> dict[str, "Dataset"]:
        return {}

    def read_by(self, reader: TextReader) -> "Dataset":
        """A copy in which `reader` has turned the texts into inputs. It is made once, however many problems use it."""
        if reader.key not in self._read:
            features = with_text(self.features, self.texts, reader)
            test_features = with_text(self.test_features, self.test_texts, reader)
            self._read[reader.key] = replace(
                self, features=features, test_features=test_features, texts=np.empty(0), test_texts=np.empty(0)
            )
        return self._read[reader.key]

    def of_clients(self, clients: Sequence[int]) -> "Dataset":
        """A copy with only these clients' training rows. The other clients keep their places, but have no rows."""
        counts = np.zeros(len(self.names), np.int64)
        counts[clients] = [len(self.rows[client]) for client in clients]
        kept = np.concatenate([self.rows[client] for client in clients])
        features: Any = (
            SparseRows(self.features.matrix[kept]) if isinstance(self.features, SparseRows) else self.features[kept]
        )
        tests = {name: getattr(self, name)[:0] for name in ("test_features", "test_labels", "test_clients")}
        return replace(
            self,
            features=features,
            labels=self.labels[kept],
            rows=np.split(np.arange(len(kept)), np.cumsum(counts)[:-1]),
            groups=entries_of(self.groups, kept),
            times=entries_of(self.times, kept),
            test_groups=None,
            test_previous=None,
            reading=None,
            **tests,
        )

    def pooled(self, name: str) -> "Dataset":
        """A copy with all the training rows at one client. Each test row keeps its original client."""
        places = np.where(self.test_clients < 0, -1, self.test_clients + 1)
        rows = [np.concatenate(self.rows)]
        test_names = self.names + self.test_names
        return replace(self, names=[name], rows=rows, test_names=test_names, test_clients=places, origin=None)

    def alone(self, client: int, tested: Array) -> "Dataset":
        """A copy with one client's training rows. The test rows numbered in `tested` become that client's."""
        return replace(
            self,
            names=[self.names[client]],
            rows=[self.rows[client]],
            test_features=self.test_features[tested],
            test_labels=self.test_labels[tested],
            test_clients=np.zeros(len(tested), np.int64),
            test_texts=self.test_texts[tested] if len(self.test_texts) else self.test_texts,
            test_groups=entries_of(self.test_groups, tested),
            test_previous=entries_of(self.test_previous, tested),
            test_names=[],
            origin=None,
        )

    def split(self, share: float, *seed: object) -> Split:
        """Each client's training rows divided again, in the way that the test rows were chosen."""
        if self.times is not None:
            return set_latest_aside(self.rows, self.times, self.groups, share)
        if self.groups is not None:
            coins = generator(*seed, "groups").random(self.groups.max() + 1)
            return set_groups_aside(self.rows, self.groups, coins < share)
        return set_aside(self.names, self.rows, share, *seed)

    def validation(self, share: float = DEFAULT_TEST_SHARE) -> "Dataset":
        """A copy for tuning. Some training rows, chosen as the test rows were, replace the test rows."""
        kept, held = self.split(share, "validation")
        chosen = np.concatenate(held)
        return replace(
            self,
            rows=kept,
            test_features=self.features[chosen],
            test_labels=self.labels[chosen],
            test_clients=owners(held),
            test_groups=entries_of(self.groups, chosen),
            test_previous=None,
            test_names=[],
            test_texts=self.texts[chosen] if len(self.texts) else self.texts,
            origin=None,
        )

    def fingerprint(self) -> str:
        digest = self._digest([len(rows) for rows in self.rows])
        for array in (self.features, self.labels, self.test_features, self.test_labels, *self.rows):
            for start in range(0, len(array), 1024):
                digest.update(np.ascontiguousarray(array[start : start + 1024]).data)
        for groups in (self.groups, self.test_groups):
            if groups is not None:
                digest.update(groups.tobytes())
        if self.schema.text:
            for text in (*self.texts, *self.test_texts):
                digest.update(f"{len(text)} {text}".encode())
        return digest.hexdigest()


def entries_of(values: Array | None, rows: Array) -> Array | None:
    """These rows' entries, of something that a data set may lack."""
    return None if values is None else values[rows]


def with_text(features: Array, texts: Array, reader: TextReader | None) -> Array:
    return features if reader is None else np.hstack([features, reader(texts)])


def check_test_share(test: float | None) -> None:
    if test is not None and not (checks.is_number(test) and 0 <= test < 1):
        raise SettingError("test", f"must be a share from 0 up to, but not, 1 (0.2 is 20%), not {test!r}.")


def owners(rows: Sequence[Array]) -> Array:
    """Each row's client, once the clients' rows are put end to end."""
    return np.repeat(np.arange(len(rows)), [len(client_rows) for client_rows in rows])


def without_empty(names: Sequence[str], rows: Sequence[Array]) -> tuple[list[str], list[Array]]:
    empty = [name for name, client_rows in zip(names, rows, strict=True) if not len(client_rows)]
    if len(empty) == len(names):
        raise InputError("No client has a row to train on.")
    if empty:
        warn(f"Left out for having no rows to train on: client {some_of(empty)}.")
    kept_names = [name for name, client_rows in zip(names, rows, strict=True) if len(client_rows)]
    return kept_names, [client_rows for client_rows in rows if len(client_rows)]
