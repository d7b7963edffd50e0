"""Names for the shapes of data that every layer passes around."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

# Named arrays and plain numbers. Nothing else fits in a checkpoint or a message.
State = dict[str, Any]
Payload = dict[str, Any]

Metrics = dict[str, Any]

# What local zeroth-order steps end with: the last iterate, the first step's loss, how many differences
# were neither zero nor lost, and the differences themselves, a row a step.
Walk = tuple[Array, float, int, Array]
