"""Notice a device whose loss is far beyond the others', as when its columns are in other units."""

from collections.abc import Mapping
from statistics import median_low

from frugalfed.fleet.server.presence import Presence
from frugalfed.problems.base import Problem
from frugalfed.problems.learning import Learning
from frugalfed.tasks.own_loss import SmoothedTask

# In multiples of the usual loss, or of 1 if that is more. Labels are standardised, so 1 is a poor model's loss.
_FAR = 50.0


class OddDevices:
    """Without it, one such device would spoil the model, and the run would end as if its step were too long."""

    def __init__(self, presence: Presence, problem: Problem) -> None:
        self._presence = presence
        self._names = problem.names
        # A black box's cost and a user's loss are in units that could be any.
        self._has_usual_loss = isinstance(problem, Learning) and not isinstance(problem.network.head, SmoothedTask)
        # The last usual loss, and a device that had it.
        self._usual: tuple[float, int] | None = None

    def among(self, losses: Mapping[int, float]) -> set[int]:
        """The devices to leave out, which it names. A device that answers alone is held to another's earlier loss."""
        if not (losses and self._has_usual_loss):
            return set()
        usual = median_low((loss, index) for index, loss in losses.items())
        if len(losses) == 1 and self._usual and self._usual[1] not in losses:
            usual = min(usual, self._usual)
        self._usual = usual
        odd = {index for index, loss in losses.items() if loss > _FAR * max(usual[0], 1.0)}
        for index in sorted(odd):
            self._presence.complain(
                self._names[index],
                f"has a loss of {losses[index]:.3g} where others have {usual[0]:.3g}, and is left out while it does. "
                "Check the units of its columns",
            )
        return odd
