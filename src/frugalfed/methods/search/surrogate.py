"""A quadratic model of the latest points, which ranks a population so that few of it need evaluating (Hansen 2019)."""

import numpy as np

from frugalfed.core.types import Array

# With more parameters, a full quadratic needs more points than a run has, and too long to fit.
_MOST_FOR_FULL = 24


def agreement(one: Array, other: Array) -> float:
    """How well two sets of values agree in their order, as Kendall's τ."""
    concordance = (np.sign(one[:, None] - one) * np.sign(other[:, None] - other)).sum()
    return float(concordance / max(len(one) * (len(one) - 1), 1))


class Surrogate:
    """A polynomial model of the latest values.

    It is linear at first. With more points it gains the squares of the parameters, and then all their products.
    """

    def __init__(self, size: int, population: int) -> None:
        self.points = np.empty((0, size))
        self.values = np.empty(0)
        # Each kind of model is the pairs of parameters whose products it has, as two arrays of indices.
        self._kinds = [(np.arange(0), np.arange(0)), (np.arange(size), np.arange(size))]
        if size <= _MOST_FOR_FULL:
            self._kinds.append(np.triu_indices(size))
        self._most = max(2 * (1 + size + len(self._kinds[-1][0])), population)

    def add(self, points: Array, values: Array) -> None:
        finite = np.isfinite(values)
        self.points = np.vstack([self.points, points[finite]])[-self._most :]
        self.values = np.append(self.values, values[finite])[-self._most :]

    def _terms(self, points: Array) -> Array:
        z = (points - self._centre) @ self._whitening
        return np.hstack([np.ones((len(z), 1)), z, z[:, self._pairs[0]] * z[:, self._pairs[1]]])

    def fit(self, centre: Array, whitening: Array) -> None:
        """Fit by least squares on the better points, with the best counting most.

        The fit is in coordinates where the points' spread is round, which `centre` and `whitening` give.
        """
        size = len(centre)
        count = len(self.values)
        used = np.argsort(self.values)[: max(int(0.75 * count + 1), size + 1)]
        self._centre = centre
        self._whitening = whitening
        affordable = [kind for kind in self._kinds if len(used) >= 1.1 * (1 + size + len(kind[0])) or not len(kind[0])]
        self._pairs = affordable[-1]
        weights = np.linspace(20, 1, len(used))
        terms = self._terms(self.points[used]) * weights[:, None]
        norms = np.linalg.norm(terms, axis=0) + 1e-300
        terms /= norms
        normal = terms.T @ terms + 1e-12 * np.eye(len(norms))
        right = terms.T @ (weights * (self.values[used] - self.values.min()))
        self._coefficients = np.linalg.solve(normal, right) / norms

    def __call__(self, points: Array) -> Array:
        """The model's values at the points, up to a constant."""
        return self._terms(points) @ self._coefficients

    def minimum(self) -> Array:
        """Where the slope is zero; or for a linear model, a step downhill."""
        size = len(self._centre)
        slope = self._coefficients[1 : size + 1]
        hessian = np.zeros((size, size))
        hessian[self._pairs] = self._coefficients[size + 1 :]
        if hessian.any():
            step = np.linalg.pinv(hessian + hessian.T, hermitian=True) @ slope
        else:
            step = slope * 2 * np.sqrt(size) / (np.linalg.norm(slope) + 1e-300)
        return self._centre - np.linalg.solve(self._whitening.T, step)
