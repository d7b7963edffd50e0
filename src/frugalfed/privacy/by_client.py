"""Privacy by client: each client's change is clipped, and the server adds noise to the sum (McMahan et al. 2018)."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

from frugalfed.aggregation.base import Aggregator
from frugalfed.core.declaration import Declaration
from frugalfed.core.messages import Request
from frugalfed.core.method import Method
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array, Payload, State
from frugalfed.data.private_scaling import BINS, histogram
from frugalfed.models.trained import TrainedModel
from frugalfed.privacy.account import EVALUATION, SCALING, Account
from frugalfed.privacy.clipping import clipped
from frugalfed.privacy.gate import Gate
from frugalfed.privacy.noisy_mean import NoisyMean
from frugalfed.privacy.private import PrivateGate, PrivatePolicy
from frugalfed.problems.base import BaseClient, Problem
from frugalfed.problems.learning import Learning

# How far a model moves in all, if its steps are unrelated. A good model of standardised inputs is about as far away.
_REACH = 4.0


class ByClient(PrivatePolicy):
    """Hides all of one client's rows from whoever sees the model. The server is trusted."""

    def fixed_step(self, method: Method, size: int) -> float:
        """It is long enough that most changes are clipped, so that the limit sets the pace."""
        if method.needs.gradients:
            return 2 / math.sqrt(size)
        return 2 * math.sqrt(getattr(method, "directions", 1)) / size

    def cohort(
        self, round: int, available: Sequence[int], size: int, generator: Callable[[str], np.random.Generator]
    ) -> Sequence[int]:
        """A Poisson sample that the seed does not give away."""
        chances = self.secret.child("cohort", round).uniforms(max(available, default=0) + 1)
        drawn = chances < self.account.updates.sampling_rate
        return [client for client in available if drawn[client]]

    def round_aggregator(self, aggregator: Aggregator, method: Method, problem: Problem, round: int) -> Aggregator:
        declaration = method.declare(round, cast(Learning, problem).network.size)
        assert declaration is not None
        return NoisyMean(
            key=declaration.released,
            example=declaration.reply[declaration.released],
            limit=_limit(self.account, declaration, len(problem.names)),
            noise_multiplier=self.account.updates.noise_multiplier,
            expected=self.account.updates.sampling_rate * len(problem.names),
            secret=self.secret.child("updates", round),
        )

    def gate(self, method: Method, problem: Problem, name: str) -> Gate:
        return _ClientGate(self, method, problem, self.client_secret(name))

    def site_histogram(self, columns: Sequence[Array], secret: Secret, min_count: int) -> Array:
        return histogram(columns, "client", min_count)

    def total_histogram(self, histograms: Iterable[Array], columns: int) -> tuple[Array, int]:
        total = sum((clipped(counts, 1.0) for counts in histograms), np.zeros((columns, BINS)))
        return total + self.noise(SCALING, self.secret, total, math.sqrt(columns)), 1

    def site_scores(self, pair: Array, model: TrainedModel, secret: Secret) -> Array:
        return clipped(pair, 1.0)

    def total_scores(self, pairs: Array, model: TrainedModel) -> Array:
        total = sum((clipped(pair, 1.0) for pair in pairs), np.zeros(2))
        return total + self.noise(EVALUATION, self.secret.child(model.parameters, total), total)


def _limit(account: Account, declaration: Declaration, clients: int) -> float:
    """The longest change that one client may make to the released entry."""
    updates = account.updates
    entries = np.size(declaration.reply[declaration.released])
    noise_variance = entries * (updates.noise_multiplier / (updates.sampling_rate * clients)) ** 2
    return _REACH / math.sqrt(account.rounds * (1 + noise_variance)) / declaration.gain


class _ClientGate(PrivateGate):
    def admit(self, request: Request, client: BaseClient, state: State) -> Any:
        self._declared(request)
        return client

    def release(self, request: Request, payload: Payload, weight: float) -> tuple[Payload, float]:
        declaration = self._declared(request)
        reply = self._declared_reply(request, payload)
        value = reply[declaration.released]
        # Whole numbers cannot be shortened, so only the server clips those.
        if value.dtype.kind == "f":
            origin = request.payload.get(declaration.released, 0)
            limit = _limit(self._policy.account, declaration, len(self._problem.names))
            reply[declaration.released] = (origin + clipped(value - origin, limit)).astype(value.dtype)
        return reply, 1.0

    def _too_few_to_score(self, rows: int, min_count: int) -> bool:
        return rows < min_count
