"""ff.minimize against pooled optimisers on COCO's 24 BBOB functions, at 200 calls a site for each dimension.

Each function is the mean of three sites' costs. A pooled optimiser asks every site about every point.
The score is the share of 41 gaps to the optimum, from 1e2 to 1e-6, that the returned point is within.
"""

import argparse
import itertools
import json
import warnings
from contextlib import suppress
from multiprocessing import Pool
from pathlib import Path

import cma
import cocoex
import numpy as np
import scipy.optimize
from threadpoolctl import threadpool_limits

import frugalfed as ff
from frugalfed.reports.curves import Band
from frugalfed.reports.plots import Panel, draw

GAPS, CALLS = np.logspace(2, -6, 41), 200
# Each site's share of the function, and a tilt of its own. The shares average 1 and the tilts 0.
SITES = ((0.5, 1.0), (1.0, -3.0), (1.5, 2.0))
NOISES = ("added", "multiplied", "seeded")


class Spent(Exception):
    pass


class Task:
    """`added` and `multiplied` noise ignore the site's `rng`. `seeded` noise draws from it, and moves the point too."""

    def __init__(self, function, dimension, instance, noise):
        self._function, self.noise = cocoex.BareProblem("bbob", function, dimension, instance), noise
        self.optimum, self.seed = self._function.best_value(), 100 * function + instance
        self.x0, self.budget, self.rng = np.zeros(dimension), CALLS * dimension, np.random.default_rng(self.seed)
        self.sites = [lambda x, rng, site=site: self._cost(x, rng, *site) for site in SITES]
        self.calls, self.best = 0, (np.inf, self.x0)

    def gap(self, x):
        return self._function(np.asarray(x, float)) - self.optimum

    def _cost(self, x, rng, share, tilt):
        if self.noise == "seeded":
            gap = self.gap(x + rng.normal(0, 0.01, x.size)) + rng.normal(0, 0.1)
        elif self.noise == "multiplied":
            gap = self.gap(x) * self.rng.lognormal(0, 0.3)
        else:
            gap = self.gap(x) + (self.rng.normal(0, 0.1) if self.noise else 0)
        return share * gap + self.optimum + tilt * x.mean()

    def pooled(self, x):
        """Without noise, a point within the last gap cannot be bettered, so the search may end there."""
        if self.calls == self.budget or (not self.noise and self.best[0] - self.optimum < GAPS[-1] / 2):
            raise Spent
        self.calls += 1
        draws = self.rng.spawn(3) if self.noise == "seeded" else [None] * 3
        value = np.mean([site(np.asarray(x), rng) for site, rng in zip(self.sites, draws, strict=True)])
        self.best = (value, np.array(x)) if value < self.best[0] else self.best
        return value

    def starts(self):
        yield self.x0
        while True:
            yield self.rng.uniform(-4, 4, self.x0.size)


def _cma_arguments(task):
    starts = task.starts()
    return task.pooled, lambda: next(starts), 2, {"seed": task.seed, "verbose": -9}


def lq_cma(task):
    objective, start, sigma, options = _cma_arguments(task)
    # Restarts are made here, since the library's own would repeat the seed.
    with suppress(Spent):
        for restart in itertools.count():
            size = (4 + int(3 * np.log(task.x0.size))) * 2**restart
            cma.fmin_lq_surr2(objective, start(), sigma, options | {"seed": task.seed + restart, "popsize": size})
    return task.best[1]


def slsqp(task):
    with suppress(Spent):
        for start in task.starts():
            bounds, options = [(-5, 5)] * start.size, {"ftol": 1e-11, "maxiter": task.budget}
            scipy.optimize.minimize(task.pooled, start, method="SLSQP", bounds=bounds, options=options)
    return task.best[1]


def noisy_cma(task):
    """Its answer is the distribution's mean, as its authors advise under noise."""
    means = [task.x0]
    with suppress(Spent):
        cma.fmin2(*_cma_arguments(task), noise_handler=True, callback=lambda es: means.append(es.mean.copy()))
    return means[-1]


def _solved(task):
    return lambda record: not task.noise and record.get("loss", np.inf) - task.optimum < GAPS[-1] / 2


def minimize(task):
    bounds, calls = [(-5, 5)] * task.x0.size, len(SITES) * task.budget
    return ff.minimize(
        task.sites, task.x0, bounds, max_calls=calls, seed=task.seed, threads=1, progress=False, callback=_solved(task)
    ).x


