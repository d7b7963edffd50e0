"""ff.minimize against pooled optimisers on costly sums, with the calls of 15, 30 and 60 points at every site.

Regret is the gap from the answer's true cost to the least known, as a share of a random allowed point's median gap.
It is kept between 0.01% and 100%, and an answer that breaks a limit counts as 100%. Each seed has its own start.
No solver here depends on its budget, so one run gives all the budgets.
"""

import argparse
import json
import time
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import scipy.optimize
from costly_sums import CONFIRM, DESIGN, as_one_site
from threadpoolctl import threadpool_limits

import frugalfed as ff

BUDGETS = (15, 30, 60)
LEAST_REGRET = 1e-4
SEEDS = 10
# These are also run as one site, whose cost is the mean. That is the same problem to a peer, unless it prunes.
AS_ONE_SITE = ("controller", "epidemic", "beam", "river")


class Spent(Exception):
    pass


def parameters_at(problem, shares):
    """The parameters at a point of the unit cube."""
    parameters = {}
    for (name, allowed), share in zip(problem.bounds.items(), np.clip(shares, 0, 1).tolist(), strict=True):
        if isinstance(allowed, ff.Choice):
            parameters[name] = allowed.options[min(int(share * len(allowed.options)), len(allowed.options) - 1)]
        elif allowed.log:
            parameters[name] = min(allowed.low * (allowed.high / allowed.low) ** share, allowed.high)
        else:
            parameters[name] = allowed.low + share * (allowed.high - allowed.low)
    return parameters


def truth(problem, parameters):
    """The expected mean cost, and each limit at its worst site."""
    costs, limits = zip(*(problem.cost(parameters, site, None) for site in range(problem.sites)), strict=True)
    return np.mean(costs), np.max(limits, axis=0)


def true_cost(problem, parameters):
    cost, limits = truth(problem, parameters)
    return float(cost) if (limits <= 0).all() else np.inf


class Trial:
    """One peer's run. `answers` has the calls and the parameters of each allowed point that was the best so far."""

    def __init__(self, problem, seed, points=BUDGETS[-1]):
        self.problem = problem
        self.seed = seed
        self.rng = np.random.default_rng(seed)
        self.start = self.rng.uniform(0.1, 0.9, len(problem.bounds))
        self.budget = points * problem.sites
        self.calls = 0
        self.lowest = np.inf
        self.answers = []

    def ask_all(self, parameters, give_up=lambda site, cost: False):
        results = []
        for site in self.rng.permutation(self.problem.sites).tolist():
            if self.calls == self.budget:
                raise Spent
            self.calls += 1
            results.append(self.problem.cost(parameters, site, self.rng))
            if give_up(site, results[-1][0]):
                break
        costs, limits = zip(*results, strict=True)
        mean = float(np.mean(costs))
        worst = np.max(limits, axis=0)
        if len(costs) == self.problem.sites and mean < self.lowest and (worst <= 0).all():
            self.lowest = mean
            self.answers.append((self.calls, parameters))
        return mean, worst


def _cobyqa_from(start, evaluate, radius):
    known = {}

    def at(x):
        if x.tobytes() not in known:
            known[x.tobytes()] = evaluate(x)
        return known[x.tobytes()]

    # A small margin, or it would close in on a limit from the wrong side.
    limits = [scipy.optimize.NonlinearConstraint(lambda x: at(x)[1], -np.inf, -1e-4)] if len(at(start)[1]) else []
    options = {"initial_tr_radius": radius, "maxfev": 60 * len(start)}
    bounds = [(0, 1)] * len(start)
    scipy.optimize.minimize(
        lambda x: at(x)[0], start, method="COBYQA", bounds=bounds, constraints=limits, options=options
    )


def cobyqa(trial, radius):
    """It starts anew from a random point if it ends early. A choice is a rounded number to it."""
    start = trial.start
    while True:
        _cobyqa_from(start, lambda x: trial.ask_all(parameters_at(trial.problem, x)), radius)
        start = trial.rng.uniform(0.1, 0.9, len(start))


