"""A run whose clients are simulated, so that it can look at their data directly."""

from frugalfed.core.limits import check_memory
from frugalfed.core.method import Method, Replicating
from frugalfed.core.types import Array, Metrics, State
from frugalfed.problems.base import Problem
from frugalfed.problems.learning import Learning
from frugalfed.runtime.backends.base import Simulation
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.clients import Clients
from frugalfed.runtime.training import Training
from frugalfed.selection.feed import feed_of


class SimulatedTraining(Training):
    def __init__(self, problem: Problem, method: Method, seed: int, backend: Simulation, budget: Budget) -> None:
        super().__init__(problem, method, seed, backend, budget)
        clients = len(problem.names)
        cohort = self.link.cohort_size(clients)
        copies = cohort * (3 if method.needs.every_client else 1) + clients * isinstance(method, Replicating)
        check_memory(
            problem.facts()["parameters"] * 4 * (copies + 16),
            f"A round of {cohort:,} clients",
            "Use a smaller model, fewer clients or a lower participation.",
        )
        self._feed = feed_of(problem, seed)
        backend.clients = Clients(problem, method, seed, self._feed, budget.check)

    def evaluate(self, state: State, *, final: bool) -> Metrics:
        return self.problem.evaluate(state, self.state.buffers, final=final)

    def facts(self) -> Metrics:
        return self.problem.facts() | (self._feed.summary(self.state.round) if self._feed else {})

    def diagnose(self, state: State) -> Metrics:
        figures = super().diagnose(state)
        if self._feed and isinstance(self.problem, Learning):
            figures |= self._feed.divergence(state[self.problem.model_key], self.state.round)
        return figures

    def _begin_round(self, model: Array) -> None:
        if self._feed:
            self._feed.begin_round(self.state.round, model)