def _zeroth_order(method):
    def solve(task):
        problem, calls = ff.BlackBox(task.sites, task.x0, bounds=(-5, 5)), len(SITES) * task.budget
        return ff.run(problem, method, max_calls=calls, seed=task.seed, threads=1, progress=False).x

    return solve


SOLVERS = {
    "ff.minimize": minimize,
    "lq-CMA-ES": lq_cma,
    "SLSQP": slsqp,
    "CMA-ES for noise": noisy_cma,
    "FedRZO": _zeroth_order(ff.FedRZO()),
}


def score(job):
    solver, *case = job
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore")
        task = Task(*case)
        return float(np.mean(task.gap(SOLVERS[solver](task)) <= GAPS))


def scores(pool, folder, solver, dimension, noise, instances):
    """For each function and instance. They are kept in `folder`, since the peers take an hour."""
    file = folder / f"{solver} {dimension} {noise or 'exact'} {len(instances)}.json"
    if not file.exists():
        jobs = [(solver, function, dimension, instance, noise) for function in range(1, 25) for instance in instances]
        file.write_text(json.dumps(pool.map(score, jobs, 1)))
    return json.loads(file.read_text())


def by_size(pool):
    """The factor by which each method shrinks the gap, with 2,000 calls a site whatever the size."""
    for kind, size in itertools.product(SHAPES, (30, 100, 300, 1000)):
        found = pool.map(shrinking, [(name, kind, size, seed) for name in METHODS for seed in range(3)], 1)
        print(
            kind,
            size,
            dict(zip(METHODS, np.median(np.reshape(found, (-1, 3)), axis=1).round(1).tolist(), strict=True)),
            flush=True,
        )


METHODS = {"FedSearch": ff.FedSearch(), "FedRZO": ff.FedRZO(), "FedRZOScalar": ff.FedRZOScalar()}
SHAPES = {"smooth": np.square, "kinked": np.abs, "noisy": np.square}


def shrinking(job):
    name, kind, size, seed = job
    rng, weights = np.random.default_rng(seed), np.logspace(0, 2, size)
    best = rng.uniform(-2, 2, size)

    def gap(x):
        return weights @ SHAPES[kind](x - best)

    sites = [lambda x, _: gap(x) * rng.lognormal(0, 0.001 * (kind == "noisy"))] * 3
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        x = ff.minimize(
            sites,
            np.zeros(size),
            [(-5, 5)] * size,
            max_calls=6000,
            seed=seed,
            method=METHODS[name],
            threads=1,
            progress=False,
        ).x
    return gap(0) / max(gap(x), gap(0) / 1e6)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, default=Path("results/bbob"), help="where scores are kept between runs")
    parser.add_argument("--picture", type=Path, default=Path("docs/black-boxes.png"))
    parser.add_argument("--processes", type=int)
    options, dimensions, exact = parser.parse_args(), (2, 5, 10, 20), {}
    options.keep.mkdir(parents=True, exist_ok=True)
    with Pool(options.processes) as pool:

        def mean(*case):
            return np.mean(scores(pool, options.keep, *case, (1, 2, 3)))

        for solver in ("ff.minimize", "FedRZO", "SLSQP", "lq-CMA-ES"):
            exact[solver] = np.array([mean(solver, dimension, None) for dimension in dimensions])
            print(solver, (100 * exact[solver]).round(1), f"mean {exact[solver].mean():.1%}", flush=True)
        better = np.maximum(exact["SLSQP"], exact["lq-CMA-ES"])
        print(
            "over the better peer:",
            (exact["ff.minimize"] / better).round(3),
            exact["ff.minimize"].mean() / better.mean(),
        )
        for solver in ("ff.minimize", "lq-CMA-ES"):
            more = np.reshape(scores(pool, options.keep, solver, 2, None, (1, 2, 3, *range(7, 13))), (24, -1))
            error = np.sqrt(more.var(axis=1, ddof=1).mean() / more.size)
            print(solver, f"with 2 parameters, on nine instances: {more.mean():.1%} ± {error:.1%}", flush=True)
        for solver in ("ff.minimize", "CMA-ES for noise", "FedRZO"):
            print(solver, {noise: f"{mean(solver, 5, noise):.1%}" for noise in NOISES}, flush=True)
        curves = {solver: Band.of(dimensions, [shares]) for solver, shares in exact.items()}
        options.picture.write_bytes(draw([Panel(curves, "Parameters", "Targets reached", percent=True)], "png"))
        by_size(pool)


if __name__ == "__main__":
    main()
