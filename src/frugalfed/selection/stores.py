"""Where clients on a stream keep their samples."""

from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import Any

from frugalfed.core.types import Array, Metrics, Payload, State
from frugalfed.kernels.crew import Crew
from frugalfed.problems.evaluation import Question


class Occasion(Enum):
    """What follows when a store has been offered its arrivals."""

    TURN = auto()
    # A turn that begins with the selector's `head_start`.
    HEAD_START = auto()
    # The store is looked at and then dropped, so only the samples that it keeps matter.
    LOOK = auto()


class Stores:
    """The stores of all the clients in one process. The base class is for a run with no stream, and holds nothing.

    The simulator's is `Feed`, and a live device's is `LiveStore`.
    """

    # Whether it has `catch_up` and `take_turn`, which together stand in for `serve`.
    fits_cohort = False

    def __init__(self) -> None:
        # Each client's store as of the last round that was accepted.
        self.states: dict[int, State] = {}

    def begin_round(self, round: int, state: State) -> None:
        return

    def serve(self, learner: Any, model: Array | None, download: Payload | None) -> Payload:
        """Give a `Learner` its stored rows. With a `download` it takes part in a round, and this returns its upload."""
        return {}

    def catch_up(self, clients: Sequence[int], round: int, occasion: Occasion, crew: Crew) -> None:
        """Offer these clients every arrival up to the end of `round`, all at once."""
        raise NotImplementedError

    def work_ahead(self, clients: Sequence[int], round: int, occasion: Occasion, crew: Crew) -> None:
        """Have the crew's helpers begin a `catch_up` that is likely to come. If it does not, nothing has changed."""
        return

    def take_turn(
        self, client: int, model: Array | None, download: Payload | None
    ) -> tuple[Payload, Array, Array, float]:
        """As `serve`, for a client that has caught up: its upload, its stored rows, their weights and its own."""
        raise NotImplementedError

    def head_start(self, client: int, round: int, step: float) -> Array | None:
        """What the client's selector adds to the new model before the local steps."""
        return None

    def working(self, client: int) -> State:
        """The client's store as it now stands. It is empty if the client has none yet."""
        return {}

    def adopt(self, client: int, state: State) -> None:
        """Go on from a store that was worked on elsewhere."""
        return

    def settle(self, keep: bool, but: Collection[int] = ()) -> None:
        """End a round or a probe, and `keep` what it did to all stores `but` some."""
        return

    def sums(self, question: Question) -> Payload:
        """What the stores add to an evaluation."""
        return {}

    def next_arrival_sums(self, question: Question) -> Payload:
        """The model's score on the rows that will arrive next, which only a simulation knows."""
        return {}

    def divergence(self, state: State, rounds: int) -> Metrics:
        """How far the stored samples' gradient is from the true one."""
        return {}
