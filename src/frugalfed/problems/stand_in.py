"""What a client trains on in place of a user's own loss."""

import copy

import numpy as np

from frugalfed.core.network import Head, Network
from frugalfed.core.types import Array
from frugalfed.tasks.own_loss import SmoothedTask

# A stepped loss is flat far from its steps. So training begins with the usual loss, and fades to each of the task's
# stages in turn, over so many rounds.
_ROUNDS_A_STAGE = 30
# It is added for each stage still to come, so that the automatic step never takes the fading for a rise.
_HEADROOM = 1.0


class _TrainingHead(Head):
    """The loss of one round: a mixture of two neighbours among the usual loss and the task's stages."""

    def __init__(self, task: SmoothedTask, round: int) -> None:
        self._task = task
        stages = len(task.stages)
        reached = min(round / _ROUNDS_A_STAGE, stages)
        self._usual_share, *self._shares = (max(1 - abs(reached - place), 0) for place in range(stages + 1))
        self._headroom = _HEADROOM * (stages - reached)
        self._last: tuple[Array, Array, Array] | None = None

    @property
    def outputs(self) -> int:
        return self._task.outputs

    @property
    def code(self) -> None:
        return None

    def _losses_and_slopes(self, outputs: Array, labels: Array) -> tuple[Array, Array]:
        """A gradient asks for both in turn, with the same arrays."""
        if self._last is None or self._last[0] is not outputs:
            losses = np.full(len(labels), self._headroom, np.float64)
            slopes = np.zeros(outputs.shape)
            if self._usual_share:
                losses += self._usual_share * self._task.usual.losses(outputs, labels)
                slopes += self._usual_share * self._task.usual.slopes(outputs, labels)
            for share, stage in zip(self._shares, self._task.stages, strict=True):
                if share:
                    stage_losses, stage_slopes = stage(outputs, labels)
                    losses += share / stage.scale * stage_losses
                    slopes += share / stage.scale * stage_slopes
            self._last = outputs, losses, slopes.astype(outputs.dtype)
        return self._last[1:]

    def losses(self, outputs: Array, labels: Array) -> Array:
        return self._losses_and_slopes(outputs, labels)[0]

    def slopes(self, outputs: Array, labels: Array) -> Array:
        return self._losses_and_slopes(outputs, labels)[1]

    def targets(self, labels: Array) -> Array:
        return self._task.targets(labels)

    def answers(self, outputs: Array) -> Array:
        return self._task.answers(outputs)

    def probabilities(self, outputs: Array) -> Array:
        return self._task.probabilities(outputs)


def training_network(network: Network, round: int) -> Network:
    """The network with the loss that this round trains on."""
    task = network.head
    if not isinstance(task, SmoothedTask):
        return network
    twin = copy.copy(network)
    twin.head = _TrainingHead(task, round)
    twin.l2 = network.l2 / task.stand_in.scale
    return twin
