"""What a problem tells the automatic step and the bilevel method about itself."""

import math
from typing import NamedTuple


class StepHints(NamedTuple):
    """For the automatic step.

    Attributes:
        trial_rounds: The rounds that each candidate step is tried for.
        starts_scarce: Trials see only a stream's first few rows, which any large step fits.
        settles_exactly: The step may pass its first search's best, and fall faster than 1/√rounds.
    """

    trial_rounds: int = 1
    starts_scarce: bool = False
    settles_exactly: bool = True


class BilevelHints(NamedTuple):
    """For `FedRZOBilevel`.

    Attributes:
        own_directions: x has too many entries for one shared direction a round to get anywhere.
        lower_iterations: The fewest iterations that a lower-level solve should get.
        largest_move: The most that an entry of x may change in one round.
        least_first_step: The least that the automatic step starts from, summed over a round's local steps.
    """

    own_directions: bool = False
    lower_iterations: int = 1
    largest_move: float = math.inf
    least_first_step: float = 0.0
