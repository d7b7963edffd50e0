"""Privacy by row: each site clips its rows' parts and adds the noise itself (Abadi et al. 2016)."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np

from frugalfed.core.messages import Request
from frugalfed.core.method import Method
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array, Payload, State
from frugalfed.data.private_scaling import BINS, histogram
from frugalfed.models.trained import TrainedModel
from frugalfed.privacy.account import EVALUATION, ROW_COUNTS, SCALING, UPDATES
from frugalfed.privacy.gate import Gate
from frugalfed.privacy.private import PrivateGate, PrivatePolicy
from frugalfed.privacy.private_rows import PrivateRows
from frugalfed.problems.base import BaseClient, Problem
from frugalfed.problems.learner import Learner

# How far a model moves in all, if its steps are unrelated.
_REACH = 8.0


class ByRow(PrivatePolicy):
    """Hides one row from everybody outside its site, the server included."""

    def fixed_step(self, method: Method, size: int) -> float:
        return _REACH / math.sqrt(self.account.updates.count)

    def gate(self, method: Method, problem: Problem, name: str) -> Gate:
        return _RowGate(self, method, problem, self.client_secret(name))

    def site_histogram(self, columns: Sequence[Array], secret: Secret, min_count: int) -> Array:
        counts = histogram(columns, "row", min_count)
        return counts + self.noise(SCALING, secret, counts, math.sqrt(len(counts)))

    def total_histogram(self, histograms: Iterable[Array], columns: int) -> tuple[Array, int]:
        listed = list(histograms)
        return sum(listed, np.zeros((columns, BINS))), len(listed)

    def site_scores(self, pair: Array, model: TrainedModel, secret: Secret) -> Array:
        return pair + self.noise(EVALUATION, secret.child(model.parameters), pair)

    def total_scores(self, pairs: Array, model: TrainedModel) -> Array:
        return sum(pairs, np.zeros(2))


class _RowGate(PrivateGate):
    _noisy_rows: float

    def admit(self, request: Request, client: BaseClient, state: State) -> Any:
        steps = self._declared(request).steps
        learner = cast(Learner, client)
        self._charge(request, state, steps)
        noise = self._policy.noise(ROW_COUNTS, self._secret, np.zeros(()))
        self._noisy_rows = max(len(learner.held.rows) + float(noise), self._policy.noise_multiplier(ROW_COUNTS))
        return PrivateRows(
            learner,
            self._policy.account.updates,
            self._noisy_rows,
            self._secret.child("updates", request.round),
            steps=steps,
            gradients=self._method.needs.gradients,
        )

    def _charge(self, request: Request, state: State, steps: int) -> None:
        """The model is part of the question, whether it came with the request or the client keeps a copy."""
        work = request.payload
        model = work.get("x", state.get("x"))
        question = [request.round, work.get("step"), model, state.get("key", 0), state.get("version", 0)]
        self._policy.charge(UPDATES, steps, self._secret.child(*question).key)

    def release(self, request: Request, payload: Payload, weight: float) -> tuple[Payload, float]:
        weight = self._noisy_rows if self._problem.weighting == "rows" else 1.0
        return self._declared_reply(request, payload), weight
