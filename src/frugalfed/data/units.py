"""From a model's standardised inputs back to the numbers that the user gave."""

import numpy as np

from frugalfed.core.types import Array
from frugalfed.data.schema import Number


def precision(standardised: Array, column: Number) -> Array:
    """The most by which float32 may have moved each value, in the user's units."""
    return np.spacing(abs(standardised).astype(np.float32)).astype(np.float64) * (column.scale / 2)


def as_given(standardised: Array, column: Number) -> Array:
    """The values in the user's units. A short decimal comes back exactly, so that 0 is not a little below 0."""
    values = standardised.astype(np.float64) * column.scale + column.mean
    error = np.maximum(precision(standardised, column), 1e-12 * column.scale)
    digits = np.floor(-np.log10(4 * error))
    # Only whole powers of ten are exact.
    above = 10.0 ** np.maximum(digits, 0)
    below = 10.0 ** np.maximum(-digits, 0)
    rounded = np.rint(values * above / below) * below / above + 0.0
    return np.where(abs(rounded - values) <= 1.01 * error, rounded, values)
