"""The problems that FedNewton can fit."""

from typing import cast

from frugalfed.methods.newton.likelihoods import has_likelihood
from frugalfed.models.explaining import is_linear
from frugalfed.problems.base import Problem
from frugalfed.problems.learning import Learning
from frugalfed.tasks.base import Task

# A reply has half the square of this many numbers, which is 1 MB.
_MOST_INPUTS = 500
# `auto` picks it only for a model that is small, and that the rows can decide.
_SMALL = 100
_ROWS_AN_INPUT = 10


def why_not_newton(problem: Learning) -> str | None:
    """What keeps FedNewton from a problem, as the end of a sentence that begins with its name."""
    network = problem.network
    task = cast(Task, network.head)
    if not is_linear(network):
        return "fits only a linear model on columns. Use FedAvg."
    if not has_likelihood(task):
        return f"does not know the loss of the task {type(task).__name__}. Use FedAvg."
    if len(task.classes) > 2:
        return f"tells two classes apart, and there are {len(task.classes):,}. Name one in `positive`, or use FedAvg."
    if problem.width > _MOST_INPUTS:
        return f"takes at most {_MOST_INPUTS} inputs, and this model has {problem.width:,}. Use FedAvg."
    if problem.weighting != "rows":
        return "gives the fit of the pooled rows, so it cannot weigh the clients equally."
    return None


def suits_newton(problem: Problem) -> bool:
    """Whether FedNewton is the best choice. A server holds no rows, and so never chooses it for its devices."""
    if type(problem) is not Learning or problem.stream or why_not_newton(problem):
        return False
    enough_rows = problem.spec.train_rows >= _ROWS_AN_INPUT * problem.width
    return problem.width <= _SMALL and enough_rows and problem.data.min_count == 1 and all(map(len, problem.data.rows))
