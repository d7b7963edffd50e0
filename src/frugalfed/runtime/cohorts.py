"""Answer one request for many simulated clients at once, where that gives each the reply it would give alone."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from frugalfed.aggregation.base import sends_as_it_is
from frugalfed.core.errors import Stop
from frugalfed.core.messages import Request, StackedReplies
from frugalfed.core.seeds import key_of
from frugalfed.kernels.crew import Crew
from frugalfed.kernels.layouts import BEGIN, DIRECTION_KEY, END, KEY, Rows
from frugalfed.methods.fedavg import FedAvg, FedMSPP, FedProx
from frugalfed.methods.fedrzo import FedRZO
from frugalfed.methods.server_steps import FedAdam, FedAvgM
from frugalfed.models.dense import DenseNetwork
from frugalfed.problems.cohort import NO_VALUES, Cohort
from frugalfed.problems.learning import Learning
from frugalfed.runtime.parts import Parts

# Their clients keep no state, and do nothing but call a fused loop. A subclass may do more.
_METHODS = (FedRZO, FedAvg, FedProx, FedMSPP, FedAvgM, FedAdam)


def client_key(seed: int, name: str, probe: int) -> int:
    return key_of(seed, name, "probe", probe) if probe else key_of(seed, name)


class Cohorts:
    def __init__(self, parts: Parts) -> None:
        self._problem = cast(Learning, parts.problem)
        self._method: Any = parts.method
        self._seed, data = parts.seed, self._problem.data
        counts = np.array([len(rows) for rows in data.rows])
        self._held = Rows(data.features, data.labels, np.concatenate(data.rows), NO_VALUES)
        self._weights = [self._problem.client_weight(count) for count in counts.tolist()]
        self._members = np.empty((len(counts), 4), np.int64)
        self._members[:, END] = np.cumsum(counts)
        self._members[:, BEGIN] = self._members[:, END] - counts
        self._members[:, KEY] = self._members[:, DIRECTION_KEY] = [
            client_key(parts.seed, name, 0) for name in data.names
        ]

    @classmethod
    def of(cls, parts: Parts) -> "Cohorts | None":
        problem = parts.problem
        plain = type(problem) is Learning and type(problem.network) is DenseNetwork and not problem.stream
        untouched = sends_as_it_is(parts.aggregator) and not parts.privacy
        dense = plain and isinstance(problem.data.features, np.ndarray)  # type: ignore[attr-defined]
        return cls(parts) if dense and untouched and type(parts.method) in _METHODS else None

    @staticmethod
    def can_serve(requests: Sequence[Request]) -> bool:
        first = requests[0]
        return first is requests[-1] and first.kind == "train" and not first.extras and "pause" not in first.payload

    def serve(self, indices: Sequence[int], request: Request, crew: Crew) -> StackedReplies | None:
        """None if the clients' allowance is too small, which each must then say for itself."""
        members, weights = self._members, self._weights
        if request.probe or len(indices) < len(weights):
            members, weights = members[list(indices)], [weights[index] for index in indices]
        if request.probe:
            keys = [client_key(self._seed, self._problem.names[index], request.probe) for index in indices]
            members[:, KEY] = members[:, DIRECTION_KEY] = keys
        network, round, batch_size = (
            cast(DenseNetwork, self._problem.network),
            request.round,
            int(self._method.batch_size),
        )
        cohort = Cohort(network, self._held, members, round, round, batch_size, allowance=request.allowance, crew=crew)
        try:
            return StackedReplies(self._method.reply({}, request, cohort)[1], weights, cohort.usage)
        except Stop:
            return None
