"""The built-in selectors' compiled twins, which offer many clients their arrivals in one call.

A selector's own `priorities` is the definition. A subclass may do more, so it has no twin.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from frugalfed.core.selector import Selector
from frugalfed.core.types import Array, State
from frugalfed.kernels.crew import Crew
from frugalfed.models.dense import DenseNetwork
from frugalfed.selection import rehearsal
from frugalfed.selection.baselines import FIFO
from frugalfed.selection.fresh import FLOOR, Fresh
from frugalfed.selection.ode import ODE
from frugalfed.selection.rehearsal import Rehearsal
from frugalfed.selection.stores import Occasion

_FLOATS_A_LINE = 16
_NO_MODELS = np.empty((0, 0), np.float32)


class Offer(NamedTuple):
    """Several clients' arrivals.

    Attributes:
        packed: The fields of the kernels' `Offered`.
        states: Each client's store. A twin updates the entries that are its selector's own.
        arrivals: How many arrivals each client has.
        chunk: How many of them are scored at once.
    """

    packed: tuple[Any, ...]
    states: Sequence[State]
    arrivals: Sequence[int]
    network: DenseNetwork
    chunk: int
    occasion: Occasion
    crew: Crew

    def run(self, loop: Callable[..., None], *arguments: Any) -> None:
        self.crew.run(loop, len(self.states), self.packed, *arguments)

    def empty(self) -> Array:
        """Room for a model for each client. The rows are padded, so that each starts on a cache line."""
        from frugalfed.kernels.vectors import aligned

        width = -(-self.network.size // _FLOATS_A_LINE) * _FLOATS_A_LINE
        return aligned(len(self.states) * width).reshape(-1, width)

    def stacked(self, name: str) -> Array:
        """An entry of the model's size, with a row for each client. It is zero where a client lacks it."""
        rows = self.empty()
        for place, state in enumerate(self.states):
            rows[place, : self.network.size] = state.get(name, 0)
        return rows


Twin = Callable[[Any, Offer], None]


def _keep(offer: Offer, models: Array, scoring: tuple[float, float, float, bool]) -> None:
    from frugalfed.kernels.keeping import keeping_loop

    offer.run(keeping_loop, models, offer.network.layout, scoring)


def _fifo(selector: FIFO, offer: Offer) -> None:
    _keep(offer, _NO_MODELS, (0.0, 0.0, 0.0, False))


def _fresh(selector: Fresh, offer: Offer) -> None:
    _keep(offer, offer.stacked("model"), (float(selector.ageing), float(selector.noise), FLOOR, True))


def _rehearsal(selector: Rehearsal, offer: Offer) -> None:
    states = offer.states
    models = offer.stacked("model")
    scoring = (rehearsal.AGEING, rehearsal.NOISE, FLOOR, False)
    steps = np.array([state.get("step", 0) for state in states], np.float64)
    if offer.occasion is Occasion.LOOK or not steps.any():
        _keep(offer, models, scoring)
        return
    from frugalfed.kernels.rehearsing import rehearsing_loop

    own = offer.empty()
    gradients = offer.empty()
    size = offer.network.size
    for place, state in enumerate(states):
        own[place, :size] = state.get("own", state["model"])
        if "gradients" in state:
            gradients[place, :size] = state["gradients"]
    pending = np.array(["gradients" in state for state in states])
    learners = (models, own, gradients, pending, steps, np.array([state["lately"] for state in states]))
    pace = (offer.chunk, int(selector.batch), rehearsal.STORED_SHARE, offer.occasion is Occasion.HEAD_START)
    offer.run(rehearsing_loop, learners, offer.network.layout, scoring, pace)
    for place, state in enumerate(states):
        state.pop("gradients", None)
        if steps[place]:
            state["own"] = own[place, :size]
        if pending[place]:
            state["gradients"] = gradients[place, :size]


def _ode(selector: ODE, offer: Offer) -> None:
    from frugalfed.kernels.valuing import valuing_loop

    sums = np.empty((len(offer.states), 0), np.float32) if offer.occasion is Occasion.LOOK else offer.stacked("sum")
    offer.run(valuing_loop, offer.stacked("model"), offer.stacked("estimate"), sums, offer.network.layout, offer.chunk)
    for state, total, arrivals in zip(offer.states, sums, offer.arrivals, strict=True):
        state["sum"] = total[: offer.network.size]
        state["summed"] = state.get("summed", 0) + arrivals


_TWINS: dict[type, Twin] = {FIFO: _fifo, Fresh: _fresh, Rehearsal: _rehearsal, ODE: _ode}


def twin_of(selector: Selector) -> Twin | None:
    if isinstance(selector, ODE) and (selector.exact or selector.last_layer or selector.local_estimate == "stored"):
        return None
    return _TWINS.get(type(selector))
