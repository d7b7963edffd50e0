"""The label of a survival task: a time, and whether it ended with the event."""

from collections.abc import Sequence

import numpy as np

from frugalfed.core.errors import SettingError
from frugalfed.core.notices import some_of
from frugalfed.core.types import Array
from frugalfed.data.labels import places_among
from frugalfed.io.table import Table

_HAPPENED = ["1", "true", "yes"]
_CENSORED = ["0", "false", "no"]


def events_in(table: Table, name: str, positive: Sequence[str]) -> Array:
    """Whether each row had the event. `positive` has the values that say so, if the user named them."""
    words, places = table.distinct(table.column("event", name))
    if not positive and (places_among(_HAPPENED + _CENSORED, words) < 0).any():
        raise SettingError(
            "event",
            f"names {name!r}, which holds {some_of(sorted(words))}, and not just 0 and 1, or no and yes. "
            "Name the value that means the event in `positive`.",
        )
    return (places_among(list(positive) or _HAPPENED, words) >= 0)[places]


def survival_labels(times: Array, events: Array) -> Array:
    """Each time's rank from 1, negative where the row is censored. Cox's model needs only the order of the times."""
    ranks = np.unique(times, return_inverse=True)[1] + 1
    return np.where(events, ranks, -ranks).astype(np.float32)
