"""An attack on private runs, which gives a lower bound on their ε (Jagielski et al. 2020; Nasr et al. 2023).

A site takes part many times with each of two tables that differ by one worst-case unit. The attacker is the server. It
knows both tables, chooses the models, and guesses from all that is released which table it was.
"""

import argparse
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.stats import beta, norm

import frugalfed as ff
from frugalfed.aggregation.base import Stack
from frugalfed.core.messages import Request
from frugalfed.core.secrets import Secret
from frugalfed.data.holders import Site
from frugalfed.data.options import ReadOptions
from frugalfed.data.schema import Number, Schema
from frugalfed.fleet.device.scores import FixedScores
from frugalfed.privacy.planning import fleet_releases, plan_account, policy_of
from frugalfed.privacy.reading import agreement
from frugalfed.problems.base import ONE_AT_A_TIME
from frugalfed.problems.evaluation import PRIVATE_SCORES, Question
from frugalfed.runtime.clients import Clients
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.stages.model_copy import model_update
from frugalfed.selection.feed import feed_of

EPSILON = 8.0
DELTA = 1e-5
CONFIDENCE = 0.95
UNITS = ("row", "group", "client")
SCHEMA = Schema(columns=[Number("usual"), Number("rare")], label=Number("label"), classes=["a", "b", "c"])
# Both fit the other rows so well that these add nothing. Each takes the worst-case row for another wrong class.
MODELS = np.array([[50, 0, 0, 0.05, 0, 0, 0, 0, 0], [50, 0, 0, 0, 0, 0.05, 0, 0, 0]], np.float32)


def methods(steps):
    return {
        "fedavg": ff.FedAvg(local_steps=steps),
        "fedprox": ff.FedProx(local_steps=steps),
        "fedavgm": ff.FedAvgM(local_steps=steps),
        "fedadam": ff.FedAdam(local_steps=steps),
        "fedmspp": ff.FedMSPP(local_steps=steps),
        "fedrzo": ff.FedRZO(local_steps=steps),
        "fedrzo-scalar": ff.FedRZOScalar(local_steps=steps, directions=4),
    }


def covers(method, unit):
    return unit == "client" or method.declare(0, 1).steps > 0


class Noiseless(Secret):
    """With it the attacker works out what each table would give without noise."""

    def child(self, *purposes):
        return Noiseless(super().child(*purposes).key)

    def normals(self, shape):
        return np.zeros(shape)


@dataclass
class Target:
    """One site of a fleet, with the server's half of its privacy policy."""

    method: ff.Method
    unit: str

    @cached_property
    def account(self):
        privacy = ff.Privacy(EPSILON, DELTA, self.unit)
        return plan_account(privacy, self.method, len(MODELS), fleet_releases(knows_classes=True))

    def table(self, present):
        """Its first row has no label, so that a client without any rows still has a table."""
        others = 0 if self.unit == "client" else 100
        own = present * (1 if self.unit == "row" else 20)
        return {
            "usual": np.repeat([0.0, 1.0, 0.0], [1, others, own]),
            "rare": np.repeat([0.0, 0.0, 1000.0], [1, others, own]),
            "patient": np.append(np.arange(1 + others), np.full(own, -1)),
            "label": ["", *"a" * (others + own)],
        }

    def releases(self, present, secret):
        """All that a run lets out, as a list of vectors. The table is the site's test table too."""
        table = self.table(present)
        options = ReadOptions(label="label", task="classify", group="patient", test=table, min_count=1)
        policy = policy_of(self.account, secret)
        site = policy.site_table(table, options, Site("site"), 0)
        summary = site.summary()
        sketches = agreement.sketches_in(summary, agreement.sketched_columns(summary, options))
        problem = ff.Learning(site.dataset(SCHEMA), ff.Linear(l2=0))
        parts = Parts(problem, self.method, ff.Mean(), 0, ONE_AT_A_TIME, policy)
        stores = feed_of(problem, 0)
        clients = Clients(parts, stores)
        updates = [self._update(parts, clients, round) for round in range(len(MODELS))]
        question = Question({"x": MODELS[-1]}, {}, len(MODELS), True, judging=True)
        model = problem.trained(question.state, {})
        gate = policy.gate(self.method, problem, "site")
        scores = gate.scores(FixedScores(problem, stores, question, 0), model, 1, final=True)[PRIVATE_SCORES]
        return [policy.total_sketches([sketches], 0)[0].ravel(), *updates, policy.total_scores([scores], model)]

    def _update(self, parts, clients, round):
        x = MODELS[round]
        declaration = self.method.declare(round, x.size)
        work = {name: x if name == "x" else value for name, value in declaration.request.items()} | {"step": 0.1}
        extras = model_update(self.method, {"x": x, "key": 1, "version": 100 * round}, None)
        reply = clients.serve(0, Request("audit", round, round, declaration.kind, work, extras))
        clients.settle(True)
        if reply.error:
            raise reply.error
        name = declaration.released
        values = [reply.payload[name]] if reply.weight > 0 else []
        aggregator = parts.privacy.round_aggregator(parts.aggregator, self.method, parts.problem, round)
        combined = aggregator.combine(Stack(name, values, [1.0] * len(values), work.get(name, 0)))
        change = combined - work.get(name, 0)
        # A site divides by its noisy count of rows, which it tells as its weight.
        return change if self.unit == "client" else reply.weight * np.append(change, 1)


