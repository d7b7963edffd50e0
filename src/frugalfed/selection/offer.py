"""Several clients' stores and arrivals, in the arrays that the kernels take."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from frugalfed.core.types import Array
from frugalfed.data.dataset import Dataset
from frugalfed.kernels.crew import Crew
from frugalfed.kernels.layouts import BEGIN, HELD
from frugalfed.models.dense import DenseNetwork
from frugalfed.selection.store import SlotStore
from frugalfed.selection.stores import Occasion

_FLOATS_A_LINE = 16


class Offer:
    """The arrivals that wait at several clients.

    Args:
        behind: Each client's store, with the rows of `data` that have arrived at it.
        data: All clients' rows.
        network: The network that scores them.
        chunk: How many arrivals are scored at once.
        occasion: What follows the offer.
    """

    def __init__(
        self,
        behind: Sequence[tuple[SlotStore, Array]],
        data: Dataset,
        network: DenseNetwork,
        chunk: int,
        occasion: Occasion,
    ) -> None:
        stores, arrivals = zip(*behind, strict=True)
        self.states = [store.state for store in stores]
        self.arrivals = arrivals
        self.network = network
        self.chunk = chunk
        self.occasion = occasion
        self.packed = _packed(stores, arrivals, data)

    def empty(self) -> Array:
        """Room for a model for each client. The rows are padded, so that each starts on a cache line."""
        from frugalfed.kernels.vectors import aligned

        width = -(-self.network.size // _FLOATS_A_LINE) * _FLOATS_A_LINE
        return aligned(len(self.states) * width).reshape(-1, width)

    def stacked(self, name: str) -> Array:
        """An entry of the model's size, with a row for each client. It is zero where a client lacks it."""
        rows = self.empty()
        for place, state in enumerate(self.states):
            rows[place, : self.network.size] = state.get(name, 0)
        return rows

    def keep_survivors(self) -> None:
        """Read back the samples that a kernel kept. They are copied, since a view would hold on to all the others."""
        _, labels, table, handles, numbers, priorities, counts, *_ = self.packed
        for place, row in enumerate(table.tolist()):
            state = self.states[place]
            kept = slice(row[BEGIN], row[BEGIN] + row[HELD])
            state["handles"] = handles[kept].copy()
            state["numbers"] = numbers[kept].copy()
            state["priorities"] = priorities[kept].copy()
            state["labels"] = labels[state["handles"]]
            state["counts"] = counts[place].copy()
            state["seen"] += len(self.arrivals[place])


class Work(NamedTuple):
    """What a selector's twin makes of an offer.

    Attributes:
        offer: The offer.
        loop: The kernel, which has one task for each client.
        arguments: The kernel's arguments after the offer.
        keep_results: Once the kernel has run, this updates the entries of the stores that are the selector's own.
    """

    offer: Offer
    loop: Callable[..., None]
    arguments: tuple[Any, ...]
    keep_results: Callable[[], None] = lambda: None

    def run(self, crew: Crew) -> None:
        crew.run(self.loop, len(self.offer.states), self.offer.packed, *self.arguments)
        self._update_stores()

    def start(self, crew: Crew) -> Callable[[], None]:
        """Leave the work to the crew's helpers. Returns the call that finishes it."""
        join = crew.start(self.loop, len(self.offer.states), self.offer.packed, *self.arguments)

        def finish() -> None:
            join()
            self._update_stores()

        return finish

    def _update_stores(self) -> None:
        self.keep_results()
        self.offer.keep_survivors()


def _packed(stores: Sequence[SlotStore], arrivals: Sequence[Array], data: Dataset) -> tuple[Any, ...]:
    """The fields of the kernels' `Offered`. Numba is slow to recognise a named tuple."""
    table = []
    handles: list[Array] = []
    numbers: list[Array] = []
    priorities: list[Array] = []
    end = 0
    for store, rows in zip(stores, arrivals, strict=True):
        state = store.state
        held = len(state["handles"])
        begin = end
        end += held + len(rows)
        table.append((begin, end, store.key, held, state["seen"], state["turns"]))
        handles += state["handles"], rows
        # Here the rows only make room. The kernel writes the arrivals' numbers and priorities.
        numbers += state["numbers"], rows
        priorities += state["priorities"], rows
    return (
        data.features,
        data.labels,
        np.array(table, np.int64),
        np.concatenate(handles, dtype=np.int64),
        np.concatenate(numbers, dtype=np.int64),
        np.concatenate(priorities, dtype=np.float64),
        np.array([store.state["counts"] for store in stores], np.int64),
        np.array([store.state.get("quota", ()) for store in stores], np.float64),
        int(stores[0].slots),
        float(stores[0].state.get("crowding", np.inf)),
    )
