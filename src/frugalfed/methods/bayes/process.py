"""A Gaussian process over points and sites.

A site's value is a function that all sites share, plus a function of its own, plus a constant of its own, plus noise.
Both functions have a Matérn 5/2 kernel with one length for each parameter. scikit-learn's process is not used, since
its fit builds an n × n matrix for every length, where one is enough.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import expit

from frugalfed.core.types import Array

# The settings are logarithms: of each parameter's length, and then of the three variances at these places.
_LENGTHS = slice(-3)
_OWN = -3
_NOISE = -2
_REMOTE = -1
# The variance of a site's constant. It is so large that the site's first call tells nothing else.
_CONSTANT = 10.0
_FITTING_STEPS = 8


class Inputs(NamedTuple):
    """Calls as the process sees them.

    Attributes:
        features: A row for each call. A choice has a column for each option.
        owners: The parameter that each column belongs to.
        sites: Each call's site.
        remoteness: How far each call is from the best point. Far ones may get more noise, so that a cliff over there
            does not spoil the fit over here.
    """

    features: Array
    owners: Array
    sites: Array
    remoteness: Array

    @property
    def same_site(self) -> Array:
        return self.sites[:, None] == self.sites

    @property
    def freedom(self) -> int:
        """The calls that are left once each site's constant is known."""
        return max(len(self.sites) - len(np.unique(self.sites)), 1)


def first_settings(parameters: int) -> Array:
    """The prior's centre. Lengths grow with the number of parameters, as distances do."""
    return np.append(np.full(parameters, np.log(0.25 * np.sqrt(parameters))), [-2.0, -8.0, -2.0])


def _prior(settings: Array) -> tuple[float, Array]:
    """The prior's negative logarithm, and its gradient. The lengths can grow together more easily than apart."""
    parameters = len(settings[_LENGTHS])
    offsets = settings - first_settings(parameters)
    common = offsets[_LENGTHS].mean()
    by_length = (offsets[_LENGTHS] - common) / 0.5**2 + common / parameters
    gradient = np.append(by_length, offsets[_OWN:] / np.square([1.5, 5.0, 3.0]))
    return float(gradient @ offsets / 2), gradient


def _stretched(features: Array, owners: Array, settings: Array) -> Array:
    return features * (np.sqrt(5) * np.exp(-settings[owners]))


def _matern(distances: Array) -> Array:
    return (1 + distances + distances**2 / 3) * np.exp(-distances)


def _covariance(kernel: Array, overlap: Array, settings: Array) -> Array:
    """Between two weighted means of sites. `overlap` is the product of their weights, or 1 for a site with itself."""
    own = expit(settings[_OWN])
    return (1 - own) * kernel + overlap * (own * kernel + _CONSTANT)


def _root(kernel: Array, inputs: Inputs, settings: Array) -> Array:
    """The Cholesky factor of the calls' covariance."""
    covariance = _covariance(kernel, inputs.same_site, settings)
    covariance[np.diag_indices(len(kernel))] += np.exp(settings[_NOISE]) + np.exp(settings[_REMOTE]) * inputs.remoteness
    return cholesky(covariance, lower=True, check_finite=False)


def _kernel(one: Array, other: Array, owners: Array, settings: Array) -> Array:
    return _matern(cdist(_stretched(one, owners, settings), _stretched(other, owners, settings)))


def _levels(values: Array, sites: Array, least: int = 0) -> Array:
    """Each site's mean value. One with no values gets the mean of all."""
    counts = np.bincount(sites, minlength=least)
    return np.where(counts, np.bincount(sites, values, least) / np.maximum(counts, 1), values.mean())


def misfit(settings: Array, inputs: Inputs, values: Array) -> tuple[float, Array]:
    """The negative log posterior of the settings, at the likeliest overall variance, and its gradient."""
    stretched = _stretched(inputs.features - inputs.features[0], inputs.owners, settings)
    distances = cdist(stretched, stretched)
    kernel = _matern(distances)
    root = _root(kernel, inputs, settings)
    weights = cho_solve((root, True), values, check_finite=False)
    variance = values @ weights / inputs.freedom + 1e-12
    inverse = lapack.dpotri(root, lower=True)[0]
    inverse += np.tril(inverse, -1).T
    # The misfit's derivative in each entry of the covariance.
    by_entry = (inverse - np.outer(weights, weights / variance)) / 2
    between_sites = by_entry * ~inputs.same_site
    own = expit(settings[_OWN])
    by_pair = (by_entry - own * between_sites) * (1 + distances) * np.exp(-distances) / 3
    by_column = 2 * (by_pair.sum(axis=1) @ stretched**2 - (stretched * (by_pair @ stretched)).sum(axis=0))
    by_variance = [
        -own * (1 - own) * np.vdot(between_sites, kernel),
        np.exp(settings[_NOISE]) * by_entry.trace(),
        np.exp(settings[_REMOTE]) * by_entry.diagonal() @ inputs.remoteness,
    ]
    penalty, penalty_gradient = _prior(settings)
    value = inputs.freedom / 2 * np.log(variance) + np.log(root.diagonal()).sum() + penalty
    return value, np.append(np.bincount(inputs.owners, by_column), by_variance) + penalty_gradient


