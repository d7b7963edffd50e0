"""The server as a method sees it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from frugalfed.aggregation.mean import Mean
from frugalfed.aggregation.private import NoisyMean
from frugalfed.core.errors import BelowQuorum, Diverged, Error, NoReplies, RunFailed, Stop
from frugalfed.core.messages import Reply, Request, StackedReplies
from frugalfed.core.method import Replicating, Replies
from frugalfed.core.seeds import generator
from frugalfed.core.types import Metrics, Payload, State
from frugalfed.problems.learning import Learning
from frugalfed.runtime.extras import NEWS, STALE, Extras, prefixed
from frugalfed.runtime.privacy import noisy_mean
from frugalfed.runtime.replies import NOT_FINITE, WRONG_SHAPE, ReplySet, StackedSet, fault, usual_shapes

if TYPE_CHECKING:
    from frugalfed.runtime.training import Training

FAILURES_IN_A_ROW = 100


def client_failure(name: str, round: int, error: BaseException) -> BaseException:
    if isinstance(error, Stop | Error):
        return error
    failure = RunFailed(f"Client {name!r} failed in round {round + 1}: {type(error).__name__}: {error}")
    failure.__cause__ = error
    return failure


@dataclass
class _Gathering:
    server: "RoundServer"
    kind: str
    sent: Payload
    expect: Payload
    clients: Sequence[int]
    copy_of: State | None
    cache: dict[str, Any]

    def send(self, clients: Sequence[int], extras: Payload) -> dict[int, Reply]:
        return self.server.send(self.kind, self.sent, clients, self.copy_of, extras)

    def ask(self, kind: str, clients: Sequence[int], payload: Payload) -> dict[int, Reply]:
        return self.server.exchange(kind, payload, clients, None)


class RoundServer:
    """One round, or one `probe` of it, which asks `at_least` so many clients and leaves no trace."""

    def __init__(
        self,
        training: "Training",
        step_size: float,
        extras: Extras,
        *,
        probe: int = 0,
        at_least: int = 1,
        diagnosing: bool = False,
    ) -> None:
        self._training, self._extras, self._probe = training, extras, probe
        self.problem, self.clients = training.problem, len(training.problem.names)
        self.round, self.step_size, self.diagnosing = training.state.round, step_size, diagnosing
        self.cache = training.cache
        self._everyone = self._cohort = among = training.backend.available(training=extras.selecting)
        self._aggregator, account = training.aggregator, training.parts.privacy
        if account and account.unit == "client":
            assert isinstance(self.problem, Learning)
            secret = training.parts.secret
            self._aggregator = noisy_mean(account, training.method, self.problem, secret, self.round)
            drawn = secret.child("cohort", self.round).uniforms(self.clients) < account.updates.sampling_rate
            self._cohort = [index for index in among if drawn[index]]
        elif (size := max(training.cohort_size(len(among)), at_least)) < len(among):
            self._cohort = [
                among[place]
                for place in sorted(self.generator("cohort").choice(len(among), size, replace=False).tolist())
            ]
        self.metrics: Metrics = {}
        # Clients whose reply was left out, and those from whom none came.
        self.refused: set[int] = set()
        self.unheard: set[int] = set()
        # For each client that the aggregator judged, whether it was set aside.
        self.set_aside: dict[int, bool] = {}

    def generator(self, purpose: str) -> np.random.Generator:
        return generator(self._training.seed, purpose, self.round, self._probe)

    def record(self, **metrics: float) -> None:
        self.metrics.update(metrics)

    def warn(self, message: str, topic: str | None = None) -> None:
        if not self._probe:
            self._training.warn(message, topic)

    def ask(
        self,
        kind: str,
        payload: Payload,
        *,
        expect: Payload | None = None,
        everyone: bool = False,
        copy_of: State | None = None,
    ) -> Replies:
        indices = self._everyone if everyone else self._cohort
        if self.unheard:
            indices = [index for index in indices if index not in self.unheard]
        usable: Replies
        if type(self._aggregator) is Mean and self._extras.empty and copy_of is None:
            usable = self._plain(kind, payload, expect or {}, indices)
        else:
            gathering = _Gathering(self, kind, payload, expect or {}, indices, copy_of, self.cache)
            noisy = isinstance(self._aggregator, NoisyMean)
            came = self._aggregator.gather(gathering) if indices or not noisy else {}
            usable = self._usable(expect | payload if noisy and expect else payload, expect or {}, came)
        if not math.isnan(loss := usable.mean("loss")):
            self.metrics["loss"] = float(loss)
        return usable

    def _plain(self, kind: str, payload: Payload, expect: Payload, indices: Sequence[int]) -> Replies:
        """Stacked replies are looked at one by one only if something is wrong with them."""
        replies = self._replies(kind, payload, indices, None)
        if (
            isinstance(replies, StackedReplies)
            and (stacked := StackedSet(indices, replies, self._training.backend.crew)).finite
        ):
            self._training.suspect = self._training.suspect if self._probe else None
            return stacked
        return self._usable(payload, expect, self._arrived(indices, replies))

    def send(
        self, kind: str, payload: Payload, indices: Sequence[int], copy_of: State | None, more: Payload
    ) -> dict[int, Reply]:
        """A method's request, with its extras and `more`. A client whose copy of the model is stale is asked again."""
        extras = None
        if copy_of is not None or more or not self._extras.empty:
            extras = {index: self._extras.download(index) | self._news(copy_of, index) | more for index in indices}
        came = self.exchange(kind, payload, indices, extras)
        if copy_of and extras and (stale := [index for index, reply in came.items() if STALE in reply.extras]):
            whole = self._news(copy_of, None)
            again = self.exchange(kind, payload, stale, {index: extras[index] | whole for index in stale})
            came = {index: reply for index, reply in (came | again).items() if index not in self.unheard}
        return came

    def _news(self, state: State | None, client: int | None) -> Payload:
        method = self._training.method
        return prefixed(NEWS, method.news(state, client)) if state and isinstance(method, Replicating) else {}

    def exchange(
        self, kind: str, payload: Payload, indices: Sequence[int], extras: dict[int, Payload] | None
    ) -> dict[int, Reply]:
        return self._arrived(indices, self._replies(kind, payload, indices, extras))

    def _replies(
        self, kind: str, payload: Payload, indices: Sequence[int], extras: dict[int, Payload] | None
    ) -> Sequence[Reply | None]:
        if not indices:
            raise NoReplies
        training = self._training
        training.budget.check_for(kind)
        allowance = training.budget.allowance(len(indices))
        head = (training.run, self.round, training.budget.counts["exchanges"], kind, payload)
        if extras is None:
            requests = [Request(*head, {}, allowance, self._probe)] * len(indices)
        else:
            requests = [Request(*head, extras[index], allowance, self._probe) for index in indices]
        try:
            return training.budget.charge(training.backend.exchange(indices, requests))
        except BelowQuorum as short:
            training.budget.charge(short.spent)
            raise

    def _arrived(self, indices: Sequence[int], replies: Sequence[Reply | None]) -> dict[int, Reply]:
        came = {}
        for index, reply in zip(indices, replies, strict=True):
            if reply is None:
                self.unheard.add(index)
                self._extras.disregard(index)
            else:
                came[index] = reply
        for index, reply in came.items():
            if reply.error is not None:
                raise client_failure(self.problem.names[index], self.round, reply.error)
            if (reply.usage.failed_calls or self._training.failures) and not self._probe:
                self._count_failures(index, reply)
        return came

    def _count_failures(self, index: int, reply: Reply) -> None:
        name, usage, failures = self.problem.names[index], reply.usage, self._training.failures
        if usage.failed_calls < usage.function_calls + usage.gradient_calls:
            failures.pop(name, None)
        elif usage.failed_calls:
            failures[name] = failures.get(name, 0) + usage.failed_calls
            if failures[name] >= FAILURES_IN_A_ROW:
                raise RunFailed(
                    f"Client {name!r} failed its last {failures.pop(name)} calls, up to round {self.round + 1}. "
                    "If the objective cannot be evaluated in some region, keep out of it with bounds."
                )

    def _note_set_aside(self, judged: list[int], distrusted: list[int]) -> None:
        self.set_aside |= {index: index in distrusted or self.set_aside.get(index, False) for index in judged}

    def _blames_the_model(self, senders: list[int]) -> bool:
        """One client's NaN, with no sound reply beside it, may be its own fault until a second client sends one too."""
        if len(senders) != 1 or self._probe or self.clients == 1:
            return bool(senders)
        earlier, self._training.suspect = self._training.suspect, senders[0]
        return earlier not in (None, senders[0])

    def _fault(self, payload: Payload, expect: Payload, shapes: dict[str, tuple[int, ...]]) -> str | None:
        """A mean of masked replies is in floats, whatever they were."""
        if not self._aggregator.needs.only_sums:
            return fault(payload, expect, shapes)
        return fault(payload, {}) or fault(
            payload, {name: like for name, like in expect.items() if np.asarray(like).dtype.kind == "f"}
        )

    def _usable(self, sent: Payload, expect: Payload, came: dict[int, Reply]) -> ReplySet:
        shapes = usual_shapes(sent, [reply.payload for reply in came.values()], expect)
        usable, faults = ReplySet(self._aggregator, sent, self._note_set_aside), {}
        for index, reply in came.items():
            found = self._fault(reply.payload, expect, shapes) if reply.weight > 0 else None
            if reply.extras and not found:
                found = fault(reply.extras, {}) or (None if self._extras.absorb(index, reply) else WRONG_SHAPE)
            if found:
                faults[index] = found
            elif reply.weight > 0:
                usable.add(index, reply)
        noisy = isinstance(self._aggregator, NoisyMean)
        if not (usable.clients or noisy) and self._blames_the_model(
            [index for index in faults if faults[index] == NOT_FINITE]
        ):
            raise Diverged("every reply held NaN or infinity")
        if usable.clients and not self._probe:
            self._training.suspect = None
        for index, found in faults.items():
            self.refused.add(index)
            name = self.problem.names[index]
            self.warn(
                f"The reply of client {name!r} in round {self.round + 1} {found}, and was left out.", f"client {name}"
            )
        if not (usable.clients or noisy):
            raise NoReplies
        return usable
