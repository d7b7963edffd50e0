"""The settings under which the FedRZO paper proves its rate."""

import math
from typing import NamedTuple

from frugalfed.core import checks


class TheorySettings(NamedTuple):
    """The step size, local steps and rounds that `theory_settings` works out."""

    step_size: float
    local_steps: int
    rounds: int


def theory_settings(clients: int, steps: int) -> TheorySettings:
    """The settings under which the FedRZO paper proves its rate.

    The step size is γ = √(m/K). A round has H = (K/m³)^¼ local steps, rounded down and at least 1. There are enough
    rounds to make K steps.

    The proof also needs γ below a bound that shrinks with the radius, which takes a very large K. For real work use the
    automatic step.

    Args:
        clients: m, the number of clients.
        steps: K, the local steps of a client over the whole run.
    """
    checks.whole("clients", clients)
    checks.whole("steps", steps)
    local_steps = max(1, math.isqrt(math.isqrt(steps // clients**3)))
    return TheorySettings(math.sqrt(clients / steps), local_steps, -(-steps // local_steps))
