"""Devices' scores with what a few lying ones could do to the totals taken out."""

import numpy as np

from frugalfed.core.types import Payload
from frugalfed.data.tempering import honest_bound
from frugalfed.problems.evaluation import AVERAGED, COUNTED, ERRORS, LARGEST

# No entry of a device's counts for more than so many times the largest that is surely honest.
_HEAVIEST = 3


def overstated(by_device: dict[int, Payload], liars: int) -> set[int]:
    """The devices that claim many times the rows, or the error, that the honest ones reach."""
    devices = np.array(list(by_device))
    found: set[int] = set()
    for name in set().union(*by_device.values()) - {*COUNTED, *LARGEST, "stored", "importance", "ranking"}:
        sizes = np.array([_size(name, sums) for sums in by_device.values()])
        # A mean may be far from the others' where the rows differ, and a count less so.
        bound = _HEAVIEST ** (3 if name in (*AVERAGED, *ERRORS, "grouping") else 1) * honest_bound(sizes, liars)
        found.update(devices[sizes > bound].tolist() if bound else ())
    return found


def _size(name: str, sums: Payload) -> float:
    entry = np.asarray(sums.get(name, 0), np.float64)
    if name == "groups" and entry.ndim:
        return float(entry[:, 2].sum())
    if name in AVERAGED and entry.ndim and entry[1] < 0:
        return np.inf
    return float(abs(entry[:2] if name in ERRORS and entry.ndim else entry).sum())


def contradicts_itself(sums: Payload, *, marks_are_shares: bool) -> bool:
    """Whether it has more rows in its parts than in all, or more right answers than rows."""
    rows, marks = sums.get("overall", (0, 0))
    by_class = sums.get("by_class", np.zeros((2, 1)))
    too_many_right = marks_are_shares and (marks > rows or (by_class[1] > by_class[0]).any())
    return bool(too_many_right or by_class[0].sum() > rows)
