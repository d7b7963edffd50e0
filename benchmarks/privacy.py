"""What privacy, masks and a robust rule cost in accuracy. docs/privacy.md has the results."""

import argparse
import math
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import norm

import frugalfed as ff
from frugalfed.runtime.backends.local import LocalBackend

EPSILONS, QUIET = (1, 3, 8, None), {"progress": False, "threads": 1, "eval_every": 10**6}


def show(title, values):
    print(f"| {title} |", " | ".join(f"{100 * np.mean(own):.1f}" for own in values), "|", flush=True)


def privacy_of(epsilon, unit):
    return epsilon and ff.Privacy(epsilon, 1e-5, unit)


def by_client(_):
    problem = ff.Learning(ff.load_dataset("mnist", clients=3000), ff.Linear())
    for method in (ff.FedAvg(participation=0.05), ff.FedRZOScalar(participation=0.05)):
        runs = (ff.run(problem, method, 200, privacy=privacy_of(epsilon, "client"), **QUIET) for epsilon in EPSILONS)
        show(f"MNIST by client, {type(method).__name__}", [own.summary["accuracy"] for own in runs])


def by_row(folder):
    """A fifth of the patients are held back and scored here, without the noise of a private evaluation."""
    table = pl.read_csv(folder / "heart" / "heart_by_hospital.csv", null_values="?", infer_schema_length=None)
    table = table.with_columns(pl.when(pl.col("num") > 0).then(pl.lit("ill")).otherwise(pl.lit("well")).alias("num"))

    def accuracy(method, epsilon, seed):
        rows = table.sample(fraction=1, shuffle=True, seed=seed)
        test, problem = rows[:184], ff.Learning(ff.read_table(rows[184:], "num", "hospital", test=0))
        model = ff.run(problem, method, 50, seed=seed, privacy=privacy_of(epsilon, "row"), **QUIET).model
        return np.mean(model.predict(test) == test["num"].to_numpy())

    for method in (ff.FedAvg(), ff.FedRZOScalar()):
        found = [[accuracy(method, epsilon, seed) for seed in range(40)] for epsilon in EPSILONS]
        show(f"Heart by row, {type(method).__name__}", found)


class Dropping(LocalBackend):
    """In each round a random fifth of the clients are silent."""

    def exchange(self, indices, requests):
        silent = np.random.default_rng(requests[0].round).permutation(24)[:5]
        done = super().exchange(indices, requests)
        return done._replace(
            replies=[None if index in silent else own for index, own in zip(indices, done.replies, strict=True)]
        )


def masks(folder):
    train, test = (next((folder / "activity").glob(f"*{part}*")) for part in ("train", "test"))
    data = ff.read_table(train, "activity", "user", time="window", test=test)
    problem = ff.Learning(data, ff.MLP(hidden=[32]), stream=ff.Stream(slots=5, period=50))
    for title, aggregator, backend in (
        ("plain", ff.Mean(), LocalBackend),
        ("masked", ff.Masked(), LocalBackend),
        ("masked, a fifth dropping out", ff.Masked(), Dropping),
    ):
        method = ff.FedRZOScalar(participation=0.2)
        runs = [
            ff.run(problem, method, 1500, seed=seed, aggregator=aggregator, backend=backend(1), **QUIET).summary
            for seed in range(3)
        ]
        means = {key: np.mean([own[key] for own in runs]) for key in ("accuracy", "bytes_up", "skipped_rounds")}
        print(title, {key: round(float(value), 4) for key, value in means.items()}, flush=True)


LIARS, CLIENTS = 4, 20


@dataclass(frozen=True)
class Attacked(ff.Aggregator):
    """The first clients lie, knowing every honest update. Then `rule` combines what was sent."""

    rule: ff.Aggregator
    attack: str

    def combine(self, stack):
        if stack.key not in ("x", "scalars"):
            return self.rule.combine(stack)
        changes = stack.stacked - stack.origin
        honest = changes[LIARS:]
        if self.attack == "flip signs":
            changes[:LIARS] *= -1
        elif self.attack == "scale":
            changes[:LIARS] *= -10
        elif self.attack == "a little is enough":
            supporters = math.floor(CLIENTS / 2 + 1) - LIARS
            changes[:LIARS] = honest.mean(axis=0) - norm.ppf(1 - supporters / CLIENTS) * honest.std(axis=0)
        elif self.attack == "a little, 1.5 deviations":
            changes[:LIARS] = honest.mean(axis=0) - 1.5 * honest.std(axis=0)
        return self.rule.combine(stack._replace(values=list(changes + stack.origin)))


def robust(_):
    attacks = ("none", "flip signs", "scale", "flip labels", "a little is enough", "a little, 1.5 deviations")
    print("| |", " | ".join(attacks), "|")
    for partition in ("dirichlet:1", "dirichlet:0.1", "labels:1"):
        data, flipped = (ff.load_dataset("mnist", clients=CLIENTS, partition=partition) for _ in range(2))
        rows = np.concatenate(flipped.rows[:LIARS])
        flipped.labels[rows] = 9 - flipped.labels[rows]
        methods = [ff.FedAvg(step_size=0.05), ff.FedRZOScalar(step_size=0.002, direction="signs")][
            : 1 + (partition == "dirichlet:1")
        ]
        for method, rule in ((method, rule) for method in methods for rule in (ff.Mean(), ff.Robust())):
            found = [
                ff.run(
                    ff.Learning(flipped if attack == "flip labels" else data, ff.Linear()),
                    method,
                    200,
                    aggregator=Attacked(rule, attack),
                    **QUIET,
                ).summary["accuracy"]
                for attack in attacks
            ]
            show(f"{partition}, {type(method).__name__}, {type(rule).__name__}", found)


def main():
    parts = {own.__name__: own for own in (by_client, by_row, masks, robust)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds heart/ and activity/")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.only:
        parts[name](options.data)


if __name__ == "__main__":
    main()
