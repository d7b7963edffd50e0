"""What a problem tells the automatic step, the served average and the bilevel method about itself."""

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


class AverageHints(NamedTuple):
    """For the running average that is served from a stream.

    Attributes:
        least_rounds: The least that it is over, unless the stream says.
        restarts: Whether it starts afresh when the models seem to follow a change in the data.
    """

    least_rounds: int = 1
    restarts: bool = True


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
