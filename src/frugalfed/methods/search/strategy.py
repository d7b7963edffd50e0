"""The order of a search's stages. It does not depend on the budget, so a longer run only adds to a shorter one."""

import itertools
from contextlib import suppress

import numpy as np

from frugalfed.core.types import Array
from frugalfed.methods.search.evolution import Evolution, usual_population
from frugalfed.methods.search.noise import search_with_noise
from frugalfed.methods.search.quasi_newton import Descent, descend
from frugalfed.methods.search.trials import Exhausted, Noisy, Stage, Trials

_SPREAD = 0.2
_DRAWS_AT_THE_START = 4


def search(trials: Trials) -> Stage[None]:
    """The whole search: evaluate the start, and then assume that there is no noise until some shows."""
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
        descent = yield from descend(trials, point, value)
        point = descent.point
        value = descent.value
        stride = 1
        while len(steps) and stride:
            neighbours = region.of(region.x(point, stride * steps))
            values = yield from trials.values(neighbours)
            if values.min() < value:
                point = neighbours[values.argmin()]
                value = values.min()
                stride *= 2
            else:
                stride = stride // 4 or stride // 2
        if point is descent.point:
            return descent


def _basin_shape(start: Array, first_value: float, descent: Descent) -> Array | None:
    """The Hessian's inverse root, if its bowl reaches about as far as the start. A narrower one is only a ripple."""
    way = descent.point - start
    if descent.hessian is None or not way @ descent.hessian @ way / 2 < 30 * (first_value - descent.value):
        return None
    curvatures, axes = np.linalg.eigh(descent.hessian)
    lengths = np.maximum(curvatures, 1e-8 * curvatures.max()) ** -0.5
    return axes * lengths / np.sqrt(np.mean(lengths**2))


def _search_without_noise(trials: Trials) -> Stage[None]:
    """Descend from the start, then run CMA-ES with ever larger populations, between descents from random points.

    Those descents get a `share` of the points, which is larger among wide basins and grows when they pay.
    """
    region = trials.region
    size = trials.size
    start, first_value, _ = trials.best
    descent = yield from _local(trials, start, first_value)
    basin = _basin_shape(start, first_value, descent)
    share = 0.15 if basin is None else 0.5
    shape = np.eye(size) if basin is None else basin
    centre = trials.best.point
    first_count = trials.count
    spent_on_descents = 0
    for restart in itertools.count():
        population = int(usual_population(size) * 1.5 * 2 ** min(restart, 5))
        evolution = Evolution(trials, centre, _SPREAD * shape, population)
        if restart and evolution.degenerate():
            # Even a fresh population's points would be all the same.
            raise Exhausted
        best_at_restart = trials.best
        while not evolution.settled():
            yield from evolution.generation(trials.values)
            if spent_on_descents + 5 * size < share * (trials.count - first_count):
                count_before = trials.count
                lowest_before = trials.best.value
                point = region.anywhere(trials.rng, start)
                values = yield from trials.values(point[None])
                descent = yield from _local(trials, point, values[0])
                spent_on_descents += trials.count - count_before
                if descent.value < lowest_before:
                    share = min(share * 1.5, 0.75)
                elif min(evolution.lowest) <= lowest_before:
                    share *= 0.7
        if trials.best is not best_at_restart and region.grain.any():
            yield from _local(trials, trials.best.point, trials.best.value)
        centre = region.anywhere(trials.rng, trials.best.point)
        shape = np.eye(size)
