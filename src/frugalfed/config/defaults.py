"""The method, the selector and the limit of a run that names none."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from frugalfed.aggregation.mean import Mean
from frugalfed.core.method import Method
from frugalfed.core.needs import Offers
from frugalfed.core.notices import counted, log
from frugalfed.data.dataset import Dataset
from frugalfed.data.options import EDITION
from frugalfed.data.tables import read_by_edition
from frugalfed.fleet.remote_learning import RemoteLearning
from frugalfed.methods.bayes.method import MOST_SITES, FedBayes, modelled_points
from frugalfed.methods.bilevel import FedRZOBilevel
from frugalfed.methods.fedavg import FedAvg
from frugalfed.methods.fedrzo import FedRZO
from frugalfed.methods.newton.limits import suits_newton
from frugalfed.methods.newton.method import FedNewton
from frugalfed.methods.scalar import FedRZOScalar
from frugalfed.methods.search.method import FedSearch
from frugalfed.models.pytorch import TorchModel
from frugalfed.problems.base import Problem
from frugalfed.problems.learning import Learning
from frugalfed.runtime.plan import Plan
from frugalfed.selection.baselines import FIFO
from frugalfed.selection.default import Streamed, with_default
from frugalfed.selection.fresh import Fresh
from frugalfed.selection.rehearsal import Rehearsal

ROUNDS = 200
_POINTS_A_PARAMETER = 200
# docs/black-boxes.md has the measurements behind these.
_MOST_MODELLED = 20
_MOST_SEARCHED = 100
_FEWEST_POINTS_A_PARAMETER = 2


def default_method(offers: Offers) -> Method:
    return FedRZOBilevel() if offers.lower_level else FedRZO()


def _best(problem: Problem, max_calls: int | None, exact: bool) -> tuple[Method, str]:
    if problem.offers.lower_level:
        return FedRZOBilevel(), "the problem has a lower level"
    if problem.stores_scalar_log:
        return FedRZOScalar(local_steps=1), "only scalars can tune all of a pretrained model"
    if exact and suits_newton(problem):
        return FedNewton(), "a small linear model can be fitted exactly"
    if problem.offers.gradients:
        return FedAvg(), "the model has gradients"
    if not problem.offers.black_box:
        return _best_for_rows(problem, exact)
    size = problem.space.scale.size
    if size <= _MOST_MODELLED and len(problem.names) <= MOST_SITES and not problem.offers.constraints:
        if max_calls and max_calls <= 1.5 * modelled_points(size) * len(problem.names):
            return FedBayes(), "calls are few"
        if problem.space.choice.any():
            return FedBayes(), "some parameters are choices"
    if problem.space.integer.any() or problem.space.log.any():
        return FedSearch(), "some parameters are integers or on a log scale"
    if size > _MOST_SEARCHED:
        return FedRZO(), f"{size:,} parameters are too many to learn their curvature"
    if max_calls and size > 10 and max_calls < _FEWEST_POINTS_A_PARAMETER * size * len(problem.names):
        return FedRZO(local_steps=1), f"the budget is too small for the slopes of {size} parameters"
    return FedSearch(), f"it can learn the curvature of {counted(size, 'parameter')}"


def _best_for_rows(problem: Problem, exact: bool) -> tuple[Method, str]:
    """For a model without gradients."""
    if not problem.offers.named_parameters:
        return FedRZOScalar(), "the model has no gradients, and scalars are the least to send"
    size = problem.space.scale.size
    if size > _MOST_SEARCHED:
        return FedRZO(), f"{size:,} parameters are too many to learn their curvature"
    if problem.stream or not exact:
        return FedRZO(), "a search would need the exact loss on all the rows of every client"
    return FedSearch(), f"it can learn the curvature of {counted(size, 'parameter')}"


def may_be_exact(options: Mapping[str, Any]) -> bool:
    """Whether these arguments of `run` leave room for an exact fit."""
    has_plain_sums = isinstance(options.get("aggregator") or Mean(), Mean)
    return has_plain_sums and all(options.get(name) is None for name in ("privacy", "start_from", "gather"))


def chosen_method(
    method: Method | str | None, problem: Problem, max_calls: int | None = None, *, exact: bool = False
) -> Method:
    """With `exact`, the rest of the run's settings let `auto` pick FedNewton, or a search on rows."""
    if method == "auto" or (method is None and problem.picks_method):
        method, reason = _best(problem, max_calls, exact)
        log.info("Chose %s, since %s.", type(method).__name__, reason)
    return default_method(problem.offers) if method is None else method  # type: ignore[return-value]


def with_selector(problem: Streamed, method: Method | str | None) -> Streamed:
    """`Rehearsal` where it can learn from arrivals. A user's own module may not take a gradient on one row."""
    if getattr(problem, "loss", None):
        # The other two prefer rows by the model's probabilities, which would change the costs.
        return with_default(problem, FIFO())
    will_be_fedavg = method == "auto" and getattr(problem, "objective", "") == "plain"
    will_be_fedavg = will_be_fedavg and cast(RemoteLearning, problem).offers.gradients
    learns = will_be_fedavg or getattr(method, "takes_head_start", False)
    own_module = isinstance(getattr(problem, "model", None), TorchModel)
    return with_default(problem, Rehearsal() if learns and not own_module else Fresh())


def with_earlier_selector(problem: Streamed, description: Mapping[str, Any]) -> Streamed:
    """A run goes on with the default that it began with. Release 0.1 had only `Fresh`, and did not name it here."""
    defaults = {Rehearsal.name: Rehearsal(), FIFO.name: FIFO()}
    return with_default(problem, defaults.get(description.get("selector", ""), Fresh()))


def with_earlier_directions(part: Any, described: Any) -> Any:
    """A scalar run goes on with the directions that it began with. Up to release 0.2 they were signs, and unnamed."""
    if isinstance(part, FedRZOScalar) and "direction" not in described.get("settings", described):
        return replace(part, direction="signs")
    return part


def with_earlier_edition(problem: Any, description: Mapping[str, Any]) -> Any:
    """A run goes on reading its table by the rules that it began with."""
    edition = description.get("edition", 1)
    if isinstance(problem, RemoteLearning):
        return replace(problem, edition=edition)
    data = problem.settings()["data"] if isinstance(problem, Learning) else None
    if not isinstance(data, Dataset) or (earlier := read_by_edition(data, edition)) is data:
        return problem
    changed = problem.but(data=earlier)
    changed.reference = problem.reference
    return changed


def edition_of(problem: Any) -> int:
    """The edition of the rules by which a problem's table is read."""
    reading = getattr(getattr(problem, "spec", None), "reading", None)
    return getattr(reading["options"] if reading else problem, "edition", EDITION)


def with_a_limit(plan: Plan, problem: Problem, method: Method) -> Plan:
    if not plan.endless:
        return plan
    if method.needs.black_box:
        return replace(plan, max_calls=_POINTS_A_PARAMETER * problem.facts()["parameters"] * len(problem.names))
    # A pretrained model's head has hundreds of inputs, which random directions need many cheap rounds to cover.
    head = getattr(getattr(problem, "model", None), "tune", None) == "head"
    return replace(plan, rounds=10 * ROUNDS if head and not method.needs.gradients else ROUNDS)
