"""A nonsmooth black box. Three sites want a point near their own targets, and each has a private rule."""

import numpy as np

import frugalfed as ff

targets = np.array([[2.0, 0.0, 1.0], [3.0, 1.0, -1.0], [4.0, 0.5, 0.0]])
problem = ff.BlackBox(
    [lambda x, rng, target=target: np.abs(x - target + 0.01 * rng.normal(size=3)).sum() for target in targets],
    x0=np.zeros(3),
    constraints=[ff.Box(-2, 2), ff.HalfSpace([0, 1, 0], 0.25), ff.Ball(0, 5)],
)

if __name__ == "__main__":
    result = ff.run(problem, ff.FedRZO(), rounds=500)
    print("x =", result.x.round(2), "and the answer is [2, 0.25, 0]")
    print("distance from the farthest set:", result.summary["constraint_violation"])
