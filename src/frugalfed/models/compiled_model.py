"""A trained dense network that is scored in a kernel, on several threads."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from frugalfed.core.types import Array
from frugalfed.kernels.crew import Crew
from frugalfed.models.dense import DenseNetwork
from frugalfed.models.trained import TrainedModel

_OUTPUTS_AT_ONCE = 2**17


@dataclass(frozen=True)
class CompiledModel(TrainedModel):
    """For a network that `has_kernels`, and dense features. Its outputs may differ from NumPy's in their last bits."""

    crew: Crew

    def outputs_in_parts(self, features: Array, rows: Array | None = None) -> Iterator[tuple[slice, Array]]:
        from frugalfed.kernels.outputs import outputs_of

        network = cast(DenseNetwork, self.network)
        features = np.ascontiguousarray(features, np.float32)
        parameters = np.ascontiguousarray(self.parameters, np.float32)
        rows = np.arange(len(features)) if rows is None else rows
        at_once = max(_OUTPUTS_AT_ONCE // network.head.outputs, 1)
        for start in range(0, len(rows), at_once):
            part = slice(start, start + at_once)
            yield part, outputs_of(parameters, network.layout, features, rows[part], self.crew)