def optuna_study(trial, gp=False, pruning=False):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    problem = trial.problem
    shared = {"seed": trial.seed, "n_startup_trials": 5}
    if gp:
        sampler = optuna.samplers.GPSampler(deterministic_objective=not problem.noisy, **shared)
    else:
        sampler = optuna.samplers.TPESampler(multivariate=True, **shared)
    study = optuna.create_study(sampler=sampler, pruner=optuna.pruners.WilcoxonPruner(p_threshold=0.1))
    study.enqueue_trial(parameters_at(problem, trial.start))

    def objective(asked):
        def give_up(site, cost):
            asked.report(cost, site)
            return asked.should_prune()

        parameters = {
            name: asked.suggest_categorical(name, allowed.options)
            if isinstance(allowed, ff.Choice)
            else asked.suggest_float(name, allowed.low, allowed.high, log=allowed.log)
            for name, allowed in problem.bounds.items()
        }
        # As Optuna's manual advises, a pruned trial returns its mean so far.
        mean, limits = trial.ask_all(parameters, give_up) if pruning else trial.ask_all(parameters)
        for place, limit in enumerate(limits.tolist()):
            asked.set_constraint(str(place), limit)
        return mean

    study.optimize(objective)


def ours(trial):
    problem = trial.problem

    def cost(parameters, rng, site):
        value, limits = problem.cost(parameters, site, rng)
        return ff.Evaluation(value, limits=limits)

    records = []
    sites = [partial(cost, site=site) for site in range(problem.sites)]
    start = parameters_at(problem, trial.start)
    options = {"max_calls": trial.budget, "seed": trial.seed, "threads": 1, "progress": False}
    result = ff.minimize(sites, start, problem.bounds, callback=records.append, **options)
    # A record's loss is the mean cost of the answer at that time, which tells which point that was.
    seen = {}
    means = {}
    for point in result.evaluations:
        if np.isfinite(point["value"]):
            seen.setdefault(point["x"].tobytes(), []).append(point["value"])
            means.setdefault(np.mean(seen[point["x"].tobytes()]), point["parameters"])
    trial.answers = [
        (record["function_calls"], means[min(means, key=lambda mean: abs(mean - record["loss"]))])
        for record in records
        if "loss" in record
    ]


PEERS = {
    "COBYQA 0.15": partial(cobyqa, radius=0.15),
    "COBYQA 0.3": partial(cobyqa, radius=0.3),
    "COBYQA 0.5": partial(cobyqa, radius=0.5),
    "GP": partial(optuna_study, gp=True),
    "TPE": optuna_study,
    "TPE pruned": partial(optuna_study, pruning=True),
}


