"""A column's sketch: sums to which each cell adds a vector of length 1, and the encoding that follows from noisy ones.

A number adds to the bin of its nearest power of two. It also adds the cosine and sine of its logarithm at a few
frequencies. Those show the mean and spread of a narrow column, such as pH or a year, which fills only one bin.
"""

import math

import numpy as np

from frugalfed.core.types import Array
from frugalfed.data.private_scaling import BINS, BUCKETS, CENTRES, bins_of
from frugalfed.data.schema import Category, Number
from frugalfed.io.lone_cells import DATE, MISSING, LoneCells

# In turns for each doubling of a value.
_FREQUENCIES = np.array([0.5, 2, 8, 32])
# The squares of these add up to 1. A date divides the bin's part with the count of dates.
_BIN_PART = 0.8
_WAVE_PART = 0.3
_DATE_PART = _BIN_PART / math.sqrt(2)
# The places after the bins.
_BLANKS = BINS
_WORDS = BINS + 1
_DATES = BINS + 2
_WAVES = slice(BINS + 3, None)
LENGTH = BINS + 3 + 2 * len(_FREQUENCIES)
# In deviations of the noise: a bin that counts by itself, and one that counts even far from the fullest.
_CLEAR = 3.7
_CERTAIN = 5.5


def sketch(cells: LoneCells, rows: Array, weights: Array, min_count: int = 1) -> Array:
    """The weighted sum of these rows' vectors. A cell is left out if fewer than `min_count` rows share its bin."""
    kinds = cells.kinds[rows]
    values = cells.values[rows]
    places = np.where(np.isnan(values), np.where(kinds == MISSING, _BLANKS, _WORDS), bins_of(values))
    weights = weights * (np.bincount(places)[places] >= min_count)
    is_date = (kinds == DATE) & (places < BINS)
    parts = np.where(places < BINS, np.where(is_date, _DATE_PART, _BIN_PART), 1)
    total = np.bincount(places, weights * parts, LENGTH).astype(np.float64)
    total[_DATES] = _DATE_PART * weights[is_date].sum()
    sized = abs(values) > 0
    waves = weights[sized] @ np.exp(2j * np.pi * np.log2(abs(values[sized]))[:, None] * _FREQUENCIES)
    total[_WAVES] = _WAVE_PART * np.concatenate([waves.real, waves.imag])
    return total


def filled_bins(total: Array, noise: float) -> Array:
    """The bins that stand clear of the noise and their likely neighbours, with zero in the others."""
    counts = total[:BINS]
    powers = np.log2(np.where(CENTRES == 0, 1, abs(CENTRES)))
    fullest = np.where(CENTRES == 0, -np.inf, counts).argmax()
    within_reach = (abs(powers - powers[fullest]) <= 6) & (abs(powers[fullest]) <= 12 or counts[fullest] > 4.5 * noise)
    clear = (counts > _CERTAIN * noise) | ((counts > _CLEAR * noise) & (within_reach | (CENTRES == 0)))
    near = (np.convolve(clear, np.ones(3), "same") > 0) | ((CENTRES == 0) & clear.any())
    return counts * (clear | (near & (counts > 1.5 * noise)))


def holds_words(total: Array, noise: float) -> bool:
    return bool(total[_WORDS] > max(2.5 * noise, filled_bins(total, noise).sum() / _BIN_PART))


def fitted(name: str, total: Array, noise: float) -> Number | Category | None:
    """A column's encoding from a sketch with noise of this deviation, or None if the noise hides it."""
    if holds_words(total, noise):
        return Category(name, [], BUCKETS)
    return fitted_number(name, total, noise)


def fitted_number(name: str, total: Array, noise: float) -> Number | None:
    bins = filled_bins(total, noise)
    if not bins.any():
        return None
    date = bool(total[_DATES] > max(bins.sum() / 2, _CLEAR * noise))
    mean = float(np.average(CENTRES, weights=bins))
    # Values spread over about a fifth of their size within a bin.
    spread = float(np.sqrt(np.average((CENTRES - mean) ** 2 + (0.2 * CENTRES) ** 2, weights=bins)))
    if np.convolve(bins * (CENTRES != 0), np.ones(2)).max() > 0.95 * bins.sum():
        cells = bins.sum() / (_DATE_PART if date else _BIN_PART)
        real, imaginary = np.split(total[_WAVES] / (_WAVE_PART * cells), 2)
        mean, spread = _narrowed(mean, spread, real + 1j * imaginary, noise / (_WAVE_PART * cells))
    return Number(name, mean, spread or 1.0, bool(total[_BLANKS] > _CLEAR * noise), date)


def _narrowed(mean: float, spread: float, waves: Array, noise: float) -> tuple[float, float]:
    """A mean wave's angle shows where the logarithms lie, and its length how far they spread."""
    centre = math.log2(abs(mean))
    least_width = 0.0
    for frequency, wave in zip(_FREQUENCIES.tolist(), waves.tolist(), strict=True):
        if abs(wave) < max(4 * noise, 0.2):
            break
        rate = 2 * math.pi * frequency
        centre += float(np.angle(wave * np.exp(-1j * rate * centre))) / rate
        # Values such as 1 and 2 look alike at a higher frequency, so what a lower one has shown still holds.
        least_width = max(least_width, _width(abs(wave) + 2 * noise + 1e-3, rate))
        width = max(least_width, _width(min(abs(wave), 0.98, 1 - noise), rate))
        mean = math.copysign(2**centre, mean)
        spread = abs(mean) * math.log(2) * width
        if abs(wave) < 0.75:
            break
    return mean, spread


def _width(length: float, rate: float) -> float:
    """The deviation of a normal distribution whose mean wave has this length."""
    return math.sqrt(-2 * math.log(min(length, 1.0))) / rate
