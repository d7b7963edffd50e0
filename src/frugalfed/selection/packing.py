"""Put several clients' stores and arrivals into the arrays that the kernels take, and read the stores back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.layouts import BEGIN, HELD
from frugalfed.selection.store import SlotStore


def packed(stores: Sequence[SlotStore], arrivals: Sequence[Array], features: Array, labels: Array) -> tuple[Any, ...]:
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
        features,
        labels,
        np.array(table, np.int64),
        np.concatenate(handles, dtype=np.int64),
        np.concatenate(numbers, dtype=np.int64),
        np.concatenate(priorities, dtype=np.float64),
        np.array([store.state["counts"] for store in stores], np.int64),
        np.array([store.state.get("quota", ()) for store in stores], np.float64),
        int(stores[0].slots),
        float(stores[0].state.get("crowding", np.inf)),
    )


def unpack(offered: tuple[Any, ...], stores: Sequence[SlotStore], arrivals: Sequence[Array]) -> None:
    """Each store gets copies, since a view would keep all the others' arrivals in memory."""
    _, labels, table, handles, numbers, priorities, counts, *_ = offered
    for place, row in enumerate(table.tolist()):
        state = stores[place].state
        kept = slice(row[BEGIN], row[BEGIN] + row[HELD])
        state["handles"] = handles[kept].copy()
        state["numbers"] = numbers[kept].copy()
        state["priorities"] = priorities[kept].copy()
        state["labels"] = labels[state["handles"]]
        state["counts"] = counts[place].copy()
        state["seen"] += len(arrivals[place])
