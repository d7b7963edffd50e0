"""Names for the shapes of data that every layer passes around."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]

# Named arrays and plain numbers. Nothing else fits in a checkpoint or a message.
State = dict[str, Any]
Payload = dict[str, Any]

Metrics = dict[str, Any]


class Walk(NamedTuple):
    """What local zeroth-order steps end with.

    Attributes:
        x: The last iterate.
        loss: The first step's loss.
        informative: How many differences were neither zero nor lost.
        differences: A row for each step, with an entry for each direction.
    """

    x: Array
    loss: float
    informative: int
    differences: Array
