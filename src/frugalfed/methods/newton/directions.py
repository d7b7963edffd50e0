"""Which directions among the coefficients the rows decide, and the Newton step in those."""

import numpy as np

from frugalfed.core.types import Array

# An input whose curvature is below this does not vary. It is well above the rounding of a masked sum.
_NO_CURVATURE = 1e-6
# Inputs repeat each other if their matrix of correlations has an eigenvalue below this.
_REPEATED = 3e-8
# A direction that keeps less than this share of its first curvature, with nothing left to gain, runs off to infinity.
_FLAT = 1e-6
_NOTHING_TO_GAIN = 1e-2
# A term is undecided if more than this share of its square lies along undecided directions.
_TOUCHED = 1e-7


class Directions:
    """The curvature of the total loss at one point, in directions that had a curvature of 1 at the start.

    Args:
        first_hessian: The Hessian where all coefficients are zero.
        hessian: The Hessian at the point.
        gradient: The gradient there.

    Attributes:
        rank: How many coefficients are left once those that repeat others are set aside.
        inverse: The Hessian's inverse, in the directions that are decided.
    """

    def __init__(self, first_hessian: Array, hessian: Array, gradient: Array) -> None:
        varies = np.diag(first_hessian) > _NO_CURVATURE
        self._sizes = np.sqrt(np.where(varies, np.diag(first_hessian), 1))
        correlations = first_hessian * np.outer(varies / self._sizes, varies / self._sizes)
        spreads, axes = np.linalg.eigh(correlations)
        distinct = spreads > _REPEATED
        self._repeated = axes[:, ~distinct]
        self.rank = int(distinct.sum())
        basis = axes[:, distinct] / np.sqrt(spreads[distinct]) / self._sizes[:, None]
        curvatures, turned = np.linalg.eigh(basis.T @ hessian @ basis)
        self._axes = basis @ turned
        curvatures = np.maximum(curvatures, _FLAT**2)
        gains = (gradient @ self._axes) ** 2 / curvatures
        self._flat = (curvatures < _FLAT) & (gains < _NOTHING_TO_GAIN)
        decided = self._axes[:, ~self._flat]
        self.inverse = decided / curvatures[~self._flat] @ decided.T

    def repeats(self, term: Array) -> bool:
        """Whether the rows cannot tell a term from others. The term's value is its product with the coefficients."""
        scaled = term / self._sizes
        return bool(np.sum((scaled @ self._repeated) ** 2) > _TOUCHED * (scaled @ scaled))

    def runs_off(self, term: Array) -> bool:
        """Whether a term's best value is infinite."""
        squares = (term @ self._axes) ** 2
        return bool(squares[self._flat].sum() > _TOUCHED * squares.sum())