def costs_by_budget(problem, solver, seed, points):
    """The true cost of the answer after each whole number of points' calls."""
    trial = Trial(problem, seed, points)
    with suppress(Spent):
        solver(trial)
    costs = np.full(points + 1, np.inf)
    known = {}
    for calls, parameters in trial.answers:
        if str(parameters) not in known:
            known[str(parameters)] = true_cost(problem, parameters)
        costs[-(-calls // problem.sites) :] = known[str(parameters)]
    return costs.tolist()


def yardstick(problem):
    """The least cost that long runs of COBYQA find from the best of 200 random points, and those points' median."""
    starts = np.random.default_rng(0).random((200, len(problem.bounds)))
    costs = np.array([true_cost(problem, parameters_at(problem, start)) for start in starts])
    found = []

    def evaluate(x):
        cost, limits = truth(problem, parameters_at(problem, x))
        found.append(cost if (limits <= 0).all() else np.inf)
        return cost, limits

    for start in starts[costs.argsort()[:4]]:
        _cobyqa_from(start, evaluate, 0.1)
    return float(min(found)), float(np.median(costs[np.isfinite(costs)]))


def kept(file, compute):
    if not file.exists():
        with warnings.catch_warnings(), threadpool_limits(1):
            warnings.simplefilter("ignore")
            file.write_text(json.dumps(compute()))
    return json.loads(file.read_text())


def geometric_mean(values, axis=0):
    return np.exp(np.mean(np.log(values), axis=axis))


def regrets(name, problem, keep, seeds):
    """For each solver, its regret after each number of points, as a geometric mean over the seeds."""
    least, median = kept(keep / f"{name}.json", partial(yardstick, problem))
    runs = {peer: (problem, solver, BUDGETS[-1]) for peer, solver in PEERS.items()}
    runs["ours"] = (problem, ours, BUDGETS[-1] // 2 if problem.similar else BUDGETS[-1])
    if name in AS_ONE_SITE:
        runs["ours at one site"] = (as_one_site(problem), ours, BUDGETS[-1])
    costs = {
        label: np.array(
            [
                kept(keep / f"{name} {label} {seed}.json", partial(costs_by_budget, *run[:2], seed, run[2]))
                for seed in seeds
            ]
        )
        for label, run in runs.items()
    }
    least = min(least, *(found.min() for found in costs.values()))
    return {
        label: geometric_mean(np.clip((found - least) / (median - least), LEAST_REGRET, 1))
        for label, found in costs.items()
    }


def compare(title, sums, keep, seeds):
    """Print each problem's regrets in percent, and ours over the best peer's. Similar sites get half the calls."""
    ratios = {}
    budgets = np.array(BUDGETS)
    for name, make in sums.items():
        problem = make()
        found = regrets(name, problem, keep, seeds)
        print(f"{name}: {len(problem.bounds)} parameters, {problem.sites} sites")
        for peer in PEERS:
            print(f"  {peer:44}", (100 * found[peer][budgets]).round(2))
        best = np.min([found[peer][budgets] for peer in PEERS], axis=0)
        if problem.similar:
            cases = {"similar sites, half the calls": (found["ours"][budgets // 2], best)}
            # A scouting round does not change the answer, so it matters on which kind of round a budget ends.
            cases["similar sites, one round fewer"] = (found["ours"][budgets // 2 - 1], best)
        else:
            cases = {"three sites or unlike ones, equal calls": (found["ours"][budgets], best)}
        if name in AS_ONE_SITE:
            unpruned = np.min([found[peer][budgets] for peer in PEERS if peer != "TPE pruned"], axis=0)
            cases["one site, equal calls"] = (found["ours at one site"][budgets], unpruned)
        for case, (own, peers) in cases.items():
            print(f"  {case:44}", (100 * own).round(2), "ratio", (own / peers).round(2), flush=True)
            ratios.setdefault(case, []).append(own / peers)
    for case, rows in ratios.items():
        print(f"{title}, {case}: {geometric_mean(rows).round(2)}, in all {geometric_mean(rows, None):.2f}")


def seconds_to_choose(problem, calls=1000):
    """The most processor time that a search by hand takes to plan, in its last three rounds up to so many calls."""
    search = ff.Search(problem.bounds, [str(site) for site in range(problem.sites)])
    rng = np.random.default_rng(0)
    seconds = []
    while len(seconds) * problem.sites <= calls:
        began = time.process_time()
        batch = search.ask(problem.sites)
        seconds.append(time.process_time() - began)
        for call in batch:
            search.tell(call, ff.Evaluation(*problem.cost(call.parameters, int(call.site), rng)))
    return max(seconds[-3:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, default=Path("results/few-calls"), help="where runs are kept")
    keep = parser.parse_args().keep
    keep.mkdir(parents=True, exist_ok=True)
    np.set_printoptions(suppress=True)
    compare("Design", DESIGN, keep, range(SEEDS))
    compare("Confirmation", CONFIRM, keep, range(SEEDS))
    print(f"Choosing a round of the beam's calls after 1,000: {seconds_to_choose(CONFIRM['beam']()):.2f} s")


if __name__ == "__main__":
    main()
