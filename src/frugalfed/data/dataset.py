"""Encoded rows, divided among clients."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.notices import counted, some_of, warn
from frugalfed.core.types import Array
from frugalfed.data.schema import Schema
from frugalfed.kernels.random import generator

DEFAULT_TEST_SHARE = 0.2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset:
    """What `load_dataset` and `read_table` return.

    `features` and `labels` are float32; a class is its position in `schema.classes`.
    """

    features: Array
    labels: Array
    names: list[str]
    # For each client, its training rows' numbers: in time order if `timed`, or else in file order.
    rows: list[Array]
    test_features: Array
    test_labels: Array
    # Each test row's client as a position in `names`, or -1.
    test_clients: Array
    schema: Schema
    timed: bool = False
    # The call that loads this data again, if one can.
    origin: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<Dataset: {self.describe().splitlines()[0]}>"

    @property
    def train_rows(self) -> int:
        return sum(len(rows) for rows in self.rows)

    @property
    def classes(self) -> int:
        """How many classes there are; 0 for regression."""
        return len(self.schema.classes or ())

    def describe(self) -> str:
        """What was understood, as a few lines of text."""
        label = self.schema.label.name
        task = f"Classify {label!r} into {self.classes} classes" if self.classes else f"Regress {label!r}"
        head = (
            f"{task}: {counted(len(self.names), 'client')}, {self.train_rows:,} training rows, "
            f"{len(self.test_labels):,} test rows, {self.features.shape[1]:,} inputs."
        )
        return "\n".join([head, *self.notes, *self._baseline()])

    def _baseline(self) -> list[str]:
        if not (len(self.test_labels) and len(self.labels)):
            return []
        if self.schema.classes is None:
            rmse = np.sqrt(np.mean(np.square(self.test_labels, dtype=np.float64))) * self.schema.label.scale
            return [f"To beat: always answering the mean has a test RMSE of {rmse:.4g}."]
        commonest = int(np.bincount(self.labels.astype(np.int64)).argmax())
        share = np.mean(self.test_labels == commonest)
        return [f"To beat: always answering {self.schema.classes[commonest]!r} has a test accuracy of {share:.1%}."]

    def validation(self, share: float = DEFAULT_TEST_SHARE) -> "Dataset":
        """A copy for tuning, in which each client's held-out training rows replace the test rows."""
        kept, held = set_aside(self.names, self.rows, share, "validation")
        chosen = np.concatenate(held)
        return replace(
            self,
            rows=kept,
            test_features=self.features[chosen],
            test_labels=self.labels[chosen],
            test_clients=owners(held),
            origin=None,
        )

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.names, [len(rows) for rows in self.rows], self.schema.classes)).encode())
        for array in (self.features, self.labels, self.test_features, self.test_labels, *self.rows):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def check_test_share(test: float | None) -> None:
    if test is not None and not (checks.is_number(test) and 0 <= test < 1):
        raise SettingError("test", f"must be a share from 0 up to, but not, 1 (0.2 is 20%), not {test!r}.")


def set_aside(
    names: Sequence[str], rows: Sequence[Array], share: float, *seed: object
) -> tuple[list[Array], list[Array]]:
    """Each client keeps back a random share of its own rows, but never its last one."""
    kept, held = [], []
    for name, own in zip(names, rows, strict=True):
        rng = generator(*seed, "set aside", name)
        # Rounding at random keeps the overall share right when clients are tiny.
        count = min(int(share * len(own) + rng.random()), len(own) - 1)
        aside = rng.permutation(len(own)) < count
        kept.append(own[~aside])
        held.append(own[aside])
    return kept, held


def owners(rows: Sequence[Array]) -> Array:
    return np.repeat(np.arange(len(rows)), [len(own) for own in rows])


def without_empty(names: Sequence[str], rows: Sequence[Array]) -> tuple[list[str], list[Array]]:
    empty = [name for name, own in zip(names, rows, strict=True) if not len(own)]
    if len(empty) == len(names):
        raise InputError("No client has a row to train on.")
    if empty:
        warn(f"Left out for having no rows to train on: client {some_of(empty)}.")
    return [name for name, own in zip(names, rows, strict=True) if len(own)], [own for own in rows if len(own)]
