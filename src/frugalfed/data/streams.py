"""The order and rate at which a client's rows arrive."""

from dataclasses import dataclass

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.seeds import generator
from frugalfed.core.selector import Selector, must_be_selector
from frugalfed.core.types import Array
from frugalfed.data.dataset import Dataset, DataSpec

_ORDERS = ("file", "time", "shuffled", "bursts:N")


@dataclass(frozen=True, kw_only=True)
class Stream:
    """The settings for a stream, in which rows arrive at each client one by one and it can store only a few.

    Args:
        slots: How many samples a client can store.
        period: How many rounds it takes a client to see each of its rows once.
        order: `file`, `time`, `shuffled` or `bursts:N` (N rows of one label at a time). Left out, it is `time` for data
            with a time column, and otherwise `shuffled`.
        selector: Decides which samples to keep. Left out, it is `Rehearsal()` under FedAvg and its kin, and
            `Fresh()` under other methods or with a `TorchModel`. With a `loss` it is `FIFO()`.
        chunk: How many arrivals are scored at once. Left out, it is 16, or 1 for a selector that needs no chunk.
        average: The model that is evaluated and kept is a running average over about so many rounds. With 1 it is
            the last model. Left out, the selector decides.
        prequential: Whether each evaluation also scores the next round's arrivals, as `arrival_accuracy`.

    Example:
        ff.Learning(data, stream=ff.Stream(slots=5))
    """

    slots: int = 10
    period: int = 100
    order: str | None = None
    selector: Selector | None = None
    chunk: int | None = None
    average: int | None = None
    prequential: bool = False

    def __post_init__(self) -> None:
        checks.whole("slots", self.slots)
        checks.whole("period", self.period)
        for name in ("chunk", "average"):
            if getattr(self, name) is not None:
                checks.whole(name, getattr(self, name))
        checks.flag("prequential", self.prequential)
        kind, _, length = str(self.order).partition(":")
        if kind == "bursts":
            if not length.isdecimal() or int(length) < 1:
                raise SettingError("order", f"needs a length of at least 1, as in bursts:60, not {self.order!r}.")
        elif self.order is not None:
            checks.one_of("order", self.order, _ORDERS)
        if self.selector is not None:
            must_be_selector(self.selector)

    def check(self, data: DataSpec) -> None:
        if self.order == "time" and isinstance(data, Dataset) and not data.timed:
            raise SettingError("order", "is 'time', but the data has no time column. Name one, or use 'file'.")
        if str(self.order).startswith("bursts") and not data.classes:
            raise SettingError("order", "is in bursts of one label, but regression has no classes. Use 'shuffled'.")

    def arrived(self, rows: int, rounds: int) -> int:
        """How many arrivals a client with this many rows has had after so many rounds."""
        return rounds * rows // self.period

    def one_pass(self, data: Dataset, client: int, seed: int, number: int) -> Array:
        """The client's rows in the order of one pass. Shuffles and bursts are drawn anew for each."""
        rows = data.rows[client]
        order = self.order or ("time" if data.timed else "shuffled")
        if order in ("time", "file"):
            return rows if order == "time" else np.sort(rows)
        rng = generator(seed, "stream", data.names[client], number)
        rows = rng.permutation(rows)
        if order == "shuffled":
            return rows
        # Sort by label, cut each label's rows into bursts, and shuffle the bursts.
        rows = rows[np.argsort(data.labels[rows], kind="stable")]
        labels = data.labels[rows]
        place = np.arange(len(rows)) - np.searchsorted(labels, labels)
        burst = np.cumsum(place % int(order.partition(":")[2]) == 0) - 1
        return rows[np.argsort(rng.permutation(burst[-1] + 1)[burst], kind="stable")]
