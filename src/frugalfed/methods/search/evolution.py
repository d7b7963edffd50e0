"""CMA-ES from the `cma` library, with a surrogate to spare evaluations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from frugalfed.core.types import Array
from frugalfed.methods.search.surrogate import Surrogate, agreement
from frugalfed.methods.search.trials import Stage, Trials

# The surrogate ranks the rest of a generation once its agreement with the true values reaches this.
_TRUSTED = 0.85


def usual_population(size: int) -> int:
    return 4 + int(3 * math.log(max(size, 2)))


class Evolution:
    """One run of CMA-ES, whose first points are `centre` + `shape` @ normals."""

    def __init__(self, trials: Trials, centre: Array, shape: Array, population: int) -> None:
        import cma

        self._trials = trials
        self._centre = centre
        self._shape = shape
        self._inverse = np.linalg.inv(shape)
        options: dict[str, Any] = {
            "popsize": population,
            "verbose": -9,
            "signals_filename": "",
            "CMA_mirrors": 0,
            "seed": np.nan,
            "randn": lambda *shape: trials.rng.standard_normal(shape),
        }
        self.es: Any = cma.CMAEvolutionStrategy(np.zeros(max(trials.size, 2)), 1.0, options)
        self.surrogate = Surrogate(trials.size, population)
        # The lowest value of each generation.
        self.lowest: list[float] = []

    def _placed(self, genes: Array) -> Array:
        """Convert the library's coordinates to the region's."""
        return self._centre + genes[..., : self._trials.size] @ self._shape.T

    @property
    def mean(self) -> Array:
        mean = self.es.gp.pheno(self.es.mean) if self._trials.follows_cma else self.es.mean
        return self._trials.region.clip(self._placed(mean))

    @property
    def spread(self) -> Array:
        """The matrix that turns normals into offsets from the mean."""
        size = self._trials.size
        axes = self.es.sm.B * self.es.sm.D
        if self._trials.follows_cma:
            # When its covariance is badly conditioned, the library moves a part of it into `sigma_vec` and `gp`.
            axes = np.reshape(self.es.sigma_vec.scaling, (-1, 1)) * axes
            if not self.es.gp.isidentity:
                axes = np.transpose([self.es.gp.pheno(axis) for axis in axes.T])
        return self.es.sigma * self._shape @ axes[:size, :size]

    def ask(self) -> Array:
        self._genes = self.es.ask()
        self._wanted = self._placed(np.array(self._genes))
        self.points = self._trials.region.clip(self._wanted)
        return self.points

    def tell(self, values: Array) -> None:
        """Rank the last points by their values. One that was out of bounds is penalised, to keep the mean near."""
        outside = np.square((self._wanted - self.points) / np.linalg.norm(self.spread, axis=1)).sum(axis=1)
        finite = values[np.isfinite(values)]
        quartile_range = np.subtract(*np.percentile(finite, [75, 25])) if len(finite) and outside.any() else 0
        scale = quartile_range or 1e-300
        ranks = np.lexsort([outside, values + scale * outside / self._trials.size]).argsort()
        self.es.tell(self._genes, ranks.tolist())

    def generation(self, evaluate: Callable[[Array], Stage[Array]]) -> Stage[Array]:
        """Evaluate the most promising points, in growing batches, until the surrogate ranks the latest ones well."""
        points = self.ask()
        model = self.surrogate
        values = np.full(len(points), np.nan)
        waiting = np.arange(len(points))
        centre = self.mean
        whitening = np.linalg.inv(self.spread).T
        # The number of points that will have been evaluated after the next batch.
        total = max(1 + len(points) // 50, 4 - len(model.values))
        while len(waiting):
            if len(model.values) > 2:
                waiting = waiting[np.argsort(model(points[waiting]))]
            evaluated = len(points) - len(waiting)
            batch, waiting = np.split(waiting, [total - evaluated])
            values[batch] = yield from evaluate(points[batch])
            model.add(points[batch], values[batch])
            if len(model.values) > 2:
                model.fit(centre, whitening)
                recent = int(max(15, min(1.2 * total, 0.75 * len(points))))
                if not np.isinf(values).any() and self._ranks_well(recent):
                    break
            total += math.ceil(total / 2)
        self.lowest.append(float(np.nanmin(values)))
        self.tell(model(points) if len(waiting) else values)
        if len(model.values) > 2:
            self._inject_minimum()
        return values

    def _ranks_well(self, recent: int) -> bool:
        """Whether the surrogate puts its `recent` latest points in nearly their true order."""
        model = self.surrogate
        return agreement(model(model.points[-recent:]), model.values[-recent:]) >= _TRUSTED

    def _inject_minimum(self) -> None:
        """Put the surrogate's minimum into the next generation."""
        minimum = self._trials.region.clip(self.surrogate.minimum())
        genes = self._inverse @ (minimum - self._centre)
        if np.isfinite(genes).all():
            genes = np.resize(genes, self.es.N)
            self.es.inject([self.es.gp.geno(genes) if self._trials.follows_cma else genes])

    def degenerate(self) -> bool:
        """Whether the points no longer differ in a way that can be computed with."""
        region = self._trials.region
        sizes = np.linalg.norm(self.spread, axis=1)
        tiny = sizes < np.maximum(1e-13 * np.maximum(abs(self.mean), region.typical), 0.05 * region.grain)
        return bool(tiny.all() or self.es.sm.condition_number > 1e14 or not sizes.max() < 1e100)

    def settled(self) -> bool:
        """Whether the lowest values have stopped changing, or change too little to pass the best so far."""
        window = 5 + math.ceil(10 * self._trials.size / self.es.popsize)
        lowest = min(self.lowest[-window:], default=0)
        highest = max(self.lowest[-window:], default=0)
        enough = max(1e-11 * abs(lowest), 0.05 * (lowest - self._trials.best.value))
        return (len(self.lowest) >= window and not highest - lowest > enough) or self.degenerate()
