"""What the runtime needs from a problem, and what every problem's clients share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.messages import Usage
from frugalfed.core.method import UNUSABLE, FusedLoops
from frugalfed.core.needs import Offers
from frugalfed.core.types import Array, Metrics, State
from frugalfed.kernels import random

# Samples from here on are a lower level's, and then for measuring, so that no two uses share a draw.
LOWER, MEASURING = 1 << 36, 1 << 40


@dataclass(slots=True)
class Visit:
    """One client's place in one round."""

    index: int
    name: str
    key: int
    round: int
    batch_size: int
    # Raises Stop once the run should end; slow objectives ask before each call.
    check: Callable[[], None]


def _mean(values: list[float]) -> float:
    usable = [value for value in values if not math.isnan(value)]
    return sum(usable) / len(usable) if usable else math.nan


class BaseClient(ABC):
    weight = 1.0

    def __init__(self, visit: Visit) -> None:
        self.visit = visit
        self.name = visit.name
        self.usage = Usage()
        self.allowance = -1
        # The key and the round that name its stream of directions.
        self.directions = visit.key, visit.round

    @abstractmethod
    def value(self, x: Array, sample: int) -> float: ...

    def gradient(self, x: Array, sample: int) -> tuple[float, Array]:
        raise InputError("This problem offers no gradients. Give the method `needs = ff.Needs(gradients=True)`.")

    def loss(self, x: Array, effort: int) -> float:
        return _mean([self.value(x, MEASURING + draw) for draw in range(effort)])

    def reported(self, losses: Sequence[float]) -> Array:
        """Losses for the automatic step. A failed call counts against its point."""
        return np.where(np.isfinite(losses), losses, UNUSABLE)

    def upper(self, x: Array, y: Array, sample: int) -> float:
        raise InputError("This problem has no lower level.")

    def upper_loss(self, x: Array, y: Array, effort: int) -> float:
        return _mean([self.upper(x, y, MEASURING + draw) for draw in range(effort)])

    def direction(self, like: Array, number: int, radius: float, signs: bool = False) -> Array:
        drawn = random.direction(*self.directions, number, signs, like.size, float(radius))
        return drawn.astype(like.dtype, copy=False)

    def share_directions(self, key: int) -> None:
        self.directions = key, 0

    def project(self, x: Array) -> Array:
        return x

    def clip(self, x: Array) -> Array:
        return x

    def fused(self) -> FusedLoops | None:
        return None


class Problem(ABC):
    """Methods work on `state["x"]`, in the problem's inner units; `answer` gives the user's."""

    names: list[str]
    offers: Offers
    # `file.py:name`, if the problem came from there.
    reference: str | None = None
    # Whether `clip` can change a point.
    bounded = False
    # Rounds that the automatic step tries each candidate for.
    trial_rounds = 1
    # Whether `evaluate` is dear enough to be done less often as a run goes on.
    costly_evaluation = False
    # Whether x has too many entries for one shared direction a round to get anywhere.
    wants_own_directions = False
    # The least number of iterations that a lower-level solve should get.
    lower_iterations = 1
    # The most that an entry of x may change in one round of a bilevel method.
    largest_move = math.inf
    # The least that the automatic step of a bilevel method starts from, summed over a round's local steps.
    least_first_step = 0.0
    # Whether trials see only a stream's first few rows, which any large step fits.
    starts_scarce = False
    # Whether the automatic step is free to pass its first search, and to fall faster than 1/√rounds.
    settles_exactly = True

    @abstractmethod
    def start(self, seed: int) -> State: ...

    @abstractmethod
    def client(self, visit: Visit) -> BaseClient: ...

    @abstractmethod
    def facts(self) -> Metrics:
        """Sizes for the summary."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Changes when the data does, as far as that can be seen."""

    @abstractmethod
    def blew_up(self, state: State, loss: float, first_loss: float, training_loss: Callable[[], float]) -> bool:
        """Whether a round's loss so far above the first means divergence. `training_loss` is a dear second opinion."""

    def clip(self, x: Array) -> Array:
        return x

    def project_lower(self, y: Array) -> Array:
        return y

    def answer(self, state: State) -> State:
        return {name: state[name].copy() for name in ("x", "y") if name in state}

    def evaluate(self, state: State, buffers: State, *, final: bool) -> Metrics:
        """Figures that cost no objective call."""
        return {}

    def effort(self, calls: float) -> int:
        """Draws for one measurement of the loss, after a stretch with this many calls a client."""
        return int(min(max(calls / 40, 1), 256))

    def running(self) -> AbstractContextManager[Any]:
        return nullcontext()
