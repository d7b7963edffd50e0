"""The report's part on a search: its best cost against calls, and which parameters mattered."""

import base64
from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from frugalfed.core.call_log import CallLog
from frugalfed.core.space import Space
from frugalfed.core.types import Array
from frugalfed.methods.bayes.belief import Calls, without_penalty
from frugalfed.methods.bayes.method import MOST_PARAMETERS
from frugalfed.methods.bayes.process import Inputs, Process, first_settings, fitted
from frugalfed.methods.bayes.terrain import Terrain
from frugalfed.reports.display import panel
from frugalfed.reports.plots import Panel, draw
from frugalfed.reports.sites import Runs, Table
from frugalfed.storage.outcome import Outcome

_MOST_CALLS = 350
# Points count as one if they are in the same cell of a grid with so many steps.
_GRID = 50
_FITS = 3
_SWAPS = 300


def search_curves(runs: Runs) -> Iterator[tuple[str, str]]:
    """A title and an image, if any of the runs is a search."""
    searches = {name: [run.history for run in by_seed] for name, by_seed in runs.items() if by_seed[0].costs}
    if best := panel(searches, "loss", "function_calls"):
        shown = Panel(best.curves, "Calls, at all sites together", "Mean cost of the answer", log_y=best.log_y)
        yield "Best cost against calls", base64.b64encode(draw([shown], "svg")).decode()


def search_tables(runs: Runs) -> dict[str, Table]:
    """Tables on the first run, if it is a search."""
    run = next(iter(runs.values()))[0]
    shares = sorted(importance(run).items(), key=lambda entry: -entry[1])
    rows = [[name, f"{share:.0%}"] for name, share in shares]
    return {"Which parameters mattered": (["Parameter", "Share of the cost's variation within the ranges tried"], rows)}


def importance(run: Outcome) -> dict[str, float]:
    """Each parameter's share in how much a model of the mean cost changes when that parameter alone is swapped.

    It is empty if the points are too few to tell.
    """
    if not run.log or not run.costs or not 2 <= run.log["points"].shape[1] <= MOST_PARAMETERS:
        return {}
    log = CallLog.of(run.log)
    names = list(run.parameters) or [f"x{place}" for place in range(log.points.shape[1])]
    with np.errstate(all="ignore"), threadpool_limits(1, "blas"):
        space = _space_tried(run, log.points, names)
        log = log._replace(points=log.points / space.scale)
        terrain = Terrain(space, log.points[0])
        calls = _spread_calls(log, terrain)
        if len(np.unique(calls.points, axis=0)) <= 2 * len(names):
            return {}
        process = _process_of(calls, terrain, len(run.costs))
        shares = np.random.default_rng(0).random((2, _SWAPS, len(names)))
        before, others = terrain.within((terrain.low, terrain.high), shares)
        swapped = [np.where(alone, others, before) for alone in np.eye(len(names), dtype=bool)]
        kernels = (process.kernel(terrain.features(some)) for some in (before, *swapped))
        unswapped, *costs = (process.means(kernel).mean(axis=1) for kernel in kernels)
        changes = np.square(costs - unswapped).mean(axis=1)
    return dict(zip(names, (changes / changes.sum()).tolist(), strict=True)) if changes.sum() > 1e-20 else {}


def _process_of(calls: Calls, terrain: Terrain, sites: int) -> Process:
    """A model of the costs themselves. The search's own is of their logarithm, and is exact only near the answer."""
    inputs = Inputs(terrain.features(calls.points), terrain.owners, calls.sites, np.zeros(len(calls.sites)))
    costs = calls.costs / (abs(calls.costs).max() or 1)
    settings = first_settings(terrain.start.size)
    for _ in range(_FITS):
        settings = fitted(inputs, costs, settings)
    return Process(inputs, costs, settings, sites)


def _space_tried(run: Outcome, points: Array, names: list[str]) -> Space:
    """The smallest box that holds the points."""
    choice = np.isin(names, list(run.summary.get("options", {})))
    on_log_scale = np.isin(np.arange(len(names)), run.settings.get("log_scale", []))
    low = np.where(choice, 0, points.min(axis=0))
    high = points.max(axis=0)
    scale = np.where(high > low, high - low, 1)
    return Space(low, high, scale, choice, on_log_scale, choice)


def _spread_calls(log: CallLog, terrain: Terrain) -> Calls:
    """The calls that have a cost, without the crowd that a search leaves near its answer."""
    points = terrain.of(log.points)
    _, rows = np.unique(np.rint(points * _GRID), axis=0, return_index=True)
    kept, sites = np.nonzero(np.isfinite(without_penalty(log.values[rows])))
    calls = Calls(points[rows[kept]], sites, log.values[rows[kept], sites], np.empty((len(sites), 0)))
    return calls.only(np.random.default_rng(0).permutation(len(sites))[:_MOST_CALLS])
