"""The built-in selectors' compiled twins, which offer many clients their arrivals in one call.

A selector's own `priorities` is the definition. A subclass may do more, so it has no twin.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from frugalfed.core.selector import Selector
from frugalfed.core.types import Array
from frugalfed.selection import rehearsal
from frugalfed.selection.baselines import FIFO
from frugalfed.selection.fresh import FLOOR, Fresh
from frugalfed.selection.ode import ODE
from frugalfed.selection.offer import Offer, Work
from frugalfed.selection.rehearsal import Rehearsal
from frugalfed.selection.stores import Occasion

_NO_MODELS = np.empty((0, 0), np.float32)


Twin = Callable[[Any, Offer], Work]


def _keeping(offer: Offer, models: Array, scoring: tuple[float, float, float, bool]) -> Work:
    from frugalfed.kernels.keeping import keeping_loop

    return Work(offer, keeping_loop, (models, offer.network.layout, scoring))


def _fifo(selector: FIFO, offer: Offer) -> Work:
    return _keeping(offer, _NO_MODELS, (0.0, 0.0, 0.0, False))


def _fresh(selector: Fresh, offer: Offer) -> Work:
    return _keeping(offer, offer.stacked("model"), (float(selector.ageing), float(selector.noise), FLOOR, True))


def _rehearsal(selector: Rehearsal, offer: Offer) -> Work:
    states = offer.states
    models = offer.stacked("model")
    scoring = (rehearsal.AGEING, rehearsal.NOISE, FLOOR, False)
    steps = np.array([state.get("step", 0) for state in states], np.float64)
    if offer.occasion is Occasion.LOOK or not steps.any():
        return _keeping(offer, models, scoring)
    from frugalfed.kernels.rehearsing import rehearsing_loop

    size = offer.network.size
    own = offer.empty()
    gradients = offer.empty()
    for place, state in enumerate(states):
        own[place, :size] = state.get("own", state["model"])
        if "gradients" in state:
            gradients[place, :size] = state["gradients"]
    pending = np.array(["gradients" in state for state in states])
    lately = np.array([state["lately"] for state in states])

    def keep_results() -> None:
        for place, state in enumerate(states):
            state.pop("gradients", None)
            if steps[place]:
                state["own"] = own[place, :size]
            if pending[place]:
                state["gradients"] = gradients[place, :size]

    learners = (models, own, gradients, pending, steps, lately)
    pace = (offer.chunk, int(selector.batch), rehearsal.STORED_SHARE, offer.occasion is Occasion.HEAD_START)
    return Work(offer, rehearsing_loop, (learners, offer.network.layout, scoring, pace), keep_results)


def _ode(selector: ODE, offer: Offer) -> Work:
    from frugalfed.kernels.valuing import valuing_loop

    states = offer.states
    sums = np.empty((len(states), 0), np.float32) if offer.occasion is Occasion.LOOK else offer.stacked("sum")

    def keep_results() -> None:
        for state, total, rows in zip(states, sums, offer.arrivals, strict=True):
            state["sum"] = total[: offer.network.size]
            state["summed"] = state.get("summed", 0) + len(rows)

    models = offer.stacked("model")
    estimates = offer.stacked("estimate")
    return Work(offer, valuing_loop, (models, estimates, sums, offer.network.layout, offer.chunk), keep_results)


_TWINS: dict[type, Twin] = {FIFO: _fifo, Fresh: _fresh, Rehearsal: _rehearsal, ODE: _ode}


def twin_of(selector: Selector) -> Twin | None:
    if isinstance(selector, ODE) and (selector.exact or selector.last_layer or selector.local_estimate == "stored"):
        return None
    return _TWINS.get(type(selector))