def attack(target, trials, rng):
    """The attacker's wrong guesses among so many trials with each table. Half as many others come first, to learn."""
    without, with_unit = (target.releases(present, Noiseless(rng.bytes(32))) for present in (False, True))

    def observed(releases):
        # The sketch is long, and tells the tables apart only along their known difference.
        return np.concatenate([[releases[0] @ (with_unit[0] - without[0])], *releases[1:]])

    def sample(present, count):
        return np.array([observed(target.releases(present, Secret(rng.bytes(32)))) for _ in range(count)])

    known = [sample(present, trials // 2) for present in (False, True)]
    deviations = np.vstack([rows - rows.mean(axis=0) for rows in known])
    scale = deviations.std(axis=0) + 1e-12
    correlation = np.cov((deviations / scale).T) + 1e-4 * np.eye(len(scale))
    weights = np.linalg.solve(correlation, (observed(with_unit) - observed(without)) / scale) / scale
    threshold = np.mean(np.vstack(known) @ weights)
    return [int(np.sum((sample(present, trials) @ weights > threshold) != present)) for present in (False, True)]


def error_bounds(errors, trials):
    """Clopper and Pearson's upper bounds on the two rates of error, which hold together."""
    return beta.ppf(1 - (1 - CONFIDENCE) / 2, np.add(errors, 1), trials - np.array(errors))


def plain_bound(errors, trials):
    """It holds for any mechanism, and needs very many trials to reach a large ε."""
    rates = error_bounds(errors, trials)
    return max(float(np.log((1 - DELTA - rates.max()) / rates.min())), 0.0)


def gaussian_bound(errors, trials):
    """It holds for an account of Gaussian noise without sampling, as with one local step."""
    distance = -norm.ppf(error_bounds(errors, trials)).sum()

    def excess(epsilon):
        upper = norm.cdf(distance / 2 - epsilon / distance)
        return upper - np.exp(epsilon + norm.logcdf(-distance / 2 - epsilon / distance)) - DELTA

    return brentq(excess, 0, 1000) if distance > 1e-3 else 0.0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500, help="with each of the two tables")
    trials = parser.parse_args().trials
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    print("| Method | Unit | Gaussian bound, one step | Plain bound, one step | Plain bound, four sampled steps |")
    for unit in UNITS:
        for (name, method), sampled in zip(methods(1).items(), methods(4).values(), strict=True):
            if covers(method, unit):
                errors, sampled_errors = (attack(Target(each, unit), trials, rng) for each in (method, sampled))
                bounds = gaussian_bound(errors, trials), *(plain_bound(e, trials) for e in (errors, sampled_errors))
                print(f"| {name} | {unit} |", " | ".join(f"{bound:.1f}" for bound in bounds), "|", flush=True)


if __name__ == "__main__":
    main()
