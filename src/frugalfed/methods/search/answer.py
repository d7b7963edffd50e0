"""What the searches say of their answer."""

import numpy as np

from frugalfed.core.method import Server
from frugalfed.core.types import Array, State


def record_answer(state: State, server: Server) -> None:
    if "costs" in state:
        server.record(loss=float(state["costs"].mean()))
    if state.get("violation"):
        server.record(limit_violation=state["violation"])


def doubt_about(state: State, start: Array) -> str | None:
    """A warning, if the answer in a search's state is none to rely on."""
    if "costs" not in state:
        return "No point has a cost at every site, since calls failed, so there is no answer."
    if state.get("violation"):
        return f"No point was found that keeps to every limit. The answer breaks one by {state['violation']:.3g}."
    # A step that only measured a slope is no progress.
    only_nudged = np.allclose(state["x"], start, 1e-7, 1e-8) and np.allclose(
        state["costs"], state["values"][0], 1e-6, 0
    )
    if only_nudged or np.array_equal(state["x"], start):
        return "No better point than the start was found. If it is not the best, allow more calls or narrow the bounds."
    return None
