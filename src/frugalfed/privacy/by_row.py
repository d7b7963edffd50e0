"""Privacy by row or by group: each site clips its units' parts and adds the noise itself (Abadi et al. 2016)."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import msgspec
import numpy as np

from frugalfed.core.messages import Request
from frugalfed.core.method import Method
from frugalfed.core.secrets import Secret
from frugalfed.core.types import Array, Payload, State
from frugalfed.data.summaries import TableSummary
from frugalfed.data.tempering import honest_bound
from frugalfed.models.trained import TrainedModel
from frugalfed.privacy.account import CLASS_NAMES, EVALUATION, ROW_COUNTS, RULES, SCALING, UPDATES
from frugalfed.privacy.gate import ScoredRows
from frugalfed.privacy.planned_gate import PlannedGate, score_pair
from frugalfed.privacy.private import PrivatePolicy
from frugalfed.privacy.private_rows import PrivateRows
from frugalfed.privacy.reading import agreement, class_names, sketch
from frugalfed.privacy.reading.simulated import SimulatedSites
from frugalfed.privacy.reading.table import PrivateTable
from frugalfed.problems.base import BaseClient
from frugalfed.problems.learner import Learner

# How far a model moves in all, if its steps are unrelated.
_REACH = 8.0


class RowGate(PlannedGate):
    """Gives the method noisy oracles in place of the real ones, and charges each draw of noise that they make."""

    def admit(self, request: Request, client: BaseClient, state: State) -> Any:
        plan = self._plan
        learner = cast(Learner, client)
        groups = plan.problem.data.groups if plan.account.unit == "group" else None
        rows = learner.held.rows
        units = np.arange(len(rows)) if groups is None else np.unique(groups[rows], return_inverse=True)[1]
        deviation = plan.account.noise_multiplier(ROW_COUNTS)
        noise = deviation * float(plan.secret.child(ROW_COUNTS).normals(()))
        self._noisy_units = max(int(units.max(initial=-1)) + 1 + noise, deviation)
        self._state = state
        self._oracles = PrivateRows(
            learner,
            plan.account.updates,
            units,
            self._noisy_units,
            plan.secret.child("updates", request.round),
            steps=self._declaration(request).steps,
            gradients=plan.method.needs.gradients,
        )
        return self._oracles

    def release(self, request: Request, payload: Payload, weight: float) -> tuple[Payload, float]:
        plan = self._plan
        reply = self._declared_reply(request, payload)
        draws = self._oracles.draws
        plan.charge(ROW_COUNTS, 1, plan.secret.key)
        plan.charge(UPDATES, len(draws), b"".join(draws) if plan.account.rules == RULES else self._as_in_0_2(request))
        return reply, self._noisy_units if plan.problem.weighting == "rows" else 1.0

    def _as_in_0_2(self, request: Request) -> bytes:
        """The name that release 0.2 gave this question, so that a round which it charged is not charged again."""
        state = self._state
        model = request.payload.get("x", state.get("x"))
        question = [request.round, request.payload.get("step"), model, state.get("key", 0), state.get("version", 0)]
        return self._plan.secret.child(*question).key

    def _released_scores(self, model: TrainedModel, rows: ScoredRows, min_count: int) -> Array:
        plan = self._plan
        pair = score_pair(model, rows.marks(), rows.groups() if plan.account.unit == "group" else None)
        noise = plan.secret.child(model.parameters, pair).child(EVALUATION).normals(pair.shape)
        return pair + plan.account.noise_multiplier(EVALUATION) * noise


class ByRow(PrivatePolicy):
    """Hides one row, or one group of rows, from everybody outside its site, the server included."""

    gate_class = RowGate

    def fixed_step(self, method: Method, size: int) -> float:
        return _REACH / math.sqrt(self.account.updates.count)

    def site_sketches(self, table: PrivateTable, rows: Array, names: Sequence[str], secret: Secret) -> Array:
        weights = table.shares(rows) if self.account.unit == "group" else np.ones(len(rows))
        exact = np.reshape([sketch.sketch(table.cells(name), rows, weights) for name in names], (-1, sketch.LENGTH))
        deviation = self.account.noise_multiplier(SCALING) * math.sqrt(len(names))
        return exact + deviation * secret.child(SCALING, exact).normals(exact.shape)

    def total_sketches(self, by_site: Iterable[Array], liars: int) -> tuple[Array, float]:
        sketches = np.array(list(by_site))
        sites, columns, _ = sketches.shape
        if liars:
            # No bin of a site's counts for more than an honest site's.
            sketches = sketches.clip(-honest_bound(-sketches, liars), honest_bound(sketches, liars))
        return sketches.sum(axis=0), self.account.noise_multiplier(SCALING) * math.sqrt(columns * sites)

    def site_class_names(self, table: PrivateTable, rows: Array, secret: Secret) -> dict[str, int] | None:
        units = table.units if self.account.unit == "group" else np.arange(len(table.table))
        votes = class_names.votes_of(table, rows, units, secret.child("votes"))
        passed = class_names.passing(votes, self.account.paid(CLASS_NAMES), secret.child(CLASS_NAMES))
        if len(passed) >= 2 or table.site.strict:
            return passed
        common = class_names.common_names(table, rows)
        if common is None:
            return None
        return passed if set(common) <= set(passed) else class_names.unprotected(common)

    def total_class_names(self, summaries: Sequence[TableSummary]) -> Mapping[str, int] | None:
        return agreement.names_in(summaries)

    def simulated_summaries(self, sites: SimulatedSites) -> list[TableSummary]:
        """The votes for class names are pooled, since a simulation's clients are often too small to name any."""
        sites.divide_anew(self.secret)
        summaries = [
            self.summary_of(sites.table, rows, self.client_secret(name), names=False)
            for name, rows in zip(sites.names, sites.rows, strict=True)
        ]
        if self.account.release(CLASS_NAMES):
            names = self.site_class_names(sites.table, np.concatenate(sites.rows), self.secret)
            summaries[0].label = msgspec.structs.replace(summaries[0].label, classes=names)
        return summaries

    def total_scores(self, pairs: Array, model: TrainedModel) -> Array:
        return sum(pairs, np.zeros(2))
