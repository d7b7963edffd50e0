"""The scalar method's accuracy on each kind of direction: directions.py DATA [TASK ...]

DATA is the folder that holds activity/ and text/. Each run has the automatic step.
"""

import sys
import warnings
from pathlib import Path

import numpy as np

import frugalfed as ff

SEEDS = 5


def activity(folder):
    train = folder / "activity" / "train.csv.gz"
    data = ff.read_table(train, "activity", client="user", time="window", test=train.with_name("test.csv.gz"))
    return ff.Learning(data, ff.MLP(hidden=[32]), stream=ff.Stream(slots=5, period=50))


def digits(folder):
    return ff.Learning(ff.load_dataset("digits", clients=10), ff.MLP(hidden=[32]))


def mnist(folder):
    return ff.Learning(ff.load_dataset("mnist", clients=20), ff.MLP(hidden=[64]))


def banking77(folder):
    train = folder / "text" / "banking77-train.csv.gz"
    test = train.with_name("banking77-test.csv.gz")
    data = ff.read_table(train, "category", text="text", test=test, clients=20, partition="dirichlet:0.5")
    return ff.Learning(data, ff.Pretrained("sentence-transformers/all-MiniLM-L6-v2"))


# Each task's problem, participation and rounds.
TASKS = {
    "activity": (activity, 0.2, 1500),
    "digits": (digits, 1.0, 500),
    "mnist": (mnist, 1.0, 200),
    "banking77": (banking77, 1.0, 500),
}


def accuracies(problem, method, rounds):
    runs = [ff.run(problem, method, rounds, seed=seed, eval_every=rounds, progress=False) for seed in range(SEEDS)]
    return np.array([100 * run.summary["accuracy"] for run in runs])


if __name__ == "__main__":
    warnings.simplefilter("ignore", ff.RunWarning)
    for task in sys.argv[2:] or TASKS:
        make_problem, participation, rounds = TASKS[task]
        problem = make_problem(Path(sys.argv[1]))
        for direction in ("signs", "rank-one"):
            found = accuracies(problem, ff.FedRZOScalar(direction=direction, participation=participation), rounds)
            print(
                f"{task:10} {direction:9} {found.mean():.1f}% ± {found.std(ddof=1):.1f}  {found.round(1)}", flush=True
            )
