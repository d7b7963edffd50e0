"""Answer one request for many simulated clients at once, where that gives each the reply it would give alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from frugalfed.aggregation.base import Stack
from frugalfed.core.errors import Stop
from frugalfed.core.messages import Request, StackedReplies
from frugalfed.kernels.crew import Crew
from frugalfed.kernels.layouts import BEGIN, DIRECTION_KEY, END, KEY
from frugalfed.problems.cohort import Cohort, PooledRows
from frugalfed.runtime.clients import client_key
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.replies import fault


class Cohorts:
    """A short cut past `Clients` and its stages, for requests that need none of them."""

    def __init__(self, parts: Parts, pooled: PooledRows) -> None:
        self._parts = parts
        self._pooled = pooled
        self._batch_size = int(getattr(parts.method, "batch_size", 32))
        keys = [client_key(parts.seed, name, 0) for name in parts.problem.names]
        self._members = np.empty((len(keys), 4), np.int64)
        self._members[:, END] = np.cumsum(pooled.counts)
        self._members[:, BEGIN] = self._members[:, END] - pooled.counts
        self._members[:, KEY] = keys
        self._members[:, DIRECTION_KEY] = keys

    @classmethod
    def of(cls, parts: Parts) -> "Cohorts | None":
        """None unless every part allows the short cut."""
        # What a method's base class says of itself need not hold for the method.
        if "fits_cohort" not in vars(type(parts.method)):
            return None
        if parts.aggregator.changes_replies or not parts.privacy.passes_replies:
            return None
        pooled = parts.problem.pooled_rows()
        return None if pooled is None else cls(parts, pooled)

    def can_serve(self, requests: Sequence[Request]) -> bool:
        first = requests[0]
        return first is requests[-1] and not first.extras and self._parts.method.fits_cohort(first)

    def serve(self, indices: Sequence[int], request: Request, crew: Crew) -> StackedReplies | None:
        """None if the clients' allowance is too small, which each must then say for itself."""
        members = self._members
        weights = self._pooled.weights
        if request.probe or len(indices) < len(weights):
            members = members[list(indices)]
            weights = [weights[index] for index in indices]
        if request.probe:
            names = self._parts.problem.names
            keys = [client_key(self._parts.seed, names[index], request.probe) for index in indices]
            members[:, KEY] = keys
            members[:, DIRECTION_KEY] = keys
        cohort: Any = Cohort(
            self._pooled.network,
            self._pooled.held,
            members,
            request.round,
            request.round,
            self._batch_size,
            allowance=request.allowance,
            crew=crew,
        )
        try:
            _, payload = self._parts.method.reply({}, request, cohort)
        except Stop:
            return None
        return StackedReplies(payload, weights, cohort.usage)

    def add_means(self, replies: StackedReplies, crew: Crew) -> None:
        """Work the means out on the crew's threads, so that the server need not look at each reply."""
        from frugalfed.kernels.means import weighted_mean

        aggregator = self._parts.aggregator
        if not aggregator.is_plain_mean:
            return
        shares = np.array(replies.weights) / sum(replies.weights)
        means = {
            "x": weighted_mean(replies.payload["x"], shares, crew),
            "loss": aggregator.combine(Stack("loss", replies.payload["loss"].tolist(), replies.weights)),
        }
        # A number that is not finite in any reply shows in the mean.
        if fault(means, {}) is None:
            replies.means = means
