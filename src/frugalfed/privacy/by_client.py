"""Privacy by client: each client's change is clipped, and the server adds noise to the sum (McMahan et al. 2018)."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from frugalfed.aggregation.base import Aggregator
from frugalfed.core.declaration import Declaration
from frugalfed.core.messages import Request
from frugalfed.core.method import Method
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array, Payload, State
from frugalfed.data.summaries import TableSummary
from frugalfed.models.trained import TrainedModel
from frugalfed.privacy.account import CLASS_NAMES, EVALUATION, SCALING, UPDATES, Account
from frugalfed.privacy.clipping import clipped
from frugalfed.privacy.gate import ScoredRows
from frugalfed.privacy.noisy_mean import NoisyMean
from frugalfed.privacy.planned_gate import PlannedGate, score_pair
from frugalfed.privacy.private import PrivatePolicy
from frugalfed.privacy.reading import agreement, class_names, sketch
from frugalfed.privacy.reading.simulated import SimulatedSites
from frugalfed.privacy.reading.table import PrivateTable
from frugalfed.problems.base import BaseClient, Problem
from frugalfed.problems.learner import Learner
from frugalfed.problems.learning import Learning

# How far a model moves in all, if its steps are unrelated. A good model of standardised inputs is about as far away.
_REACH = 4.0


def _limit(account: Account, declaration: Declaration, clients: int) -> float:
    """The longest change that one client may make to the released entry."""
    updates = account.updates
    entries = np.size(declaration.reply[declaration.released])
    noise_variance = entries * (updates.noise_multiplier / (updates.sampling_rate * clients)) ** 2
    return _REACH / math.sqrt(account.rounds * (1 + noise_variance)) / declaration.gain


class ClientGate(PlannedGate):
    """Clips what a client tells. The server clips it again, and adds the noise."""

    def admit(self, request: Request, client: BaseClient, state: State) -> Any:
        return client if len(cast(Learner, client).held.rows) else None

    def release(self, request: Request, payload: Payload, weight: float) -> tuple[Payload, float]:
        plan = self._plan
        declaration = self._declaration(request)
        reply = self._declared_reply(request, payload)
        value = reply[declaration.released]
        # Whole numbers cannot be shortened, so only the server clips those.
        if value.dtype.kind == "f":
            origin = request.payload.get(declaration.released, 0)
            limit = _limit(plan.account, declaration, len(plan.problem.names))
            reply[declaration.released] = (origin + clipped(value - origin, limit)).astype(value.dtype)
        # The server draws the noise, so all that the device can note is that it has taken part.
        plan.charge(UPDATES, 1, b"any")
        return reply, 1.0

    def _released_scores(self, model: TrainedModel, rows: ScoredRows, min_count: int) -> Array:
        marks = rows.marks()
        return clipped(score_pair(model, marks), 1.0) * (len(marks) >= min_count)


class ByClient(PrivatePolicy):
    """Hides all of one client's rows from whoever sees the model. The server is trusted."""

    gate_class = ClientGate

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

    def _noise(self, what: str, exact: Array, length: float = 1.0) -> Array:
        """For a release that is made once, to which one client adds at most `length`."""
        return self.account.noise_multiplier(what) * length * self.secret.child(what, exact).normals(exact.shape)

    def site_sketches(self, table: PrivateTable, rows: Array, names: Sequence[str], secret: Secret) -> Array:
        min_count = table.options.min_count or 1
        sketches = [sketch.sketch(table.cells(name), rows, np.ones(len(rows)), min_count) for name in names]
        return clipped(np.reshape(sketches, (-1, sketch.LENGTH)), 1.0)

    def total_sketches(self, by_site: Iterable[Array], liars: int) -> tuple[Array, float]:
        total = cast(Array, sum(clipped(sketches, 1.0) for sketches in by_site))
        length = math.sqrt(len(total))
        return total + self._noise(SCALING, total, length), self.account.noise_multiplier(SCALING) * length

    def site_class_names(self, table: PrivateTable, rows: Array, secret: Secret) -> dict[str, int] | None:
        names = class_names.common_names(table, rows)
        return None if names is None else dict.fromkeys(names, 1)

    def total_class_names(self, summaries: Sequence[TableSummary]) -> Mapping[str, int] | None:
        ballots = [sorted(summary.label.classes) for summary in summaries if summary.label.classes]
        draws = self.secret.child("votes").uniforms(len(ballots))
        votes = Counter(names[int(draw * len(names))] for names, draw in zip(ballots, draws, strict=True))
        passed = class_names.passing(votes, self.account.paid(CLASS_NAMES), self.secret.child(CLASS_NAMES))
        if len(passed) >= 2:
            return passed
        told = agreement.names_in(summaries)
        if told is None or (class_names.is_quantity(told) and agreement.has_label_sketch(summaries[0])):
            return None
        return class_names.unprotected(told)

    def simulated_summaries(self, sites: SimulatedSites) -> list[TableSummary]:
        return [self.summary_of(sites.table, rows, self.secret, names=True) for rows in sites.rows]

    def total_scores(self, pairs: Array, model: TrainedModel) -> Array:
        total = sum((clipped(pair, 1.0) for pair in pairs), np.zeros(2))
        return total + self._noise(EVALUATION, total)
