"""The server as a method sees it."""

import math
import secrets
from collections.abc import Sequence

import numpy as np

from frugalfed.core.errors import Diverged, Error, NoReplies, RunFailed, Stop
from frugalfed.core.messages import Reply, Request
from frugalfed.core.notices import warn
from frugalfed.core.types import Metrics, Payload
from frugalfed.kernels.random import generator
from frugalfed.problems.base import Problem
from frugalfed.runtime.attachments import Attachments
from frugalfed.runtime.backend import Backend
from frugalfed.runtime.budget import Budget
from frugalfed.runtime.replies import NOT_FINITE, ReplySet, expected_shapes, fault

FAILURES_IN_A_ROW = 100
_MOST_WARNINGS = 20


class Link:
    """What lasts from round to round on the server's side of the backend."""

    def __init__(self, problem: Problem, backend: Backend, budget: Budget, seed: int, participation: float) -> None:
        self.problem, self.backend, self.budget, self.seed = problem, backend, budget, seed
        self.run = secrets.token_hex(4)
        self.everyone = range(len(problem.names))
        self.cohort_size = max(1, round(participation * len(problem.names)))
        self.warnings: dict[str, str] = {}
        # By client name: failed calls since its last good one.
        self.failures: dict[str, int] = {}

    def cohort(self, size: int, round: int, probe: int) -> Sequence[int]:
        if size >= len(self.everyone):
            return self.everyone
        drawn = generator(self.seed, "cohort", round, probe).choice(len(self.everyone), size, replace=False)
        return sorted(drawn.tolist())

    def warn(self, message: str, topic: str | None = None) -> None:
        topic = topic or message
        if topic not in self.warnings and (len(self.warnings) < _MOST_WARNINGS or not topic.startswith("client")):
            self.warnings[topic] = message
            warn(message)


class RoundServer:
    """One round, or one probe of it."""

    def __init__(
        self,
        link: Link,
        round: int,
        step_size: float,
        attachments: Attachments,
        *,
        probe: int = 0,
        at_least: int = 1,
        diagnosing: bool = False,
    ) -> None:
        self._link, self._attachments, self._probe = link, attachments, probe
        self.problem, self.clients = link.problem, len(link.everyone)
        self.round, self.step_size, self.diagnosing = round, step_size, diagnosing
        self._cohort = link.cohort(max(link.cohort_size, at_least), round, probe)
        self.metrics: Metrics = {}
        self.refused: set[int] = set()

    def generator(self, purpose: str) -> np.random.Generator:
        return generator(self._link.seed, purpose, self.round, self._probe)

    def record(self, **metrics: float) -> None:
        self.metrics.update(metrics)

    def warn(self, message: str, topic: str | None = None) -> None:
        if not self._probe:
            self._link.warn(message, topic)

    def ask(self, kind: str, payload: Payload, *, everyone: bool = False) -> ReplySet:
        link, counts = self._link, self._link.budget.counts
        indices = link.everyone if everyone else self._cohort
        allowance = link.budget.allowance(len(indices))
        head = (link.run, self.round, counts["exchanges"], kind, payload)
        if self._attachments.empty:
            requests = [Request(*head, {}, allowance, self._probe)] * len(indices)
        else:
            requests = [Request(*head, self._attachments.download(index), allowance, self._probe) for index in indices]
        replies, down, up = link.backend.exchange(indices, requests)
        counts["exchanges"] += 1
        counts["bytes_down"] += down
        counts["bytes_up"] += up
        came = [(index, reply) for index, reply in zip(indices, replies, strict=True) if reply is not None]
        for _, reply in came:
            counts["function_calls"] += reply.usage.function_calls
            counts["failed_calls"] += reply.usage.failed_calls
            counts["gradient_calls"] += reply.usage.gradient_calls
        for index, reply in came:
            if reply.error is not None:
                raise self._failure(index, reply.error)
            if (reply.usage.failed_calls or link.failures) and not self._probe:
                self._count_failures(index, reply)
        usable = self._usable(payload, came)
        if not math.isnan(loss := usable.mean("loss")):
            self.metrics["loss"] = float(loss)
        return usable

    def _failure(self, index: int, error: BaseException) -> BaseException:
        if isinstance(error, Stop | Error):
            return error
        failure = RunFailed(
            f"Client {self.problem.names[index]!r} failed in round {self.round + 1}: {type(error).__name__}: {error}"
        )
        failure.__cause__ = error
        return failure

    def _count_failures(self, index: int, reply: Reply) -> None:
        name, usage, failures = self.problem.names[index], reply.usage, self._link.failures
        if usage.failed_calls < usage.function_calls + usage.gradient_calls:
            failures.pop(name, None)
        elif usage.failed_calls:
            failures[name] = failures.get(name, 0) + usage.failed_calls
            if failures[name] >= FAILURES_IN_A_ROW:
                raise RunFailed(
                    f"Client {name!r} failed its last {failures.pop(name)} calls, up to round {self.round + 1}. "
                    "If the objective cannot be evaluated in some region, keep out of it with bounds."
                )

    def _usable(self, sent: Payload, came: list[tuple[int, Reply]]) -> ReplySet:
        if not came:
            raise NoReplies
        shapes = expected_shapes(sent, [reply.payload for _, reply in came])
        payloads, weights, faults = [], [], {}
        for index, reply in came:
            if found := fault(reply.payload, shapes) or (reply.extras and fault(reply.extras, {})):
                faults[index] = found
                continue
            if reply.extras:
                self._attachments.absorb(index, reply)
            if reply.weight > 0:
                payloads.append(reply.payload)
                weights.append(reply.weight)
        if not payloads and NOT_FINITE in faults.values():
            raise Diverged("every reply held NaN or infinity")
        for index, found in faults.items():
            self.refused.add(index)
            name = self.problem.names[index]
            self.warn(
                f"The reply of client {name!r} in round {self.round + 1} {found}, and was left out.", f"client {name}"
            )
        if not payloads:
            raise NoReplies
        return ReplySet(payloads, weights)
