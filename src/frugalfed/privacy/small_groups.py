"""Keep an evaluation's sums over few rows from leaving a device."""

import numpy as np

from frugalfed.core.types import Payload
from frugalfed.problems.evaluation import ERRORS
from frugalfed.tasks.classification import withheld


def without_small_groups(sums: Payload, rows: dict[str, int], min_count: int) -> Payload:
    """Leave out what rests on fewer than `min_count` rows. `rows` has how many are behind each averaged figure."""
    disclosed = {name: value for name, value in sums.items() if rows.get(name, min_count) >= min_count}
    if "stored" in sums:
        disclosed["stored"] = sums["stored"] * ~withheld(sums["stored"], min_count)
    if "by_class" in sums:
        counts = sums["by_class"][0]
        disclosed["by_class"] = sums["by_class"] * ~withheld(counts, min_count)
        if counts.sum() < min_count:
            on_test_rows = ("brier", "importance", "grouping", *ERRORS)
            disclosed = {name: value for name, value in disclosed.items() if name not in on_test_rows}
            disclosed["overall"] = np.zeros(2)
    return disclosed
