"""The order of a search's stages. It does not depend on the budget, so a longer run only adds to a shorter one."""

import itertools
from contextlib import suppress

import numpy as np

from frugalfed.core.types import Array
from frugalfed.methods.search.evolution import Evolution, usual_population
from frugalfed.methods.search.noise import search_with_noise
from frugalfed.methods.search.quasi_newton import Descent, descend
from frugalfed.methods.search.trials import Exhausted, Noisy, Stage, Trials

_SPREAD, _DRAWS_AT_THE_START = 0.2, 4


def search(trials: Trials) -> Stage[None]:
    with suppress(Exhausted):
        # A failure may be the draw's fault, and then it would recur at every point.
        for sample in trials.new_samples(_DRAWS_AT_THE_START):
            trials.sample = sample
            _, trials.best = yield from trials.drawn(trials.region.start[None], trials.sample)
            if np.isfinite(trials.best.value):
                break
        try:
            yield from _search_without_noise(trials)
        except Noisy:
            yield from search_with_noise(trials)


def _local(trials: Trials, point: Array, value: float) -> Stage[Descent]:
    """Descend in the real parameters, and step each integer up and down, for as long as either helps."""
    region = trials.region
    steps = np.vstack([np.eye(trials.size), -np.eye(trials.size)])[np.tile(region.grain > 0, 2)]
    while True:
        found = yield from descend(trials, point, value)
        point, value, stride = found.point, found.value, 1
        while len(steps):
            neighbours = region.of(region.x(point, stride * steps))
            if (values := (yield from trials.values(neighbours))).min() < value:
                point, value, stride = neighbours[values.argmin()], values.min(), 2 * stride
            elif (stride := stride // 4 or stride // 2) == 0:
                break
        if point is found.point:
            return found


def _basin_shape(start: Array, first_value: float, found: Descent) -> Array | None:
    """The Hessian's inverse root, if its bowl reaches about as far as the start. A narrower one is only a ripple."""
    way = found.point - start
    if found.hessian is None or not way @ found.hessian @ way / 2 < 30 * (first_value - found.value):
        return None
    curvatures, axes = np.linalg.eigh(found.hessian)
    lengths = np.maximum(curvatures, 1e-8 * curvatures.max()) ** -0.5
    return axes * lengths / np.sqrt(np.mean(lengths**2))


def _search_without_noise(trials: Trials) -> Stage[None]:
    """Descend from the start, then run CMA-ES with ever larger populations, between descents from random points.

    Those descents get a `share` of the points, which is larger among wide basins and grows when they pay.
    """
    region, size, (start, first_value, _) = trials.region, trials.size, trials.best
    shape = _basin_shape(start, first_value, (yield from _local(trials, start, first_value)))
    share, spent, began = 0.15 if shape is None else 0.5, 0, trials.count
    centre, shape = trials.best.point, np.eye(size) if shape is None else shape
    for restart in itertools.count():
        population = int(usual_population(size) * 1.5 * 2 ** min(restart, 5))
        evolution, before = Evolution(trials, centre, _SPREAD * shape, population), trials.best
        while not evolution.settled():
            yield from evolution.generation(trials.values)
            if spent + 5 * size < share * (trials.count - began):
                count, best, point = trials.count, trials.best.value, region.anywhere(trials.rng, start)
                found = yield from _local(trials, point, (yield from trials.values(point[None]))[0])
                spent += trials.count - count
                share *= 1.5 if found.value < best else 0.7 if min(evolution.lowest) <= best else 1
                share = min(share, 0.75)
        if trials.best is not before and region.grain.any():
            yield from _local(trials, trials.best.point, trials.best.value)
        centre, shape = region.anywhere(trials.rng, trials.best.point), np.eye(size)
