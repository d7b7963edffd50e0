"""What the runtime needs from a problem, and what every problem's clients share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from frugalfed.core.errors import InputError
from frugalfed.core.hints import AverageHints, BilevelHints, StepHints
from frugalfed.core.messages import Usage
from frugalfed.core.method import UNUSABLE, FusedLoops
from frugalfed.core.needs import Offers
from frugalfed.core.space import Space
from frugalfed.core.types import Array, Metrics, Payload, State
from frugalfed.data.streams import Stream
from frugalfed.kernels import routines
from frugalfed.kernels.crew import Crew
from frugalfed.kernels.layouts import RANK_ONE
from frugalfed.models.trained import TrainedModel
from frugalfed.problems.cohort import PooledRows

# A lower level and a measurement each number their samples from here, so that no two uses share a draw.
LOWER = 1 << 36
MEASURING = 1 << 40


class CallRules(NamedTuple):
    """The rules for calling an objective: the seconds after which a call counts as failed, and how many run at once."""

    timeout: float | None = None
    parallel: int = 1


ONE_AT_A_TIME = CallRules()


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
    calls: CallRules = ONE_AT_A_TIME


def _mean(values: list[float]) -> float:
    usable = [value for value in values if not math.isnan(value)]
    return sum(usable) / len(usable) if usable else math.nan


class BaseClient(ABC):
    """One client's oracles for one round, with the defaults that every kind of problem shares."""

    weight = 1.0
    bounded = False
    may_fail = False
    compiled = True
    blocks: Array | None = None
    least_radius = 0.0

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

    def direction(self, like: Array, number: int, radius: float, signs: int = False) -> Array:
        kernels = routines(self.compiled)
        if signs == RANK_ONE and self.blocks is not None:
            amount = np.array([[radius / math.sqrt(like.size)]])
            drawn = kernels.replay_rank_one(np.zeros(like.size), self.blocks, *self.directions, number, amount)
        else:
            drawn = kernels.direction(*self.directions, number, bool(signs), like.size, float(radius))
        return drawn.astype(like.dtype, copy=False)

    def size_of(self, x: Array) -> int:
        return x.size

    def share_directions(self, key: int) -> None:
        self.directions = key, 0

    def project(self, x: Array) -> Array:
        return x

    def clip(self, x: Array) -> Array:
        return x

    def use_buffers(self, buffers: State) -> None:
        """Go on from these running statistics of the model."""
        return

    def buffers(self) -> State:
        return {}

    def fused(self) -> FusedLoops | None:
        return None


class Problem(ABC):
    """Something to minimise, which is spread over clients.

    Methods work on `state["x"]`, which is in the problem's inner units. `answer` converts it to the user's.
    """

    names: list[str]
    offers: Offers
    # `file.py:name`, if the problem came from there.
    reference: str | None = None
    bounded = False
    stores_scalar_log = False
    compiled = True
    blocks: Array | None = None
    space: Space
    # The part of a method's state that holds a model's parameters.
    model_key = "x"
    step_hints = StepHints()
    average_hints = AverageHints()
    bilevel_hints = BilevelHints()
    # How rows arrive, where clients can store only a few.
    stream: Stream | None = None
    # Whether a run that names no method gets the one that `auto` picks.
    picks_method = False
    # Why no device may join once the run has begun, if none may.
    closed_because: str | None = None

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
        """Whether a round's loss means divergence. `training_loss` reads every row, so call it only to confirm one."""

    def known_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of those of its variables that a device can check a server's against."""
        return {name: np.shape(variable) for name, variable in self.start(0).items()}

    def clip(self, x: Array) -> Array:
        return x

    def project_lower(self, y: Array) -> Array:
        return y

    def answer(self, state: State) -> State:
        return {name: state[name].copy() for name in ("x", "y") if name in state}

    @property
    def divisible(self) -> bool:
        """Whether `of_clients` can leave the other clients' data out."""
        return False

    def of_clients(self, clients: Sequence[int]) -> "Problem":
        """The same problem, for a process that answers only for these clients."""
        return self

    def pooled_rows(self) -> PooledRows | None:
        """The rows of all clients, if a whole cohort of them can be trained in one compiled call."""
        return None

    def model_digest(self) -> str | None:
        """A hash of what does not travel of its model, for parties to check that they hold the same."""
        return None

    def first_buffers(self) -> State:
        """A model's running statistics, before any training."""
        return {}

    def trained(self, state: State, buffers: State) -> TrainedModel | None:
        """The model in a method's state, where the problem is to fit one."""
        return None

    def sums(self, state: State, buffers: State, *, final: bool) -> Payload:
        """What the clients in this process add to an evaluation. It costs no objective call."""
        return {}

    def sums_on(self, crew: Crew, state: State, buffers: State, *, final: bool) -> Payload:
        """The `sums`, where a simulation has these threads to work them out on."""
        return self.sums(state, buffers, final=final)

    def evaluate(self, state: State, buffers: State, *, final: bool) -> Metrics:
        """More figures for each evaluation, which need no client's data, such as the distance to a known answer."""
        return {}

    def rows_behind(self) -> dict[str, int]:
        """How many rows each averaged figure rests on."""
        return {}

    @property
    def tested_names(self) -> list[str]:
        """The clients, and after them those that have only test rows."""
        return self.names

    def data_warnings(self) -> list[str]:
        """Warnings about the data."""
        return []

    def caveats(self) -> list[str]:
        """Warnings about the answer that rest on no row, so that a private run has them too."""
        return []

    def evaluation_interval(self, rounds: int) -> int:
        """The rounds between evaluations, once so many are done."""
        return 1

    def for_tuning(self) -> "Problem":
        """The problem to choose settings on, which leaves any test rows unseen."""
        return self

    def findings(self, state: State) -> Metrics:
        """What the summary says of the answer."""
        return {}

    def description(self) -> dict[str, Any]:
        """What a run's folder keeps beside the problem's settings."""
        return {}

    def effort(self, calls: float) -> int:
        """Draws for one measurement of the loss, after a stretch with this many calls a client."""
        return int(min(max(calls / 40, 1), 256))

    def report_work_to(self, report: Callable[[Metrics], None]) -> None:
        """Where one round can take minutes, `report` is called within it, with counts of the work so far."""
        return

    def costly_inputs(self) -> State:
        """What took long to make from the data, for a run's folder to keep."""
        return {}

    def recall_inputs(self, kept: State) -> None:
        """Take what `costly_inputs` gave earlier, in place of making it again."""
        return

    def running(self) -> AbstractContextManager[Any]:
        return nullcontext()
