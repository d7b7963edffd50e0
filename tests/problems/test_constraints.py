import numpy as np
import pytest
from scipy.optimize import minimize

import frugalfed as ff
from frugalfed.problems.constraints import as_constraint

SETS = {
    "box": (ff.Box(-0.5, [1, 2, 0]), [lambda y: y + 0.5, lambda y: [1, 2, 0] - y]),
    "ball": (ff.Ball([1, 0, 0], 0.7), [lambda y: 0.49 - np.sum((y - [1, 0, 0]) ** 2)]),
    "half-space": (ff.HalfSpace([1, -2, 3], -4), [lambda y: -4 - y @ [1, -2, 3]]),
    "simplex": (ff.Simplex(2), [lambda y: y, lambda y: y.sum() - 2, lambda y: 2 - y.sum()]),
    "own": (lambda x: x / max(np.linalg.norm(x), 1), [lambda y: 1 - y @ y]),
}


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("scale", [None, np.array([1.0, 3.0, 0.5])])
def test_a_projection_is_the_nearest_point(name, scale):
    given, inequalities = SETS[name]
    constraint, units = as_constraint("constraints", given, np.zeros(3)), 1 if scale is None else scale
    for x in np.random.default_rng(0).normal(0, 2, (10, 3)):
        rules = [{"type": "ineq", "fun": rule} for rule in inequalities]
        nearest = minimize(lambda y, x=x: np.sum(((y - x) / units) ** 2), x, constraints=rules, tol=1e-12).x
        np.testing.assert_allclose(constraint.project(x, scale), nearest, atol=1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ff.Box(1, 0), "empty"),
        (lambda: ff.Ball(0, -1), "radius must be a number above 0"),
        (lambda: ff.HalfSpace([0, 0]), "zeros"),
        (lambda: ff.BlackBox([sum], [0, 0], [ff.Box([0, 0, 0], 1)]), "3 entries, but there are 2"),
        (lambda: ff.BlackBox([sum, sum], [0], [None]), "one entry for each of the 2"),
        (lambda: ff.BlackBox([sum], [2], bounds=(0, 1)), "outside the bounds"),
        (lambda: ff.BlackBox([sum], [np.nan]), "finite"),
        (lambda: ff.BlackBox([sum], [0], scale=0), "above 0"),
        (lambda: ff.BlackBox(sum, [0]), "one function a client"),
    ],
)
def test_an_impossible_problem_is_refused(make, message):
    with pytest.raises(ff.Error, match=message):
        make()
