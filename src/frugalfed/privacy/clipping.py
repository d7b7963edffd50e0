"""Bound what one unit can add to a sum."""

import numpy as np

from frugalfed.core.types import Array


def clipped(values: Array, limit: float) -> Array:
    """Shortened along the last axis, in float64. What is not finite becomes zero, or no noise would hide it."""
    values = np.where(np.isfinite(values).all(axis=-1, keepdims=True), values, 0).astype(np.float64)
    return values * (limit / np.maximum(np.linalg.norm(values, axis=-1, keepdims=True), limit))
