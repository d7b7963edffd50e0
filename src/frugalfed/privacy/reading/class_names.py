"""Class names that nobody declared. A name is told only if a noisy count of its votes passes a threshold.

Each unit votes for the label of one of its rows. A name that only one unit has then passes with a chance that the
account takes off its δ.
"""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.notices import warn
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array
from frugalfed.data.labels import are_quantities
from frugalfed.data.private_scaling import CENTRES, bins_of
from frugalfed.io import numerals
from frugalfed.io.names import name_key, spelling
from frugalfed.privacy.account import Release
from frugalfed.privacy.reading import sketch
from frugalfed.privacy.reading.table import PrivateTable


def _spellings(table: PrivateTable, rows: Array) -> list[str]:
    words, places = table.table.distinct(table.label)
    spelt = [spelling(word) for word in words]
    return [spelt[place] for place in places[rows].tolist()]


def votes_of(table: PrivateTable, rows: Array, units: Array, secret: Secret) -> Counter[str]:
    shuffled = rows[np.argsort(secret.uniforms(len(rows)))]
    _, voters = np.unique(units[shuffled], return_index=True)
    return Counter(_spellings(table, shuffled[voters]))


def common_names(table: PrivateTable, rows: Array) -> list[str] | None:
    """The exact names that at least `min_count` of these rows have, or None if the labels are a quantity."""
    names = _spellings(table, rows)
    if table.options.task != "classify" and is_quantity(set(names), table.table.format.whole_classes):
        return None
    counts = Counter(map(name_key, names))
    return sorted({name for name in names if counts[name_key(name)] >= (table.options.min_count or 1)})


def passing(votes: Mapping[str, int], release: Release, secret: Secret) -> dict[str, int]:
    """The names that pass, with their noisy votes."""
    from scipy.special import ndtri

    names = sorted(votes)
    counts = np.array([votes[name] for name in names])
    noisy = counts + release.noise_multiplier * secret.child(names, counts).normals(counts.shape)
    threshold = 1 - release.noise_multiplier * ndtri(release.failure_chance)
    return {name: int(count) for name, count in zip(names, noisy, strict=True) if count > threshold}


def unprotected(names: Collection[str]) -> dict[str, int]:
    warn(
        "Too few rows share each class for its name to pass the privacy noise, so the names are used as they are, "
        "and privacy does not cover them. Declare the classes in `labels`."
    )
    return dict.fromkeys(names, 1)


def _values(names: Collection[str]) -> Array:
    return np.array([numerals.value(name, numerals.shown_decimal({name: 1}) or ".") for name in names])


def is_quantity(names: Collection[str], whole_classes: bool = False) -> bool:
    values = _values(names)
    return not np.isnan(values).any() and are_quantities(np.unique(values), 10**9 if whole_classes else 0)


def are_classes(names: Collection[str], label_sketch: Array, noise: float, whole_classes: bool) -> bool:
    """Whether the task is to classify, where nobody has said."""
    if sketch.holds_words(label_sketch, noise):
        return True
    if is_quantity(names, whole_classes):
        return False
    values = _values(names)
    if np.isnan(values).any():
        return True
    # Classes are seldom fractions or large numbers, so such labels without a name show a quantity.
    # Where classes have names already, it takes more than noise could do to overrule them.
    deviations = 3 if len(names) < 2 else 5.5
    telling = (sketch.filled_bins(label_sketch, noise) > deviations * noise) & (CENTRES != 0)
    telling &= (abs(CENTRES) < 1) | (abs(CENTRES) > 16)
    telling[bins_of(values)] = False
    if telling.any() and not whole_classes:
        return False
    if len(names) < 2:
        raise InputError(
            "The privacy noise hides whether the label is a class or a number. Declare the classes with `labels`, "
            "or set `task` to regress."
        )
    return True