def fitted(inputs: Inputs, values: Array, settings: Array) -> Array:
    """Better settings. A few steps are enough, since each round goes on from the last one's."""
    centred = values - _levels(values, inputs.sites)[inputs.sites]
    if not centred.std() > 1e-12 * abs(values).max():
        return settings
    bounds = [(-9, 9)] * len(settings[_LENGTHS]) + [(-12, 5), (-23, 2), (-35, 8)]
    steps = _FITTING_STEPS * (3 if len(values) < 60 else 1)
    options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-5}
    arguments = (inputs, centred / centred.std())
    return minimize(misfit, settings, arguments, "L-BFGS-B", jac=True, bounds=bounds, options=options).x


def log_likelihoods(inputs: Inputs, versions: Array, settings: Array) -> Array:
    """The log likelihood, up to a constant, of each row of `versions`, which is one version of the values."""
    centred = np.array([values - _levels(values, inputs.sites)[inputs.sites] for values in versions])
    root = _root(_kernel(inputs.features, inputs.features, inputs.owners, settings), inputs, settings)
    whitened = solve_triangular(root, centred.T, lower=True, check_finite=False)
    return -inputs.freedom / 2 * np.log(np.square(whitened).sum(axis=0) + 1e-300)


class Process:
    """What these values say of each site's function, without its noise.

    Only the first `sites` sites are predicted. Where a method takes `shares`, that has a row for each point, with the
    weights of a mean over those sites.

    Attributes:
        lengths: For each parameter, the distance over which the functions stay alike.
        own_share: The share of a site's variation that the other sites do not have.
        noise: The noise's variance, as a share of that variation.
    """

    def __init__(self, inputs: Inputs, values: Array, settings: Array, sites: int) -> None:
        self._inputs = inputs
        self._settings = settings
        self.lengths = np.exp(settings[_LENGTHS])
        self.own_share = float(expit(settings[_OWN]))
        self.noise = float(np.exp(settings[_NOISE]))
        levels = _levels(values, inputs.sites, sites)
        centred = values - levels[inputs.sites]
        self._levels = levels[:sites]
        self._root = _root(self.kernel(inputs.features), inputs, settings)
        self._weights = cho_solve((self._root, True), centred, check_finite=False)
        self._variance = max(centred @ self._weights / inputs.freedom, 1e-24)
        # For each call, a row that marks its site.
        self._members = (inputs.sites[:, None] == np.arange(sites)).astype(float)

    def kernel(self, features: Array) -> Array:
        """The kernel between each of these points and each call."""
        return _kernel(features, self._inputs.features, self._inputs.owners, self._settings)

    def means(self, kernel: Array) -> Array:
        """For each point, each site's expected value."""
        shared = (1 - self.own_share) * kernel @ self._weights
        own = (self.own_share * kernel + _CONSTANT) * self._weights @ self._members
        return self._levels + shared[:, None] + own

    def _explained(self, kernel: Array, shares: Array) -> Array:
        covariance = _covariance(kernel, shares @ self._members.T, self._settings)
        return solve_triangular(self._root, covariance.T, lower=True, check_finite=False)

    def spreads(self, kernel: Array, shares: Array) -> Array:
        """For each point, the standard deviation of the weighted mean."""
        before = _covariance(np.ones(len(kernel)), np.square(shares).sum(axis=1), self._settings)
        after = before - np.square(self._explained(kernel, shares)).sum(axis=0)
        return np.sqrt(self._variance * np.maximum(after, 1e-14 * before))

    def errors(self, features: Array, shares: Array, normals: Array) -> Array:
        """Joint draws of the weighted mean's error at these points. Each column of `normals` gives one."""
        among = _kernel(features, features, self._inputs.owners, self._settings)
        explained = self._explained(self.kernel(features), shares)
        covariance = _covariance(among, shares @ shares.T, self._settings) - explained.T @ explained
        variances, axes = np.linalg.eigh(covariance)
        return axes * np.sqrt(self._variance * np.maximum(variances, 0)) @ normals
