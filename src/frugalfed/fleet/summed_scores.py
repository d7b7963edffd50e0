"""An evaluation's sums in one layout for all devices, so that masks can add them up."""

import numpy as np

from frugalfed.core.types import Array, Payload
from frugalfed.models.trained import TrainedModel
from frugalfed.problems.evaluation import COUNTED, LARGEST, PRIVATE_SCORES
from frugalfed.tasks import ranking

# Scores are counted in bins of log-odds, which reach this far each way.
_REACH = 8.0
_MOST_BINS = 128
_MOST_CELLS = 4096
_BINNED = "binned"
# Only these are whole numbers, apart from the first row of the sums by class.
_WHOLE = (*COUNTED, "stored")


def summed_shapes(
    shapes: dict[str, tuple[int, ...]], model: TrainedModel, *, final: bool
) -> dict[str, tuple[int, ...]]:
    """Of the `shapes` that a device may tell, those that are sums. Groups of scores become counts in fixed bins."""
    summed = {name: shape for name, shape in shapes.items() if name not in (*LARGEST, "ranking")}
    if final and "brier" in shapes and len(model.classes) <= ranking.MOST_CLASSES:
        questions = ranking.question_count(len(model.classes))
        summed[_BINNED] = (questions, 2, min(_MOST_BINS, _MOST_CELLS // (2 * questions)))
    return summed


def laid_out(sums: Payload, shapes: dict[str, tuple[int, ...]]) -> Payload:
    """A device's side: every entry, with zeros where it has nothing to tell."""
    entries = {name: np.asarray(sums.get(name, np.zeros(shape)), np.float64) for name, shape in shapes.items()}
    if _BINNED in shapes and "groups" in sums:
        bins = shapes[_BINNED][-1]
        questions, answers, counts, odds, _ = sums["groups"].T
        places = np.floor((odds / _REACH + 1) * bins / 2).clip(0, bins - 1)
        np.add.at(entries[_BINNED], tuple(np.array([questions, answers, places], np.int64)), counts)
    return entries


def from_totals(totals: Payload) -> Payload:
    """The server's side: the sums as one device with all the rows would tell them."""
    sums: Payload = {name: total for name, total in totals.items() if np.any(total) or name == "overall"}
    for name in sums.keys() & _WHOLE:
        whole = np.rint(sums[name]).astype(np.int64)
        sums[name] = whole if whole.ndim else int(whole)
    for name in sums.keys() & ("overall", "by_class"):
        # Fixed-point sums are exact, but they have come as a mean.
        sums[name] = np.round(sums[name], 8)
    if _BINNED in sums:
        sums["groups"] = _groups(np.rint(sums.pop(_BINNED)))
    if PRIVATE_SCORES in sums:
        sums[PRIVATE_SCORES] = sums[PRIVATE_SCORES][None]
    return sums


def _groups(counts: Array) -> Array:
    width = 2 * _REACH / counts.shape[-1]
    questions, answers, places = np.nonzero(counts > 0)
    odds = (places + 0.5) * width - _REACH
    return np.column_stack([questions, answers, counts[counts > 0], odds, np.zeros(len(odds))])
