"""How FedSearch ranks a point that breaks a limit."""

import numpy as np

from frugalfed.core.call_log import CallLog
from frugalfed.core.types import Array

# The weights come from so many of the latest points.
_RECENT = 100


def penalised_means(means: Array, new: CallLog, log: CallLog, lowest: float) -> Array:
    """A point that breaks a limit is no better than the best, and is worse by how far it breaks it.

    Each limit is weighed by how much the cost has varied with it, so that its unit does not matter.
    """
    recent = np.flatnonzero(log.complete)[-_RECENT:]
    if not len(recent):
        return means
    limits = log.limits[recent][:, :, : new.limits.shape[2]]
    ranges = np.fmax.reduce(limits) - np.fmin.reduce(limits)
    excess = np.nansum(np.maximum(new.limits, 0) / ranges, axis=(1, 2))
    penalised = np.maximum(means, np.nextafter(lowest, np.inf)) + np.ptp(log.values[recent].mean(axis=1)) * excess
    return np.where(new.violations > 0, np.where(np.isnan(penalised), np.inf, penalised), means)
