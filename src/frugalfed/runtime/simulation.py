"""A population whose rows and states are all in this process."""

from collections.abc import Sequence

from frugalfed.core.limits import check_memory
from frugalfed.core.method import Replicating
from frugalfed.core.types import Metrics, Payload, State
from frugalfed.problems.evaluation import Question
from frugalfed.runtime.backends.base import SimulatedBackend
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.clients import Clients
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.population import Attendance, Population, Scorer
from frugalfed.runtime.sleep import Sleep, Sleepers
from frugalfed.selection.feed import feed_of
from frugalfed.selection.stores import Stores


def simulated_population(parts: Parts, backend: SimulatedBackend, budget: Budget, sleep: Sleep | None) -> Population:
    _check_room(parts)
    stores = feed_of(parts.problem, parts.seed)
    clients = Clients(parts, stores, budget.check)
    backend.attach(parts, clients, stores, budget)
    attendance = Sleepers(parts, sleep, stores) if sleep else _Everyone(len(parts.problem.names), stores)
    return Population(backend, attendance, clients, _LocalScorer(parts, stores, backend))


def _check_room(parts: Parts) -> None:
    """Refuse a run that cannot fit in memory, before its first model is made."""
    clients = len(parts.problem.names)
    cohort = parts.cohort_size(clients)
    copies = 16 + cohort * (3 if parts.method.needs.every_client else 1)
    if isinstance(parts.method, Replicating):
        copies += clients
    if parts.problem.stores_scalar_log:
        copies = 1
    check_memory(
        parts.problem.facts()["parameters"] * 4 * copies,
        f"A round of {cohort:,} clients",
        "Use a smaller model, fewer clients or a lower participation.",
    )


class _Everyone(Attendance):
    """Simulated clients are always there. Their streams move on with each round."""

    def __init__(self, clients: int, stores: Stores) -> None:
        self._everyone = range(clients)
        self._stores = stores

    def begin_round(self, round: int, state: State) -> None:
        self._stores.begin_round(round, state)

    def available(self, *, training: bool) -> Sequence[int]:
        return self._everyone


class _LocalScorer(Scorer):
    """Scores a model on all clients' rows at once."""

    def __init__(self, parts: Parts, stores: Stores, backend: SimulatedBackend) -> None:
        self._backend = backend
        self._problem = parts.problem
        self._method = parts.method
        self._privacy = parts.privacy
        self._stores = stores

    def sums(self, question: Question) -> Payload:
        return self._privacy.simulated_sums(self._method, self._problem, question, self._exact_sums)

    def _exact_sums(self, question: Question) -> Payload:
        sums = self._problem.sums_on(self._backend.crew, question.state, question.buffers, final=question.final)
        return sums | self._stores.sums(question) | self._stores.next_arrival_sums(question)

    def names(self) -> list[str]:
        return self._problem.tested_names

    def diagnose(self, question: Question) -> Metrics:
        return self._stores.divergence(question.state, question.round)
