"""Backends carry requests and replies, count their bytes, and know where each client's rows and state are."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from frugalfed.aggregation.accounting import EVALUATION
from frugalfed.core.limits import check_memory
from frugalfed.core.messages import Exchange, Reply, Request
from frugalfed.core.method import Replicating
from frugalfed.core.types import Metrics, State
from frugalfed.data.partitions import group_rows
from frugalfed.kernels.crew import ALONE
from frugalfed.problems.evaluation import figures, marks_of, score_sums
from frugalfed.problems.learning import Learning
from frugalfed.runtime.clients import Clients
from frugalfed.runtime.privacy import own_scores, private_scores
from frugalfed.selection.feed import feed_of
from frugalfed.storage import wire

if TYPE_CHECKING:
    from frugalfed.runtime.training import Training


class Backend(ABC):
    simulated = live = False
    # Set for the last work of a run, which an order to finish must not break off.
    concluding = False
    # The threads that the server may use for a large mean.
    crew = ALONE

    def check_room(self, training: "Training") -> None:
        """Refuse a run that cannot fit in memory, before its first model is made."""
        return

    def attach(self, training: "Training") -> None:
        self.training = training

    def connected(self) -> AbstractContextManager[Any]:
        """Held for the length of a run."""
        return nullcontext()

    def wait(self) -> None:
        """Return once the next round can begin."""
        return

    @abstractmethod
    def begin_round(self) -> None: ...

    def available(self, *, training: bool) -> Sequence[int]:
        """The clients that can be asked now. For `training` on streams, one with no new rows may sit out."""
        return range(len(self.training.problem.names))

    @abstractmethod
    def exchange(self, indices: Sequence[int], requests: Sequence[Request]) -> Exchange: ...

    @abstractmethod
    def settle(self, accepted: bool, refused: Collection[int] = (), unheard: Collection[int] = ()) -> None:
        """Decide whether the clients' work since the last call counts; see `Clients.settle`."""

    @abstractmethod
    def forget(self) -> None:
        """Drop the method's state at every client."""

    @abstractmethod
    def evaluate(self, state: State, *, final: bool) -> Metrics:
        """The figures of the model in a method's state."""

    @abstractmethod
    def evaluate_privately(self, state: State, *, paid: bool, final: bool) -> Metrics:
        """Only if it is `paid` for may anything be learnt from the clients' rows."""

    def diagnose(self, state: State) -> Metrics:
        return {}

    def facts(self) -> Metrics:
        """For the summary."""
        return {}

    @abstractmethod
    def snapshot(self) -> State:
        """Its part of a checkpoint."""

    def saved(self) -> None:
        """The last `snapshot` is safe on disk."""
        return

    @abstractmethod
    def restore(self, snapshot: State) -> None: ...


class Simulation(Backend):
    """A backend whose clients' data and state are in this process, wherever their work is done."""

    simulated = True

    def check_room(self, training: "Training") -> None:
        problem, method = training.problem, training.method
        cohort = training.cohort_size(clients := len(problem.names))
        copies = cohort * (3 if method.needs.every_client else 1) + clients * isinstance(method, Replicating)
        mend = "Use a smaller model, fewer clients or a lower participation."
        check_memory(
            problem.facts()["parameters"] * 4 * (1 if problem.logged else copies + 16),
            f"A round of {cohort:,} clients",
            mend,
        )

    def attach(self, training: "Training") -> None:
        super().attach(training)
        self._feed = feed_of(training.problem, training.seed)
        self.clients = Clients(training.parts, self._feed, training.budget.check)

    @abstractmethod
    def _serve(self, indices: Sequence[int], requests: Sequence[Request]) -> Sequence[Reply | None]: ...

    def begin_round(self) -> None:
        if self._feed:
            self._feed.begin_round(self.training.state.round, self.training.state.method)

    def exchange(self, indices: Sequence[int], requests: Sequence[Request]) -> Exchange:
        # Only users' functions can hang. A model's kernels may be compiling, which must not be broken off.
        with self.training.budget.calling() if self.training.problem.offers.black_box else nullcontext():
            replies = self._serve(indices, requests)
        shared = requests[0] is requests[-1]
        down = wire.size(requests[0]) * len(requests) if shared else sum(map(wire.size, requests))
        return Exchange(replies, down, wire.total_size(replies, requests[0]))

    def settle(self, accepted: bool, refused: Collection[int] = (), unheard: Collection[int] = ()) -> None:
        self.clients.settle(accepted, refused, unheard)

    def forget(self) -> None:
        self.clients.forget()

    def evaluate(self, state: State, *, final: bool) -> Metrics:
        problem, server = self.training.problem, self.training.state
        found = problem.evaluate(state, server.buffers, final=final)
        if self._feed and self._feed.stream.prequential and isinstance(problem, Learning):
            rows, model, data = (
                self._feed.next_arrivals(server.round),
                problem.trained(state, server.buffers),
                problem.data,
            )
            marks = marks_of(model, data.features[rows], data.labels[rows])[1]
            if len(rows):
                found |= (
                    {"arrival_accuracy": float(marks.mean())}
                    if model.classes
                    else {"arrival_rmse": float(marks.mean() ** 0.5)}
                )
        if self._feed and final:
            found |= figures(self._feed.sums(server.round), problem.trained(state, server.buffers), [], final=True)
        return found

    def evaluate_privately(self, state: State, *, paid: bool, final: bool) -> Metrics:
        problem, _, _, _, _, account, secret = self.training.parts
        assert isinstance(problem, Learning) and account
        model, data = problem.trained(state, {}), problem.data
        if not account.release(EVALUATION):
            sums = score_sums(model, data.test_features, data.test_labels, data.test_clients, 0, final=final)
            return figures(sums, model, [], final=final)
        if not paid:
            return {}
        marks, clients = marks_of(model, data.test_features, data.test_labels)[1], len(problem.tested_names)
        by_client = zip(problem.tested_names, group_rows(data.test_clients + 1, clients + 1)[1:], strict=True)
        pairs = [own_scores(account, model, marks[rows], secret.child("client", name)) for name, rows in by_client]
        return private_scores(account, model, pairs, secret)

    def diagnose(self, state: State) -> Metrics:
        return self._feed.divergence(state, self.training.state.round) if self._feed else {}

    def snapshot(self) -> State:
        return {"clients": self.clients.snapshot()}

    def restore(self, snapshot: State) -> None:
        self.clients.restore(snapshot["clients"])
