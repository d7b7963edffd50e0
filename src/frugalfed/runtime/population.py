"""The clients as the server sees them, in four roles. `simulation.py` fills the roles here, and `fleet` for devices."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from frugalfed.core.messages import Exchange, Request
from frugalfed.core.types import Metrics, Payload, State
from frugalfed.problems.evaluation import Question


class Backend(ABC):
    """Carries requests to clients and their replies back, and counts the bytes."""

    def connected(self) -> AbstractContextManager[Any]:
        """Held for the length of a run."""
        return nullcontext()

    @abstractmethod
    def exchange(self, indices: Sequence[int], requests: Sequence[Request]) -> Exchange:
        """Give each of these clients its request, and wait for the replies."""


class Checkpointed:
    """A role that may have entries of its own in a checkpoint."""

    def snapshot(self) -> State:
        return {}

    def restore(self, snapshot: State) -> None:
        return


class Attendance(Checkpointed, ABC):
    """Says which clients can be asked, and when a round can begin."""

    @property
    def can_probe(self) -> bool:
        """Whether the same clients can be asked again and again, for trials outside the rounds."""
        return True

    def wait(self, latest: Callable[[], Question]) -> None:
        """Return once the next round can begin. `latest` gives the present model, for clients that lack one."""
        return

    @abstractmethod
    def begin_round(self, round: int, state: State) -> None:
        """A round begins, from this state of the method."""

    @abstractmethod
    def available(self, *, training: bool) -> Sequence[int]:
        """The clients that can be asked now. For `training` on streams, one with no new rows may sit out."""

    def conclude(self, *, well: bool) -> None:
        """The last evaluation comes next. In a run that ends `well`, it is worth waiting for clients."""
        return


class ClientStates(Checkpointed, ABC):
    """Decides whether the clients' latest work counts. Until then, it has changed only a copy of their state."""

    @abstractmethod
    def settle(self, accepted: bool, refused: Collection[int] = (), unheard: Collection[int] = ()) -> None:
        """End a round or a probe. A refused client keeps only its store, and an unheard one has sat the round out."""

    @abstractmethod
    def forget(self) -> None:
        """Drop the method's state at every client, since the server has gone back to an earlier model."""

    def saved(self) -> None:
        """The last `snapshot` is safe on disk."""
        return


class Scorer(Checkpointed, ABC):
    """Gets the sums of an evaluation from whoever holds the rows."""

    @abstractmethod
    def sums(self, question: Question) -> Payload:
        """The total over all who answered."""

    @abstractmethod
    def names(self) -> list[str]:
        """The clients that the total's entries by client stand for."""

    def diagnose(self, question: Question) -> Metrics:
        """Costly figures that only a simulation can have."""
        return {}

    def facts(self) -> Metrics:
        """What it adds to the summary."""
        return {}


@dataclass(frozen=True)
class Population:
    """A run's clients, in their four roles."""

    backend: Backend
    attendance: Attendance
    states: ClientStates
    scorer: Scorer

    def snapshot(self) -> State:
        return self.attendance.snapshot() | self.states.snapshot() | self.scorer.snapshot()

    def restore(self, snapshot: State) -> None:
        for role in (self.attendance, self.states, self.scorer):
            role.restore(snapshot)
