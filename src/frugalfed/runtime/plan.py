"""How long a run goes on, and how often it is looked at."""

from dataclasses import dataclass

from frugalfed.core import checks


@dataclass(frozen=True)
class Plan:
    """The arguments of `run` that do not change what a round computes."""

    rounds: int | None
    max_calls: int | None = None
    max_seconds: float | None = None
    eval_every: int | None = None
    diagnostics: bool = False
    checkpoint_seconds: float = 5.0

    def __post_init__(self) -> None:
        if self.rounds is not None:
            checks.whole("rounds", self.rounds, 0)
        if self.max_calls is not None:
            checks.whole("max_calls", self.max_calls)
        if self.max_seconds is not None:
            checks.positive("max_seconds", self.max_seconds)
        if self.eval_every is not None:
            checks.whole("eval_every", self.eval_every)
        checks.flag("diagnostics", self.diagnostics)
        checks.positive("checkpoint_seconds", self.checkpoint_seconds, or_zero=True)

    @property
    def endless(self) -> bool:
        return self.rounds is None and self.max_calls is None and self.max_seconds is None
