"""Newton's method on sums over the sites."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np

from frugalfed.core.errors import Stop
from frugalfed.core.messages import Request
from frugalfed.core.method import Client, Method, Server, SharedProblem
from frugalfed.core.needs import Needs
from frugalfed.core.notices import counted
from frugalfed.core.types import Array, Metrics, Payload, State
from frugalfed.methods.newton.directions import Directions
from frugalfed.methods.newton.estimates import SEPARATED_LOSS, Estimates
from frugalfed.methods.newton.likelihoods import Likelihood, Logistic, likelihood_of
from frugalfed.methods.newton.references import listed_references
from frugalfed.methods.newton.site import SiteSums, reply_shapes, unpacked
from frugalfed.problems.learner import Learner
from frugalfed.problems.learning import Learning

# The fit has converged once a step is shorter than this many standard errors.
_SHORT_STEP = 1e-5
# The total loss may seem to rise by this much through rounding alone.
_ROUNDING = 1e-6
_MOST_STEPS = 100
_NO_CEILING = 1e30


def _likelihood(problem: SharedProblem) -> Likelihood:
    return likelihood_of(cast(Learning, problem).network.head)


def _l2(problem: SharedProblem) -> float:
    return cast(Learning, problem).network.l2


@dataclass(frozen=True, kw_only=True)
class FedNewton(Method):
    """The exact fit of a small linear model, with estimates, standard errors and p-values.

    Each round sums the sites' gradients and Hessians, and takes one step of Newton's method. The run stops once it has
    the fit that the pooled rows would give, which usually takes under ten rounds. It fits a number, two classes, a
    count or a time to an event. With groups, the standard errors are robust ones.

    Args:
        reference: By column, the category that the others are compared with, as in `{"ward": "general"}`. Left out, it
            is the first in sorted order.

    Example:
        data = ff.read_table("visits.csv", label="ill", client="site", group="patient", test=0)
        print(ff.run(ff.Learning(data), ff.FedNewton()).summary["estimates"])
    """

    needs: ClassVar[Needs] = Needs(gradients=True, hessians=True, every_client=True, every_reply=True)

    reference: Any = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "reference", listed_references(self.reference))

    def round(self, state: State, server: Server) -> State:
        """The state has the best `coefficients` so far with their sums, and the `step` to try from there."""
        if state.get("done"):
            raise Stop("converged" if state["converged"] else "max_steps")
        likelihood = _likelihood(server.problem)
        first = "step" not in state
        trial = np.zeros(likelihood.task.schema.width + 1) if first else state["coefficients"] + state["step"]
        sums = self._sums(trial, state, server)
        if first:
            census = {name: np.rint(sums[name]) for name in ("counts", "levels")}
            state = census | {"clients": sums["clients"], "steps": 0}
        elif not np.array_equal(sums["clients"], state["clients"]):
            # Sums over other sites are another loss, so the fit begins again.
            return {"x": state["x"]}
        penalty = _l2(server.problem) * likelihood.squared_length * state["counts"][0]
        sums["total"] += penalty / 2 * trial @ trial
        sums["gradient"] += penalty * trial
        sums["hessian"] += penalty * np.eye(len(trial))
        if first or sums["total"] <= state["total"] + _ROUNDING * (1 + _ROUNDING * state["total"]):
            state = self._stepped({"first_hessian": sums["hessian"]} | state | sums, trial, likelihood, penalty)
        else:
            state = state | {"step": _shortened(state["step"])}
        model = state["coefficients"] + (0 if state["separated"] else state["step"])
        done = state["converged"] or state["steps"] >= _MOST_STEPS
        return state | {"x": likelihood.parameters(model), "steps": state["steps"] + 1, "done": done}

    def _sums(self, trial: Array, state: State, server: Server) -> State:
        """The totals over all the sites' rows at these coefficients, and the `clients` that they come from."""
        census = "step" not in state
        robust = not census and bool(state["counts"][4])
        ceiling = _NO_CEILING if census else 2 * state["total"] + 1
        work = {"coefficients": trial, "ceiling": ceiling, "census": int(census), "robust": int(robust)}
        shapes = reply_shapes(_likelihood(server.problem).task.schema, census=census, robust=robust)
        expect = {name: np.zeros(shape) if shape else 0.0 for name, shape in shapes.items()}
        replies = server.ask("sums", work, expect=expect)
        # Masks hide the weights, but each site adds 1 to this entry.
        weight = len(replies.clients) / replies.mean("sites")
        sums = {name: weight * replies.mean(name) for name in shapes}
        matrices = {name: unpacked(sums[name], len(trial)) for name in sums.keys() & ("hessian", "spread")}
        return sums | matrices | {"clients": np.array(replies.clients, np.int64)}

    def _stepped(self, state: State, coefficients: Array, likelihood: Likelihood, penalty: float) -> State:
        """Accept the coefficients at which the state's sums were made, and find the next step."""
        directions = Directions(state["first_hessian"], state["hessian"], state["gradient"])
        step = -directions.inverse @ state["gradient"]
        dispersion = likelihood.dispersion(state["total"], state["counts"][0] - directions.rank)
        short = -step @ state["gradient"] <= _SHORT_STEP**2 * max(dispersion, _ROUNDING)
        separated = isinstance(likelihood, Logistic) and not penalty and 0 < state["total"] < SEPARATED_LOSS
        # Robust errors need sums that the first round did not ask for.
        converged = bool((short or separated) and ("spread" in state or not state["counts"][4]))
        return state | {
            "coefficients": coefficients,
            "step": step,
            "separated": bool(separated),
            "converged": converged,
        }

    def reply(self, state: State, request: Request, client: Client) -> tuple[State, Payload]:
        learner = cast(Learner, client)
        learner.usage.gradient_calls += 1
        return state, SiteSums(learner).reply(request.payload)

    def _estimates(self, state: State, problem: SharedProblem) -> Estimates | None:
        """A penalty pulls the coefficients toward zero, so that no interval around them would be true."""
        if not state.get("converged") or _l2(problem) or not state["counts"][0]:
            return None
        fit = state | {"coefficients": state["coefficients"] + state["step"]}
        return Estimates(_likelihood(problem), fit, self.reference)

    def finish(self, state: State, server: Server) -> State:
        if "step" not in state:
            return state
        problem = cast(Learning, server.problem)
        if not state["converged"]:
            remedy = "" if state["done"] else " Give it more rounds."
            server.warn(f"FedNewton has not converged, so there are no estimates.{remedy}")
        if withheld := int(state["counts"][3]):
            server.warn(
                f"The fit leaves out {counted(withheld, 'row')} of {withheld + int(state['counts'][0]):,}, whose "
                "values its sums would give away. Each site's own log says why, and its owner can lower `min_count`."
            )
        estimates = self._estimates(state, problem)
        for warning in estimates.warnings if estimates else ():
            server.warn(warning)
        return state

    def findings(self, state: State, problem: SharedProblem) -> Metrics:
        estimates = self._estimates(state, problem)
        return estimates.findings() if estimates else {}


def _shortened(step: Array) -> Array:
    """At most half of it. A rate that is e to its score takes a step that is about e to the right one."""
    longest = abs(step).max()
    return step * min(math.log1p(longest) / longest, 0.5) if longest else step
