"""How a shared model and each site's own differ on the site's test rows, with an interval for the difference."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from frugalfed.core.types import Array, Metrics
from frugalfed.data.dataset import Dataset, entries_of
from frugalfed.models.trained import TrainedModel
from frugalfed.reports.formats import SHARES, higher_is_better
from frugalfed.reports.sites import main_figure
from frugalfed.tasks.influence import FEWEST_ROWS, Influenced, paired_interval


def _figures(models: Sequence[TrainedModel], key: str, data: Dataset, rows: Array) -> list[Influenced]:
    """Each model's figure on these test rows. It is empty unless the rows can give one for every model."""
    figures = []
    for model in models:
        outputs = model.encoded_outputs(data.test_features[rows])
        finite = np.isfinite(outputs).all()
        figures.append(model.task.influenced(outputs, data.test_labels[rows], FEWEST_ROWS).get(key) if finite else None)
    return [figure for figure in figures if figure] if all(figures) else []


def paired_gains(
    shared: Sequence[Any], alone: Sequence[Any], data: Dataset, tested: Sequence[Array]
) -> Iterator[Metrics]:
    """For each site with enough test rows: its `name`, what it `gain`s by federating, and that gain's `low` and `high`.

    Args:
        shared: The shared model's result, for each seed.
        alone: The record of the sites' own models, for each seed.
        data: The data that all of them were encoded as.
        tested: Each site's test rows.
    """
    key = main_figure(shared[0].summary)
    for name, rows in zip(data.names, tested, strict=True):
        if len(rows) < FEWEST_ROWS:
            continue
        together = _figures([result.model for result in shared], key, data, rows)
        apart = _figures([record.sites[name].model for record in alone], key, data, rows)
        interval = paired_interval(together, apart, entries_of(data.test_groups, rows)) if together and apart else None
        if interval is not None:
            gap, half = interval.tolist()
            gain = gap if higher_is_better(key) else -gap
            # A share moves in steps of one row, for which a smooth interval must allow.
            half += 1 / len(rows) if key in SHARES else 0
            yield {"name": name, "gain": gain, "low": gain - half, "high": gain + half}
