"""FedRZO's automatic step against a grid of constant ones.

The grid's best is picked by test accuracy, which no real run could do, so it is the harder mark.
"""

import warnings

import numpy as np

import frugalfed as ff

CASES = {
    "MNIST, relu:4": ("mnist", 5, ff.ReLUNetwork(), {"local_steps": 20, "batch_size": 8}, 2000, 5e-5),
    "Fashion-MNIST, linear": ("fashion-mnist", 10, ff.Linear(), {}, 500, 1e-4),
    "digits, mlp:32": ("digits", 10, ff.MLP(hidden=[32]), {}, 500, 2e-3),
}


def accuracy(problem, method, rounds):
    runs = [ff.run(problem, method, rounds, seed=seed, eval_every=rounds, progress=False) for seed in range(3)]
    return np.mean([run.summary["accuracy"] for run in runs])


warnings.simplefilter("ignore", ff.RunWarning)
print(f"\n{'':24}{'rounds':>7}{'auto':>8}{'best':>8}  at step")
for title, (name, clients, model, settings, rounds, least) in CASES.items():
    problem = ff.Learning(ff.load_dataset(name, clients=clients), model)
    steps = [least * 2**power for power in range(5)]
    grid = {step: accuracy(problem, ff.FedRZO(step_size=step, **settings), rounds) for step in steps}
    best, auto = max(grid, key=grid.get), accuracy(problem, ff.FedRZO(**settings), rounds)
    print(f"{title:24}{rounds:7}{auto:8.1%}{grid[best]:8.1%}  {best:g}", flush=True)
