"""Call a user's function of many rows, and check that it gives one number for each."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from frugalfed.core.errors import SettingError
from frugalfed.core.types import Array


def one_number_a_row(setting: str, function: Callable[..., Any], rows: int, *arguments: Any) -> Array:
    """What the function returns for these arguments, in float64. An error names the `setting` that it came from."""
    try:
        with np.errstate(all="ignore"):
            returned = np.asarray(function(*arguments))
    except SettingError:
        raise
    except Exception as error:
        raise SettingError(
            setting, f"failed with {type(error).__name__}: {error}. It gets NumPy arrays, with many rows at once."
        ) from error
    if returned.shape != (rows,) or returned.dtype.kind not in "biuf":
        raise SettingError(
            setting,
            f"must return one number a row, but for {rows:,} rows it gave {returned.dtype} of shape {returned.shape}.",
        )
    return returned.astype(np.float64)


def check_rows_apart(setting: str, values_of: Callable[[Array], Array], rows: int) -> None:
    """Refuse a function whose value for a row depends on other rows, or on chance. `values_of` takes row numbers."""
    order = np.arange(rows)
    together = values_of(order)
    apart = np.concatenate([values_of(part[::-1])[::-1] for part in np.split(order, [1, rows // 3])])
    size = np.abs(together[np.isfinite(together)]).max(initial=0)
    if not np.allclose(together, apart, rtol=1e-4, atol=1e-6 * size, equal_nan=True):
        raise SettingError(setting, "must give each row a number that depends on that row alone, and not on chance.")


def digest_of_values(values: Array) -> str:
    """A hash by which two parties see that their functions agree. It ignores the last bits, which may differ."""
    finite = np.where(np.isfinite(values), values, 0)
    sums = [np.abs(finite).sum(), np.arcsinh(finite) @ np.sqrt(np.arange(1, len(values) + 1))]
    return hashlib.sha256(" ".join(f"{total:.5g}" for total in sums).encode()).hexdigest()
