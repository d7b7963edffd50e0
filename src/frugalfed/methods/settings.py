"""The settings that the built-in methods share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.method import Method


@dataclass(frozen=True, kw_only=True)
class LocalMethod(Method):
    """A method whose clients take local steps.

    `local_steps` is a number, a list with an entry for each round, or a function of the round, counted from 0. A list's
    last entry repeats. A step size that you give is multiplied by `decay` every `decay_every` rounds.
    """

    step_size: float | str = "auto"
    local_steps: int | Sequence[int] | Callable[[int], int] = 10
    batch_size: int = 32
    participation: float = 1.0
    decay: float = 1.0
    decay_every: int = 100

    def __post_init__(self) -> None:
        checks.step("step_size", self.step_size)
        if isinstance(self.local_steps, list | tuple | range) and self.local_steps:
            object.__setattr__(self, "local_steps", tuple(self.local_steps))
            for steps in self.local_steps:
                checks.whole("local_steps", steps)
        elif not callable(self.local_steps):
            checks.whole("local_steps", self.local_steps)
        checks.whole("batch_size", self.batch_size)
        checks.share("participation", self.participation)
        checks.share("decay", self.decay)
        checks.whole("decay_every", self.decay_every)
        if self.decay != 1 and self.step_size == "auto":
            raise SettingError("decay", "needs a step_size of your own; the automatic step falls by itself.")

    def steps_in(self, round: int) -> int:
        """The number of local steps that a client takes in this round."""
        schedule = self.local_steps
        if isinstance(schedule, Sequence):
            return int(schedule[min(round, len(schedule) - 1)])
        if callable(schedule):
            steps = schedule(round)
            checks.whole("local_steps", steps)
            return int(steps)
        return int(schedule)

    def step_at(self, step_size: float, round: int) -> float:
        return step_size * self.decay ** (round // self.decay_every)
